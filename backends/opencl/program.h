// A kernel that an OpenCL driver has built.

#ifndef INFERD_BACKENDS_OPENCL_PROGRAM_H_
#define INFERD_BACKENDS_OPENCL_PROGRAM_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/common.h"
#include "backends/device.h"
#include "backends/kernel_source.h"
#include "backends/opencl/api.h"
#include "backends/opencl/build.h"
#include "backends/opencl/chain.h"
#include "backends/opencl/device.h"

namespace inferd::opencl {

class Program final : public CompiledKernel {
 public:
  static absl::StatusOr<std::unique_ptr<Program>> Compile(const Context& context,
                                                          const KernelSource& source);
  static absl::StatusOr<std::unique_ptr<Program>> Restore(const Context& context,
                                                          const KernelSource& source,
                                                          std::string_view serialized);

  absl::StatusOr<std::string> Serialize() const override;

  // A kernel object of its own for `dispatch`, with all arguments set.
  absl::StatusOr<Owned<cl_kernel>> Bind(const Dispatch& dispatch) const;
  absl::StatusOr<Owned<cl_kernel>> Bind(const Chain& chain, cl_mem counters) const;

  const bool chained;

 private:
  Program(const Context& context, const KernelSource& source);

  class Binder;

  absl::Status Take(absl::StatusOr<Built> built);

  const Context& context_;
  const std::string entry_point_;
  const std::string text_;
  Built built_;
};

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_PROGRAM_H_
