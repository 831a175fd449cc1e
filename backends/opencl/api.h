// Calls into OpenCL drivers, and ownership of their objects.

#ifndef INFERD_BACKENDS_OPENCL_API_H_
#define INFERD_BACKENDS_OPENCL_API_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"

namespace inferd::opencl {

// The functions of the driver that made `object`. By cl_khr_icd, each object starts with a pointer
// to them. inferd goes there itself because libOpenCL picks its drivers once, from one folder: it
// can neither add an unregistered GPU driver nor hold a CPU driver back until it is needed.
inline const cl_icd_dispatch& Api(const void* object) {
  return **static_cast<const cl_icd_dispatch* const*>(object);
}

struct Release {
  void operator()(cl_context object) const { Api(object).clReleaseContext(object); }
  void operator()(cl_command_queue object) const { Api(object).clReleaseCommandQueue(object); }
  void operator()(cl_mem object) const { Api(object).clReleaseMemObject(object); }
  void operator()(cl_program object) const { Api(object).clReleaseProgram(object); }
  void operator()(cl_kernel object) const { Api(object).clReleaseKernel(object); }
  void operator()(cl_event object) const { Api(object).clReleaseEvent(object); }
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

// ResourceExhausted if `code` says that memory ran out, and Internal for other errors.
absl::Status Check(cl_int code, std::string_view action);

// For running work, where drivers report a fault under many codes: every error is Unavailable.
absl::Status CheckRunning(cl_int code);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_API_H_
