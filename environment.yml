# The build environment. `make` creates it under build/env.
channels: [conda-forge, nodefaults]
dependencies:
  # Build
  - gxx_linux-64=15
  - gxx=15
  - cmake
  - ninja
  - ccache
  - mold
  - patchelf
  - xz
  # Core
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - libonnx=1.22
  - xxhash
  - gtest
  - gmock
  # Vulkan
  - libvulkan-loader=1.4.341
  - libvulkan-headers=1.4.341
  - glslang=16
  - vulkan-memory-allocator
  - vulkan-validation-layers
  - mesa-lavapipe=26.2
  - libegl  # NVIDIA's Vulkan driver needs these two, so `make dist` bundles them.
  - xorg-libxext
  # OpenCL
  - opencl-headers
  # Server and client
  - libboost-headers
  - simdjson
  - nlohmann_json
  - prometheus-cpp
  - cli11
  - hdrhistogram-c
  - zlib
  - openssl
  - libnghttp2
  - libjpeg-turbo
  - libpng
