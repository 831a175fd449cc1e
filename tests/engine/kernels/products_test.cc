// Matrix products, convolutions and attention, on every unit and under every proposed tiling.

#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include "tests/engine/kernels/kernel_check.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using MatMulTest = KernelTest;

TEST_F(MatMulTest, TakesBiasResidualAndActivation) {
  const Expr rows = Dynamic(70);
  const Value product = b_.MatMul(Input({rows, 328}), Weights({40, 328}), {});
  const Value sum =
      b_.Map(Fn::kAdd, {b_.Map(Fn::kAdd, {product, Weights({40})}), Input({rows, 40})});
  CheckOnEveryUnit({b_.Map(Fn::kAbs, {sum}), sum}, {"matmul"});
}

TEST_F(MatMulTest, BatchesOfOddSizes) {
  const Expr k = Dynamic(19);
  CheckOnEveryUnit({b_.MatMul(Input({2, 5, k}), Input({2, Dynamic(7), k}), {.batch = 1})},
                   {"matmul"});
}

TEST_F(MatMulTest, ConvolvesThroughAView) {
  const Expr n = Dynamic(2);
  const Value x = b_.Map(Fn::kAbs, {Input({n, 9, 7, 16})});
  const Shape shape = {n, 5, 4, 3, 3, 16};
  const std::vector<Expr> c = Coords(shape);
  const Expr h = 2 * c[1] + c[3] - 1;
  const Expr w = 2 * c[2] + c[4] - 1;
  const Value patches = b_.View(x, shape, {c[0], h, w, c[5]}, {h, w, 8 - h, 6 - w});
  CheckOnEveryUnit({b_.MatMul(patches, Weights({32, 3, 3, 16}), {.m = 3, .k = 3})},
                   {"elementwise", "matmul"});
}

TEST_F(MatMulTest, GathersWideWindowsFromPlanes) {
  const Shape shape = {5, 6, 2, 7, 3};
  const std::vector<Expr> c = Coords(shape);
  const Expr w = 2 * c[1] + c[3] - 3;
  const Value patches = b_.View(Input({3, 6, 11}), shape, {c[4], c[0] + c[2], w}, {w, 10 - w});
  CheckOnEveryUnit({b_.MatMul(patches, Weights({8, 2, 7, 3}), {.m = 2, .k = 3})}, {"matmul"});
}

TEST_F(MatMulTest, IntegersAreExact) {
  Check({b_.MatMul(Input({5, 9}, DType::kI64), Input({3, 9}, DType::kI64), {})}, {"matmul"});
}

TEST_F(MatMulTest, ReportsWhatDoesNotFitFp16) {
  const Value large =
      b_.MatMul(Input({4, 8}, DType::kF32, 300), Input({8, 8}, DType::kF32, 300), {});
  EXPECT_ERROR(Run({b_.MatMul(large, Weights({8, 8}), {})}, {.fp16 = true}), kOutOfRange, "");
}

// Each step needs results from far across the step before.
TEST_F(MatMulTest, RunsInAChain) {
  if (RunGraphDevice().is_cpu && RunGraphDevice().backend == Backend::kOpenCl &&
      std::getenv("POCL_WORK_GROUP_METHOD") == nullptr) {
    GTEST_SKIP()
        << "PoCL's default compiler mishandles barriers in a switch; see chain_test.opencl";
  }
  Value x = Input({Dynamic(70), 160});
  std::vector<std::string> kernels;
  for (int layer = 0; layer < 4; ++layer) {
    const Value product = b_.Map(Fn::kAdd, {b_.MatMul(x, Weights({160, 160}), {}), Weights({160})});
    x = b_.Map(Fn::kSub,
               {b_.Softmax(product), b_.Slice(product, 0, x->shape[0] - 1, x->shape[0], -1)});
    x = b_.Map(Fn::kMul, {x, b_.Scalar(DType::kF32, 0.125)});
    kernels.insert(kernels.end(), {"matmul", "rows"});
  }
  Check({x}, kernels, {.unit = Units().front(), .fp16 = true, .chains = true}, 1e-2);
}

class AttentionTest : public KernelTest {
 protected:
  // Heads of `size`, split from one tensor as after a merged projection.
  Value Attend(const Expr& length, int size, Value mask, bool zero_nan) {
    const Value qkv = b_.Map(Fn::kNeg, {Input({2, length, 3, 2, size})});
    const auto heads = [&](int part, std::span<const int> order) {
      return b_.Transpose(b_.Reshape(b_.Slice(qkv, 2, part, 1), {2, length, 2, size}), order);
    };
    const Value logits =
        b_.MatMul(heads(0, {{0, 2, 1, 3}}), heads(1, {{0, 2, 1, 3}}), {.batch = 2});
    const Value scaled = b_.Map(Fn::kMul, {logits, b_.Scalar(DType::kF32, 0.5)});
    Value weights = b_.Softmax(mask != nullptr ? b_.Map(Fn::kAdd, {scaled, mask}) : scaled);
    if (zero_nan) {
      weights =
          b_.Map(Fn::kSelect, {b_.Map(Fn::kIsNan, {weights}), b_.Scalar(DType::kF32, 0), weights});
    }
    return b_.MatMul(weights, heads(2, {{0, 2, 3, 1}}), {.batch = 2});
  }

  // Hides the first 35 keys of one sequence, and all of the other.
  Value Mask(double hidden) {
    std::vector<double> mask(80, hidden);
    std::fill(mask.begin() + 35, mask.begin() + 40, 0);
    return Input(Tensor::FromDoubles(DType::kF32, {2, 1, 1, 40}, mask));
  }
};

TEST_F(AttentionTest, StreamsOverAnyLength) {
  CheckOnEveryUnit({Attend(Dynamic(75), 64, nullptr, false)}, {"elementwise", "attention"});
}

TEST_F(AttentionTest, ZeroesFullyMaskedRowsWhereTheModelDoes) {
  CheckOnEveryUnit({Attend(40, 32, Mask(-INFINITY), true)}, {"elementwise", "attention"});
}

TEST_F(AttentionTest, WeighsRowsMaskedWithTheLowestFloatEqually) {
  CheckOnEveryUnit({Attend(40, 40, Mask(-3.4028234663852886e38), false)},
                   {"elementwise", "attention"});
}

TEST_F(AttentionTest, KeepsTheNanOfAFullyMaskedRow) {
  Check({Attend(40, 8, Mask(-INFINITY), false)}, {"elementwise", "attention"});
}

}  // namespace
}  // namespace inferd
