# A project of its own, which builds against an installed inferd. See docs/client.md.
cmake_minimum_required(VERSION 4.4)
project(classify LANGUAGES C CXX)

find_package(inferd 0.1 REQUIRED)

add_executable(classify classify.cc)
target_link_libraries(classify PRIVATE inferd::client)
