# OpenCL on the CPU. `make` creates it under build/pocl, since its LLVM differs from lavapipe's.
channels: [conda-forge, nodefaults]
dependencies:
  - pocl-cpu=7.1
