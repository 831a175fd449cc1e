#include "backends/opencl/api.h"

#include <string_view>

#include "absl/strings/str_cat.h"

namespace inferd::opencl {

absl::Status Check(cl_int code, std::string_view action) {
  switch (code) {
    case CL_SUCCESS:
      return absl::OkStatus();
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_RESOURCES:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
    case CL_MAP_FAILURE:
      return absl::ResourceExhaustedError(
          absl::StrCat("not enough memory to ", action, " (OpenCL error ", code, ")"));
    default:
      return absl::InternalError(absl::StrCat("cannot ", action, " (OpenCL error ", code, ")"));
  }
}

absl::Status CheckRunning(cl_int code) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("the device is lost (OpenCL error ", code, ")"));
}

}  // namespace inferd::opencl
