#include "backends/opencl/program.h"

#include <cstdint>
#include <memory>
#include <optional>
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
  const bool for_hopper = source.extension == Extension::kPtxHopper;
  std::optional<std::string> binary;
  if (context.compilers != nullptr) {
    context.traffic.AdmitCompile(
        [&] { binary = context.compilers->Compile(program->text_, for_hopper); });
  }
  ABSL_RETURN_IF_ERROR(program->Take(binary ? BuildFromBinary(context, *std::move(binary))
                                            : BuildFromText(context, program->text_, for_hopper)));
  return program;
}

absl::StatusOr<std::unique_ptr<Program>> Program::Restore(const Context& context,
                                                          const KernelSource& source,
                                                          std::string_view serialized) {
  ABSL_RETURN_IF_ERROR(CheckSource(context.physical.info, source));
  std::unique_ptr<Program> program(new Program(context, source));
  ABSL_ASSIGN_OR_RETURN(const std::string_view binary, Unseal(program->text_, serialized));
  ABSL_RETURN_IF_ERROR(program->Take(binary.empty()
                                         ? BuildFromText(context, program->text_, false)
                                         : BuildFromBinary(context, std::string(binary))));
  return program;
}

absl::Status Program::Take(absl::StatusOr<Built> built) {
  if (!built.ok()) {
    return {built.status().code(),
            absl::StrCat("cannot compile kernel ", name, ": ", built.status().message())};
  }
  built_ = *std::move(built);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Program::Serialize() const {
  if (built_.binary.empty() && context_.physical.restores_from_source) return Seal(text_, "");
  ABSL_ASSIGN_OR_RETURN(const std::string binary, BinaryOf(built_));
  return Seal(text_, binary);
}

// A new kernel object, and its arguments one after the other.
class Program::Binder {
 public:
  explicit Binder(const Program& program)
      : api_(Api(program.built_.program.get())),
        kernel_(api_.clCreateKernel(program.built_.program.get(), program.entry_point_.c_str(),
                                    &code_)) {}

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

}  // namespace inferd::opencl
