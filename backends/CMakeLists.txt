# The interface alone, for code that is handed a device.
add_library(inferd_device INTERFACE)
target_include_directories(inferd_device INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(inferd_device INTERFACE absl::statusor absl::time)

find_package(Vulkan REQUIRED)
find_package(glslang CONFIG REQUIRED)
find_path(VMA_INCLUDE_DIR vk_mem_alloc.h PATH_SUFFIXES vma REQUIRED)
find_path(OPENCL_INCLUDE_DIR CL/cl_icd.h REQUIRED)

inferd_library(inferd_backends
  SOURCES
    common.cc discovery.cc driver_search.cc probe.cc quirks.cc worker_processes.cc
    opencl/adapters.cc opencl/api.cc opencl/build.cc opencl/chain.cc opencl/compilers.cc
    opencl/device.cc opencl/drivers.cc opencl/opencl_c.cc opencl/program.cc opencl/queue.cc
    opencl/traffic.cc
    vulkan/adapters.cc vulkan/api.cc vulkan/device.cc vulkan/glsl.cc vulkan/instance.cc
    vulkan/memory.cc vulkan/physical_device.cc vulkan/pipeline.cc vulkan/queue.cc vulkan/spirv.cc
    vulkan/vma.cc
  DEPS inferd_device
  PRIVATE_DEPS
    absl::cleanup absl::crc32c Vulkan::Vulkan glslang::glslang glslang::glslang-default-resource-limits
    Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(inferd_backends SYSTEM PRIVATE ${VMA_INCLUDE_DIR} ${OPENCL_INCLUDE_DIR})
