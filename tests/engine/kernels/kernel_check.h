// Builds a small graph, runs it on the test device, and compares with the reference evaluator.

#ifndef INFERD_TESTS_ENGINE_KERNELS_KERNEL_CHECK_H_
#define INFERD_TESTS_ENGINE_KERNELS_KERNEL_CHECK_H_

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "engine/graph/builder.h"
#include "tests/support/run_graph.h"

namespace inferd {

class KernelTest : public testing::Test {
 protected:
  // The device's own matrix units, and on a CPU's OpenCL driver the stand-ins for NVIDIA's.
  static std::vector<MatrixUnit> Units();

  // A size that the kernels learn only at run time.
  Expr Dynamic(int64_t size) { return sizes_.NewSymbol(size); }

  // Random values: floats in [-1, 1) plus `mean`, integers in [0, 8).
  Value Input(Shape shape, DType dtype = DType::kF32, double mean = 0);
  Value Input(const Tensor& tensor);
  Value Weights(const Dims& dims, double scale = 1);

  // Expects these kernels, and the reference's outputs within a relative L2 error under every
  // proposed tiling. NaNs and infinities must match exactly.
  void Check(std::vector<Value> outputs, const std::vector<std::string>& kernels,
             RunOptions options = {}, double tolerance = 1e-5);

  // The same, in fp32 and then in fp16 and tf32 on each unit that takes them.
  void CheckOnEveryUnit(std::vector<Value> outputs, const std::vector<std::string>& kernels);

  // For tests that look at the outcome themselves.
  absl::StatusOr<std::vector<Tensor>> Run(std::vector<Value> outputs,
                                          const RunOptions& options = {});

  Sizes sizes_;
  GraphBuilder b_{&sizes_};

 private:
  Tensor Random(DType dtype, const Dims& dims, double mean, double scale = 1);
  void CheckGraph(const Graph& graph, const std::vector<std::string>& kernels, RunOptions options,
                  double tolerance);

  std::mt19937 random_{7};
  std::vector<Tensor> inputs_;
};

// For kernels that are linked into one. Skips where the driver cannot run those.
class ChainTest : public KernelTest {
 protected:
  void SetUp() override;
};

}  // namespace inferd

#endif  // INFERD_TESTS_ENGINE_KERNELS_KERNEL_CHECK_H_
