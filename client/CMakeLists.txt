list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR}/package)
find_package(nghttp2 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_path(Boost_INCLUDE_DIR boost/beast.hpp REQUIRED)

inferd_library(inferd_client
  SOURCES client.cc endpoint.cc tensor.cc
          wire/codec.cc wire/event_loop.cc wire/grpc_channel.cc wire/grpc_codec.cc
          wire/grpc_connection.cc wire/http_channel.cc wire/http_codec.cc wire/json_tensor.cc
  PRIVATE_DEPS inferd_message_proto nghttp2::nghttp2 OpenSSL::SSL Threads::Threads
               absl::flat_hash_map $<BUILD_LOCAL_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(inferd_client SYSTEM PRIVATE ${Boost_INCLUDE_DIR})
target_compile_features(inferd_client PUBLIC cxx_std_23)

add_subdirectory(inferctl)
include(package/install.cmake)
