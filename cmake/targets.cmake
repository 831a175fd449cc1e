# The compiler settings and the three kinds of target that every folder uses.

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "inferd needs GCC 16 or later, not ${CMAKE_CXX_COMPILER_VERSION}")
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let checkouts in different folders share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CCACHE} depend_mode=true base_dir=${PROJECT_SOURCE_DIR} hash_dir=false compiler_check=content
      sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
endif()

# Prebuilt Abseil's ABI needs NDEBUG in every build type.
add_compile_definitions(NDEBUG)

function(inferd_configure target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra $<IF:$<CXX_COMPILER_ID:GNU>,-Werror,-Wthread-safety> -Wno-missing-field-initializers)
endfunction()

# Parsing the standard library and Abseil is most of a file's compile time, so all targets share it.
set(INFERD_COMMON_HEADERS
  <algorithm> <chrono> <cmath> <condition_variable> <filesystem> <fstream> <functional> <map>
  <memory> <mutex> <optional> <random> <span> <string> <thread> <variant> <vector>
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/status/status_macros.h>
  <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_format.h>
  <absl/strings/str_join.h> <absl/time/clock.h>)

function(inferd_header_target name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${name}.cc CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/${name}.cc)
  inferd_configure(${name})
  target_link_libraries(${name} PRIVATE absl::statusor)
  target_precompile_headers(${name} PRIVATE ${INFERD_COMMON_HEADERS} ${ARGN})
endfunction()

# inferd_library(name SOURCES a.cc ... DEPS public... PRIVATE_DEPS private...)
function(inferd_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS;PRIVATE_DEPS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  inferd_configure(${name})
  target_link_libraries(${name}
    PUBLIC absl::statusor absl::status_macros absl::strings absl::str_format ${ARG_DEPS}
    PRIVATE ${ARG_PRIVATE_DEPS})
  target_precompile_headers(${name} REUSE_FROM common_headers)
endfunction()

# inferd_program(name SOURCES a.cc ... DEPS ...)
function(inferd_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  inferd_configure(${name})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS})
  if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
    target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/sanitizer_defaults.cc)
  endif()
  target_precompile_headers(${name} REUSE_FROM common_headers)
endfunction()

# inferd_test(name [PER_BACKEND] SOURCES a_test.cc ... DEPS ...)
# A PER_BACKEND test runs once for each backend, named in INFERD_TEST_BACKEND.
function(inferd_test name)
  cmake_parse_arguments(ARG "PER_BACKEND" "" "SOURCES;DEPS" ${ARGN})
  inferd_program(${name} SOURCES ${ARG_SOURCES}
    DEPS ${ARG_DEPS} GTest::gmock GTest::gtest GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # Tests take longer to optimise than to run.
  set_target_properties(${name} PROPERTIES
    PRECOMPILE_HEADERS_REUSE_FROM test_headers RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_dependencies(${name} test_headers)
  if(ARG_PER_BACKEND)
    foreach(backend vulkan opencl)
      add_test(NAME ${name}.${backend} COMMAND ${name})
      set_tests_properties(${name}.${backend} PROPERTIES ENVIRONMENT INFERD_TEST_BACKEND=${backend})
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
endfunction()
