# The build environment. `make` creates it under build/env.
channels: [conda-forge, nodefaults]
dependencies:
  # Build
  - gxx_linux-64=16
  - gxx=16
  - cmake=4.4
  - ninja
  - ccache
  - lld  # mold 2.40 cannot read GCC 16's linker scripts.
  - patchelf
  - xz
  # Core
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - libonnx=1.22
  - xxhash
  - gtest=1.18
  # Vulkan
  - libvulkan-loader=1.4
  - libvulkan-headers=1.4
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
