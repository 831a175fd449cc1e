find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

# inferd_proto_library(name FILE stem [STUBS] DEPS ...) holds a file's messages, included as
# "proto/STEM.pb.h", or with STUBS its service, as "proto/STEM.grpc.pb.h".
function(inferd_proto_library name)
  cmake_parse_arguments(ARG "STUBS" "FILE" "DEPS" ${ARGN})
  set(root ${PROJECT_BINARY_DIR}/generated)
  if(ARG_STUBS)
    set(stem ${root}/proto/${ARG_FILE}.grpc.pb)
    set(flags --grpc_out=${root} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    set(level -O0)  # The stubs only forward.
  else()
    set(stem ${root}/proto/${ARG_FILE}.pb)
    set(flags --cpp_out=${root})
    set(level -O1)  # Parsing is table-driven, so higher levels cost compile time and gain nothing.
  endif()
  file(MAKE_DIRECTORY ${root})
  add_custom_command(OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} ${flags} ${CMAKE_CURRENT_SOURCE_DIR}/${ARG_FILE}.proto
    DEPENDS ${ARG_FILE}.proto VERBATIM)
  add_library(${name} STATIC ${stem}.cc ${stem}.h)
  target_include_directories(${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${root}>)
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf ${ARG_DEPS})
  target_compile_options(${name} PRIVATE ${level})
endfunction()

inferd_proto_library(inferd_config_proto FILE model_config)
inferd_proto_library(inferd_message_proto FILE grpc_service DEPS inferd_config_proto)
inferd_proto_library(inferd_health_proto FILE health)
inferd_proto_library(inferd_reflection_proto FILE reflection DEPS inferd_health_proto)
inferd_proto_library(inferd_proto FILE grpc_service STUBS DEPS inferd_message_proto gRPC::grpc++)
