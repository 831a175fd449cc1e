#include "tests/engine/kernels/kernel_check.h"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/graph/evaluator.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

// Infinite if the two differ in shape, in an integer, or in a value that is not finite.
double RelativeError(const Tensor& got, const Tensor& want) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (got.dims != want.dims || got.dtype != want.dtype) return kWrong;
  double error = 0;
  double norm = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    const double a = got.DoubleAt(i);
    const double b = want.DoubleAt(i);
    if (!IsFloat(want.dtype)) {
      if (got.IntAt(i) != want.IntAt(i)) return kWrong;
    } else if (std::isfinite(a) && std::isfinite(b)) {
      error += (a - b) * (a - b);
      norm += b * b;
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return kWrong;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

}  // namespace

std::vector<MatrixUnit> KernelTest::Units() {
  const DeviceInfo& device = RunGraphDevice();
  if (device.is_cpu && device.backend == Backend::kOpenCl) {
    return {MatrixUnit::kWgmma, MatrixUnit::kMmaSync, MatrixUnit::kFma};
  }
  return ClaimedMatrixUnits(device);
}

Tensor KernelTest::Random(DType dtype, const Dims& dims, double mean, double scale) {
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<double> values(ElementCount(dims));
  for (double& value : values) {
    value = IsFloat(dtype) ? uniform(random_) * scale + mean : static_cast<double>(random_() % 8);
  }
  return Tensor::FromDoubles(dtype, dims, values);
}

Value KernelTest::Input(Shape shape, DType dtype, double mean) {
  Dims dims;
  for (const Expr& size : shape) dims.push_back(sizes_.Example(size));
  inputs_.push_back(Random(dtype, dims, mean));
  return b_.Input(dtype, std::move(shape));
}

Value KernelTest::Input(const Tensor& tensor) {
  inputs_.push_back(tensor);
  return b_.Input(tensor.dtype, Shape(tensor.dims.begin(), tensor.dims.end()));
}

Value KernelTest::Weights(const Dims& dims, double scale) {
  return b_.Constant(Random(DType::kF32, dims, 0, scale));
}

void KernelTest::CheckGraph(const Graph& graph, const std::vector<std::string>& kernels,
                            RunOptions options, double tolerance) {
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> want, Evaluate(graph, inputs_));
  RunReport report{.most_tilings = 1};
  options.report = &report;
  for (options.tiling = 0; options.tiling < report.most_tilings; ++options.tiling) {
    SCOPED_TRACE(absl::StrCat(MatrixUnitName(options.unit), options.fp16 ? " fp16" : "",
                              options.tf32 ? " tf32" : "", " tiling ", options.tiling));
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> got, RunGraph(graph, inputs_, options));
    EXPECT_EQ(report.kernels, kernels);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_LE(RelativeError(got[i], want[i]), tolerance) << "output " << i;
    }
  }
}

void KernelTest::Check(std::vector<Value> outputs, const std::vector<std::string>& kernels,
                       RunOptions options, double tolerance) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, b_.Finish(std::move(outputs)));
  CheckGraph(graph, kernels, std::move(options), tolerance);
}

void KernelTest::CheckOnEveryUnit(std::vector<Value> outputs,
                                  const std::vector<std::string>& kernels) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, b_.Finish(std::move(outputs)));
  CheckGraph(graph, kernels, {}, 1e-5);
  for (const MatrixUnit unit : Units()) {
    if (unit == MatrixUnit::kFma) continue;
    CheckGraph(graph, kernels, {.unit = unit, .fp16 = true, .split_fp32_products = false}, 2e-3);
    if (Target{.unit = unit}.MultipliesBf16AndTf32()) {
      CheckGraph(graph, kernels, {.unit = unit, .tf32 = true}, 5e-4);
    }
  }
}

absl::StatusOr<std::vector<Tensor>> KernelTest::Run(std::vector<Value> outputs,
                                                    const RunOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Graph graph, b_.Finish(std::move(outputs)));
  return RunGraph(graph, inputs_, options);
}

void ChainTest::SetUp() {
  if (RunGraphDevice().is_cpu && RunGraphDevice().backend == Backend::kOpenCl &&
      std::getenv("POCL_WORK_GROUP_METHOD") == nullptr) {
    GTEST_SKIP()
        << "PoCL's default compiler mishandles barriers in a switch; see chain_test.opencl";
  }
}

}  // namespace inferd
