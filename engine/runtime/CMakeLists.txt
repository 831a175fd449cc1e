find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

inferd_library(inferd_runtime
  SOURCES
    accelerator.cc binding.cc compile.cc compiled_model.cc context.cc describe.cc disk_cache.cc
    executor.cc inspect.cc interpreter.cc kernel_cache.cc launch_cache.cc memory.cc memory_plan.cc
    parallel.cc probes.cc profile.cc program.cc samples.cc saved_variants.cc split_check.cc
    stream.cc symbols.cc test_bench.cc tuner.cc underflow.cc variants.cc weights.cc workspace.cc
  DEPS inferd_device inferd_graph inferd_kernels inferd_onnx inferd_passes absl::flat_hash_map
    absl::time
  PRIVATE_DEPS absl::cleanup absl::inlined_vector absl::leak_check Threads::Threads)
target_include_directories(inferd_runtime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
set_source_files_properties(context.cc PROPERTIES
  COMPILE_DEFINITIONS INFERD_VERSION="${PROJECT_VERSION}")
