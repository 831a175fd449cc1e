#include "backends/opencl/build.h"

#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "backends/opencl/opencl_c.h"

namespace inferd::opencl {
namespace {

absl::Status Build(const Context& context, cl_program program, const char* options) {
  cl_device_id device = context.physical.id;
  const cl_icd_dispatch& api = Api(program);
  const cl_int code = api.clBuildProgram(program, 1, &device, options, nullptr, nullptr);
  if (code == CL_SUCCESS) return absl::OkStatus();
  size_t size = 0;
  api.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  api.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  return absl::InternalError(absl::StrCat("OpenCL error ", code, ": ", log.c_str()));
}

}  // namespace

absl::StatusOr<Built> BuildFromText(const Context& context, const std::string& text,
                                    bool for_hopper) {
  cl_context handle = context.handle.get();
  const char* data = text.c_str();
  cl_int code = CL_SUCCESS;
  Built built;
  built.program.reset(Api(handle).clCreateProgramWithSource(handle, 1, &data, nullptr, &code));
  ABSL_RETURN_IF_ERROR(Check(code, "create a program"));
  ABSL_RETURN_IF_ERROR(Build(context, built.program.get(), "-w"));  // Some drivers print warnings.
  if (!for_hopper) return built;
  // The driver compiles source for sm_90 only, but its binary is PTX, and it loads sm_90a PTX.
  ABSL_ASSIGN_OR_RETURN(const std::string ptx, BinaryOf(built));
  ABSL_ASSIGN_OR_RETURN(std::string retargeted, RetargetToHopper(ptx));
  return BuildFromBinary(context, std::move(retargeted));
}

absl::StatusOr<Built> BuildFromBinary(const Context& context, std::string binary) {
  Built built{.binary = std::move(binary)};
  cl_context handle = context.handle.get();
  // NVIDIA's driver reads PTX up to a terminating zero.
  const auto* data = reinterpret_cast<const unsigned char*>(built.binary.c_str());
  const size_t size = built.binary.size();
  cl_int code = CL_SUCCESS;
  built.program.reset(Api(handle).clCreateProgramWithBinary(handle, 1, &context.physical.id, &size,
                                                            &data, nullptr, &code));
  ABSL_RETURN_IF_ERROR(Check(code, "load a binary"));
  absl::Status status;
  const auto load = [&] { status = Build(context, built.program.get(), ""); };
  context.physical.compiles_apart ? context.traffic.AdmitLoad(load) : load();
  ABSL_RETURN_IF_ERROR(status);
  return built;
}

absl::StatusOr<std::string> BinaryOf(const Built& built) {
  if (!built.binary.empty()) return built.binary;
  cl_program program = built.program.get();
  const auto query = Api(program).clGetProgramInfo;
  size_t size = 0;
  ABSL_RETURN_IF_ERROR(Check(query(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr),
                             "measure a program's binary"));
  std::string binary(size, '\0');
  char* data = binary.data();
  ABSL_RETURN_IF_ERROR(Check(query(program, CL_PROGRAM_BINARIES, sizeof(data), &data, nullptr),
                             "read a program's binary"));
  return binary;
}

}  // namespace inferd::opencl
