// The one place that compiles the Vulkan Memory Allocator.

#define VMA_IMPLEMENTATION
#define VMA_VULKAN_VERSION 1002000
#define VMA_STATS_STRING_ENABLED 0
#include <vk_mem_alloc.h>
