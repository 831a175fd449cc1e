find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

inferd_library(inferd_server_base
  SOURCES base/guarded_copy.cc base/log.cc base/text.cc base/thread_pool.cc
  DEPS absl::any_invocable absl::function_ref absl::time Threads::Threads
  PRIVATE_DEPS nlohmann_json::nlohmann_json utf8_range::utf8_validity)

# These two see the engine only through the interfaces in its headers, and link no gRPC.
inferd_library(inferd_batching
  SOURCES
    batching/batcher.cc batching/job.cc batching/job_queue.cc batching/lane.cc batching/padding.cc
    batching/staging.cc batching/statistics.cc
  DEPS inferd_graph inferd_server_base)
inferd_library(inferd_models
  SOURCES
    models/config.cc models/interface.cc models/model_cache.cc models/model_loading.cc
    models/model_memory.cc models/model_upkeep.cc models/repository.cc models/scheduling.cc
    models/served_model.cc models/trials.cc
  DEPS inferd_batching inferd_config_proto absl::hash)

inferd_library(inferd_core
  SOURCES
    core/access.cc core/control.cc core/core.cc core/metrics.cc core/outputs.cc core/request.cc
    core/shared_memory.cc core/unsent_replies.cc core/validation.cc core/version.cc
  DEPS inferd_models inferd_message_proto
  PRIVATE_DEPS OpenSSL::Crypto prometheus-cpp::core rt)
set_source_files_properties(core/version.cc PROPERTIES
  COMPILE_DEFINITIONS INFERD_VERSION="${PROJECT_VERSION}")

# Each protocol's messages, apart from its transport.
inferd_library(inferd_codecs
  SOURCES
    grpc/field_count.cc grpc/infer_messages.cc http/compression.cc http/infer_json_reader.cc
    http/infer_json_writer.cc http/message.cc http/routes.cc
  DEPS inferd_core
  PRIVATE_DEPS simdjson::simdjson ZLIB::ZLIB)

inferd_library(inferd_daemon
  SOURCES
    daemon.cc flags.cc grpc/goaway.cc grpc/grpc_server.cc grpc/infer_calls.cc grpc/reflection.cc
    grpc/wire.cc http/http_server.cc listener_flags.cc
  DEPS inferd_codecs
  PRIVATE_DEPS
    absl::log_globals absl::log_initialize absl::log_sink_registry CLI11::CLI11
    gRPC::grpc++ inferd_reflection_proto OpenSSL::SSL)
target_include_directories(inferd_daemon SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
# It runs once, and takes long to optimise.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

inferd_library(inferd_accelerator_host
  SOURCES models/accelerator_host.cc
  DEPS inferd_backends inferd_models inferd_runtime)

add_subdirectory(commands)
inferd_program(inferd
  SOURCES main.cc models/survey.cc
  DEPS inferd_accelerator_host inferd_commands inferd_daemon inferd_onnx)
