# perf_analyzer is built for glibc 2.38, which many hosts lack, so it runs on this one. `make`
# creates it under build/perf_analyzer.
channels: [conda-forge, nodefaults]
dependencies:
  - sysroot_linux-64=2.39
