# Builds with the clang in build/tools against the libraries in build/env. The sanitizer presets use
# it, since GCC has no libFuzzer and checks no thread annotations.

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
set(environment ${root}/build/env)
file(GLOB sysroot ${environment}/*-conda-linux-gnu/sysroot)
cmake_path(GET sysroot PARENT_PATH target)
cmake_path(GET target FILENAME target)

set(CMAKE_C_COMPILER ${root}/build/tools/bin/clang-22)
set(CMAKE_CXX_COMPILER ${root}/build/tools/bin/clang++-22)
# What the environment's GCC assumes by itself. The libraries' templates have GCC's mangled names.
set(CMAKE_C_FLAGS_INIT "--target=${target} --sysroot=${sysroot} --gcc-toolchain=${environment}")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT} -isystem ${environment}/include -fclang-abi-compat=17")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L${environment}/lib -Wl,--disable-new-dtags,-rpath,${environment}/lib")
