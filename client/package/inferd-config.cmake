# find_package(inferd) defines inferd::client.
include(CMakeFindDependencyMacro)
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_dependency(absl CONFIG)
find_dependency(Protobuf CONFIG)
find_dependency(nghttp2)
find_dependency(OpenSSL)
find_dependency(Threads)
list(POP_BACK CMAKE_MODULE_PATH)

include(${CMAKE_CURRENT_LIST_DIR}/inferd-targets.cmake)
