#include "backends/opencl/program.h"

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "backends/opencl/opencl_c.h"

namespace inferd::opencl {

Program::Program(const Context& context, const KernelSource& source)
    : CompiledKernel(source),
      chained(RunsAsChain(source, context.physical.sm)),
      context_(context),
      entry_point_(EntryPoint(source)),
      text_(ToOpenClC(source, context.physical.sm, context.physical.info.has_fp64)) {}

absl::StatusOr<std::unique_ptr<Program>> Program::Compile(const Context& context,
                                                          const KernelSource& source) {
  ABSL_RETURN_IF_ERROR(CheckSource(context.physical.info, source));
  std::unique_ptr<Program> program(new Program(context, source));
  ABSL_RETURN_IF_ERROR(program->BuildFromText());
  if (source.extension == Extension::kPtxHopper) {
    // The driver compiles source for sm_90 only, but its binary is PTX, and it loads sm_90a PTX.
    ABSL_ASSIGN_OR_RETURN(const std::string ptx, program->Binary());
    ABSL_ASSIGN_OR_RETURN(const std::string retargeted, RetargetToHopper(ptx));
    ABSL_RETURN_IF_ERROR(program->BuildFromBinary(retargeted));
  }
  return program;
}

absl::StatusOr<std::unique_ptr<Program>> Program::Restore(const Context& context,
                                                          const KernelSource& source,
                                                          std::string_view serialized) {
  ABSL_RETURN_IF_ERROR(CheckSource(context.physical.info, source));
  std::unique_ptr<Program> program(new Program(context, source));
  ABSL_ASSIGN_OR_RETURN(const std::string_view binary, Unseal(program->text_, serialized));
  ABSL_RETURN_IF_ERROR(binary.empty() ? program->BuildFromText()
                                      : program->BuildFromBinary(binary));
  return program;
}

absl::StatusOr<std::string> Program::Serialize() const {
  if (!binary_.empty() || context_.physical.restores_from_source) return Seal(text_, binary_);
  ABSL_ASSIGN_OR_RETURN(const std::string binary, Binary());
  return Seal(text_, binary);
}

// A new kernel object, and its arguments one after the other.
class Program::Binder {
 public:
  explicit Binder(const Program& program)
      : api_(Api(program.program_.get())),
        kernel_(api_.clCreateKernel(program.program_.get(), program.entry_point_.c_str(), &code_)) {
  }

  template <typename T>
  void Add(const T& value) {
    if (code_ == CL_SUCCESS)
      code_ = api_.clSetKernelArg(kernel_.get(), index_++, sizeof(T), &value);
  }

  absl::StatusOr<Owned<cl_kernel>> Finish() {
    ABSL_RETURN_IF_ERROR(Check(code_, "bind a kernel's arguments"));
    return std::move(kernel_);
  }

 private:
  const cl_icd_dispatch& api_;
  cl_int code_ = CL_SUCCESS;
  Owned<cl_kernel> kernel_;
  cl_uint index_ = 0;
};

absl::StatusOr<Owned<cl_kernel>> Program::Bind(const Dispatch& dispatch) const {
  Binder binder(*this);
  for (const BufferOffset& place : dispatch.buffers) {
    binder.Add(static_cast<OpenClBuffer*>(place.buffer)->handle());
    binder.Add(cl_ulong{place.offset});
  }
  for (const int32_t scalar : dispatch.scalars) binder.Add(scalar);
  return binder.Finish();
}

absl::StatusOr<Owned<cl_kernel>> Program::Bind(const Chain& chain, cl_mem counters) const {
  Binder binder(*this);
  binder.Add(counters);
  binder.Add(chain.table());
  for (Buffer* buffer : chain.buffers()) binder.Add(static_cast<OpenClBuffer*>(buffer)->handle());
  for (size_t i = chain.buffers().size(); i < Chain::kMaxBuffers; ++i) binder.Add(cl_mem{nullptr});
  return binder.Finish();
}

absl::Status Program::BuildFromText() {
  cl_context context = context_.handle.get();
  const char* text = text_.c_str();
  cl_int code = CL_SUCCESS;
  program_.reset(Api(context).clCreateProgramWithSource(context, 1, &text, nullptr, &code));
  ABSL_RETURN_IF_ERROR(Check(code, "create a program"));
  return Build("-w");  // Some drivers print their warnings.
}

absl::Status Program::BuildFromBinary(std::string_view binary) {
  binary_ = binary;  // NVIDIA's driver reads PTX up to a terminating zero.
  cl_context context = context_.handle.get();
  const auto* data = reinterpret_cast<const unsigned char*>(binary_.c_str());
  const size_t size = binary_.size();
  cl_int code = CL_SUCCESS;
  program_.reset(Api(context).clCreateProgramWithBinary(context, 1, &context_.physical.id, &size,
                                                        &data, nullptr, &code));
  ABSL_RETURN_IF_ERROR(Check(code, absl::StrCat("load the binary of kernel ", name)));
  return Build("");
}

absl::Status Program::Build(const char* options) {
  cl_program program = program_.get();
  cl_device_id device = context_.physical.id;
  const cl_icd_dispatch& api = Api(program);
  const cl_int code = api.clBuildProgram(program, 1, &device, options, nullptr, nullptr);
  if (code == CL_SUCCESS) return absl::OkStatus();
  size_t size = 0;
  api.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  api.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  return absl::InternalError(
      absl::StrCat("cannot compile kernel ", name, " (OpenCL error ", code, "): ", log.c_str()));
}

absl::StatusOr<std::string> Program::Binary() const {
  cl_program program = program_.get();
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
