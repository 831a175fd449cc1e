cmake_minimum_required(VERSION 4.4)
project(inferd VERSION 0.1.0 LANGUAGES C CXX)

option(INFERD_BUILD_TESTS "Build the tests" ON)
option(INFERD_BUILD_FUZZERS "Build the fuzzers, which need clang" OFF)

include(cmake/targets.cmake)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
inferd_header_target(common_headers)

add_subdirectory(backends)
add_subdirectory(engine)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)

if(INFERD_BUILD_TESTS)
  enable_testing()
  find_package(GTest CONFIG REQUIRED)
  inferd_header_target(test_headers <gmock/gmock.h> <gtest/gtest.h>)
  target_link_libraries(test_headers PRIVATE GTest::gmock GTest::gtest)
  target_compile_options(test_headers PRIVATE -O0)
  add_subdirectory(tests)
endif()
