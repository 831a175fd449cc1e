// Matrix products, convolutions and attention, on every unit and under every proposed tiling.

#include <cmath>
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

TEST_F(MatMulTest, ReadsTheWindowsOfAConcatFromItsParts) {
  const Value x = Input({Dynamic(9), 24});
  const Value both = b_.Concat(
      {b_.Map(Fn::kAbs, {x}), b_.Slice(b_.MatMul(x, Weights({24, 24}), {}), 1, 8, 16)}, 1);
  const Shape shape = {x->shape[0], 3, 40};
  const std::vector<Expr> c = Coords(shape);
  const Expr row = c[0] + c[1] - 1;
  const Value windows = b_.View(both, shape, {row, c[2]}, {row, shape[0] - 1 - row});
  CheckOnEveryUnit({b_.MatMul(windows, Weights({16, 3, 40}), {.k = 2})},
                   {"elementwise", "matmul", "matmul"});
}

TEST_F(MatMulTest, AddsTwoProductsInOne) {
  const Expr rows = Dynamic(21);
  const auto layer = [&](int terms) {
    return b_.Map(Fn::kAdd,
                  {b_.MatMul(Input({rows, terms}), Weights({24, terms}), {}), Weights({24})});
  };
  CheckOnEveryUnit({b_.Map(Fn::kAdd, {layer(16), layer(40)})}, {"matmul"});
}

TEST_F(MatMulTest, CombinesGatesInItsOwnKernel) {
  const Expr rows = Dynamic(11);
  const auto gated = [&](Value x, int count) {
    const Value product = b_.MatMul(x, Weights({count * 24, x->shape[1].constant()}), {});
    const Value gates = b_.Map(Fn::kAdd, {product, Input({rows, count * 24})});
    Value result = b_.Map(Fn::kSigmoid, {b_.Slice(gates, 1, 0, 24)});
    for (int i = 1; i < count; ++i) {
      result = b_.Map(i == 1 ? Fn::kMul : Fn::kSub, {result, b_.Slice(gates, 1, i * 24, 24)});
    }
    return result;
  };
  CheckOnEveryUnit({gated(gated(Input({rows, 16}), 2), 3)}, {"matmul", "matmul"});
}

TEST_F(MatMulTest, RoundsOnlyTheOperandsToTf32) {
  const MatrixUnit unit = Units().front();
  if (!Target{.unit = unit}.MultipliesBf16AndTf32()) GTEST_SKIP() << "the device has no tf32";
  const std::vector<double> values = {1 + 0x1.1p-11, 1 + 0x1.ep-12, 1e30, -1e-30, INFINITY, NAN};
  const Value x = b_.Map(Fn::kNeg, {Input(Tensor::FromDoubles(DType::kF32, {6, 1}, values))});
  const Value minus_ones = b_.Constant(Tensor::FromDoubles(DType::kF32, {2, 1}, {{-1, -1}}));
  const Value reversed = b_.Slice(x, 0, 5, 6, -1);
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> got,
                       Run({b_.MatMul(x, minus_ones, {}), reversed}, {.unit = unit, .tf32 = true}));
  EXPECT_EQ(got[0].DoubleAt(0), 1 + 0x1p-10);
  EXPECT_EQ(got[0].DoubleAt(2), 1);
  EXPECT_NEAR(got[0].DoubleAt(4) / 1e30, 1, 0x1p-11);
  EXPECT_NEAR(got[0].DoubleAt(6) / -1e-30, 1, 0x1p-11);
  EXPECT_EQ(got[0].DoubleAt(8), INFINITY);
  EXPECT_TRUE(std::isnan(got[0].DoubleAt(10)));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(got[1].DoubleAt(5 - i), -static_cast<float>(values[i]));
}

TEST_F(MatMulTest, KeepsAnglesOutOfTf32) {
  const Value angles = b_.MatMul(Input({Dynamic(40), 1}, DType::kF32, 4000), Weights({32, 1}), {});
  Check({b_.Map(Fn::kCos, {angles})}, {"matmul"}, {.unit = Units().front(), .tf32 = true}, 1e-3);
}

TEST_F(MatMulTest, KeepsTinyWeightsWideAmongGatesAndSums) {
  const auto tiny = [&](const Dims& dims) { return Weights(dims, 1e-7); };
  const Value x = Input({Dynamic(4), 128}, DType::kF32, 1e4);
  const Value gates = b_.MatMul(x, tiny({128, 128}), {});
  const Value sum =
      b_.Map(Fn::kAdd, {b_.MatMul(x, tiny({8, 128}), {}),
                        b_.MatMul(Input({x->shape[0], 8}), Weights({8, 8}, 0.01), {})});
  Check({b_.Map(Fn::kMul, {b_.Slice(gates, 1, 0, 64), b_.Slice(gates, 1, 64, 64)}), sum},
        {"matmul", "matmul", "matmul"}, {.fp16 = true}, 2e-3);
}

TEST_F(MatMulTest, SumsBlocksOfItsResultsAtFullAccuracy) {
  const Expr rows = Dynamic(4);
  const Value y = b_.Map(Fn::kErf, {b_.MatMul(Input({rows, 32}), Weights({64, 32}, 0.01), {})});
  const Value blocks = b_.Reduce(Fn::kAdd, b_.Reshape(y, {rows, 4, 16}), {{2}}, false);
  const MatrixUnit unit = Units().front();
  if (!Target{.unit = unit}.SumsRows()) GTEST_SKIP() << "products sum no rows here";
  Check({b_.Reduce(Fn::kAdd, blocks, {{1}}, false)}, {"matmul", "rows"}, {.unit = unit});
}

class NormTest : public KernelTest {
 protected:
  void SetUp() override {
    if (!Target{.unit = Units().front()}.SumsRows()) GTEST_SKIP() << "norms are not folded here";
  }

  Value Linear(Value x, int columns) {
    const int64_t terms = x->shape.back().constant();
    return b_.Map(Fn::kAdd,
                  {b_.MatMul(x, Weights({columns, terms}), {.m = 2}), Weights({columns})});
  }

  Value Mean(Value x) {
    const auto length = static_cast<double>(x->shape.back().constant());
    return b_.Map(Fn::kDiv, {b_.Reduce(Fn::kAdd, x, {{-1}}, true), b_.Scalar(DType::kF32, length)});
  }

  Value Norm(Value x, bool centre) {
    if (centre) x = b_.Map(Fn::kSub, {x, Mean(x)});
    const Value variance =
        b_.Map(Fn::kAdd, {Mean(b_.Map(Fn::kMul, {x, x})), b_.Scalar(DType::kF32, 1e-12)});
    const Value y = b_.Map(Fn::kDiv, {x, b_.Map(Fn::kSqrt, {variance})});
    const Dims row = {x->shape.back().constant()};
    return b_.Map(Fn::kAdd, {b_.Map(Fn::kMul, {y, Weights(row)}), Weights(row)});
  }
};

TEST_F(NormTest, FoldsIntoTheProductAndTheResidualThatReadIt) {
  const Value x = Linear(Input({2, Dynamic(37), 16}), 80);
  const Value y = Norm(b_.Map(Fn::kAdd, {b_.Map(Fn::kAbs, {x}), b_.Scalar(DType::kF32, 3)}), true);
  Check({b_.Map(Fn::kAdd, {Linear(b_.Map(Fn::kAbs, {Linear(y, 40)}), 80), y})},
        {"matmul", "matmul", "matmul"}, {.unit = Units().front(), .fp16 = true}, 2e-3);
}

TEST_F(NormTest, FoldsWithoutCentring) {
  const Value y = Norm(Linear(Input({1, Dynamic(5), 16}), 32), false);
  Check({b_.Map(Fn::kAdd, {Linear(y, 32), y})}, {"matmul", "matmul"},
        {.unit = Units().front(), .fp16 = true}, 2e-3);
}

TEST_F(NormTest, GivesAFlatRowItsBias) {
  std::vector<double> rows(32);
  for (int i = 0; i < 16; ++i) rows[i] = std::sin(i);
  const Value x = b_.MatMul(Input(Tensor::FromDoubles(DType::kF32, {1, 2, 16}, rows)),
                            Weights({64, 16}), {.m = 2});
  Check({Linear(Norm(b_.Map(Fn::kAdd, {x, b_.Scalar(DType::kF32, 0.5)}), true), 32)},
        {"matmul", "matmul"}, {.unit = Units().front(), .fp16 = true}, 2e-3);
}

TEST_F(NormTest, KeepsWeightsWideThatItsScaleMakesTiny) {
  const Value y =
      b_.Map(Fn::kMul, {Norm(Linear(Input({1, 4, 16}), 512), true), Weights({512}, 1e-4)});
  Check({b_.MatMul(y, Weights({32, 512}, 2e-3), {.m = 2})}, {"elementwise", "matmul", "matmul"},
        {.unit = Units().front(), .fp16 = true}, 2e-3);
}

TEST_F(NormTest, StaysApartWhereItsInputIsExact) {
  Check({Linear(Norm(Input({1, 5, 32}, DType::kF32, 1000), true), 32)}, {"rows", "matmul"},
        {.unit = Units().front(), .fp16 = true}, 2e-3);
}

TEST_F(MatMulTest, IntegersAreExact) {
  Check({b_.MatMul(Input({5, 9}, DType::kI64), Input({3, 9}, DType::kI64), {})}, {"matmul"});
}

TEST_F(MatMulTest, ReportsWhatDoesNotFitFp16) {
  const Value large =
      b_.MatMul(Input({4, 8}, DType::kF32, 300), Input({8, 8}, DType::kF32, 300), {});
  EXPECT_ERROR(Run({b_.MatMul(large, Weights({8, 8}), {})}, {.fp16 = true}), kOutOfRange, "");
}

RunOptions ChainedFp16(MatrixUnit unit) { return {.unit = unit, .fp16 = true, .chains = true}; }

TEST_F(ChainTest, FetchesOnlyTheRowsThatExist) {
  const auto layer = [&](int rows, int terms) {
    return b_.MatMul(Input({Dynamic(rows), terms}), Weights({16, terms}), {});
  };
  Check({layer(3, 512), layer(17, 248), layer(70, 600)}, {"matmul", "matmul", "matmul"},
        ChainedFp16(Units().front()), 2e-3);
}

// Each step needs results from far across the step before.
TEST_F(ChainTest, RunsStepsInOrder) {
  Value x = Input({Dynamic(70), 160});
  std::vector<std::string> kernels;
  for (int layer = 0; layer < 4; ++layer) {
    const Value product = b_.Map(Fn::kAdd, {b_.MatMul(x, Weights({160, 160}), {}), Weights({160})});
    x = b_.Map(Fn::kSub,
               {b_.Softmax(product), b_.Slice(product, 0, x->shape[0] - 1, x->shape[0], -1)});
    x = b_.Map(Fn::kMul, {x, b_.Scalar(DType::kF32, 0.125)});
    kernels.insert(kernels.end(), {"matmul", "rows"});
  }
  Check({x}, kernels, ChainedFp16(Units().front()), 1e-2);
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
