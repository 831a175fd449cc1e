find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

# inferd_proto_library(name FILE stem [GRPC] DEPS ...): its headers are included as "proto/STEM.pb.h".
function(inferd_proto_library name)
  cmake_parse_arguments(ARG "GRPC" "FILE" "DEPS" ${ARGN})
  set(root ${PROJECT_BINARY_DIR}/generated)
  set(stem ${root}/proto/${ARG_FILE})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(flags --cpp_out=${root})
  if(ARG_GRPC)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND flags --grpc_out=${root} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  file(MAKE_DIRECTORY ${root})
  add_custom_command(OUTPUT ${outputs}
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} ${flags} ${CMAKE_CURRENT_SOURCE_DIR}/${ARG_FILE}.proto
    DEPENDS ${ARG_FILE}.proto VERBATIM)
  add_library(${name} STATIC ${outputs})
  target_include_directories(${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${root}>)
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf ${ARG_DEPS})
  # Parsing is table-driven, so higher levels buy compile time and no speed. The stubs only forward.
  set_source_files_properties(${stem}.pb.cc PROPERTIES COMPILE_OPTIONS -O1)
  set_source_files_properties(${stem}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -O0)
endfunction()

inferd_proto_library(inferd_config_proto FILE model_config)
inferd_proto_library(inferd_proto FILE grpc_service GRPC DEPS inferd_config_proto gRPC::grpc++)
