// The kernels that use no matrix unit, and the fusion that shapes them.

#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "tests/engine/kernels/kernel_check.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using ElementwiseTest = KernelTest;

TEST_F(ElementwiseTest, FusesViewsConcatAndBroadcast) {
  const Expr n = Dynamic(3);
  const Value x = b_.Transpose(Input({n, 8, 5}), {{0, 2, 1}});
  const Value joined = b_.Concat({x, Input({n, 5, 16}), b_.Slice(x, 2, 6, 3, -2)}, 2);
  Check({b_.Map(Fn::kTanh, {b_.Map(Fn::kAdd, {joined, Weights({5, 1})})})}, {"elementwise"});
}

TEST_F(ElementwiseTest, TransposesInPatches) {
  const Value vectors = b_.Transpose(Input({2, 44, 3, Dynamic(37)}), {{0, 3, 2, 1}});
  const Value scalars = b_.Transpose(Input({Dynamic(35), 70}, DType::kF16), {{1, 0}});
  Check({vectors, scalars}, {"transpose", "transpose"});
}

TEST_F(ElementwiseTest, PadsWithAValue) {
  const Shape shape = {6, 24};
  const std::vector<Expr> c = Coords(shape);
  const Value x = b_.Map(Fn::kNeg, {Input({5, 8})});
  Check({b_.View(x, shape, {c[0] - 1, c[1] - 8}, {c[0] - 1, c[1] - 8, 15 - c[1]},
                 b_.Scalar(DType::kF32, 2.5))},
        {"elementwise"});
}

TEST_F(ElementwiseTest, MovesEveryWidthOfElement) {
  Value sum = Input({Dynamic(3), 16}, DType::kI64);
  for (const DType type : {DType::kBool, DType::kI8, DType::kU16, DType::kF16, DType::kBF16}) {
    sum = b_.Map(Fn::kAdd, {sum, b_.Cast(Input({16}, type, 4), DType::kI64)});
  }
  Check({b_.Cast(sum, DType::kU8)}, {"elementwise"});
}

TEST_F(ElementwiseTest, SplitsAKernelThatWouldBindTooManyBuffers) {
  Value sum = Input({9});
  for (int i = 0; i < 9; ++i) sum = b_.Map(Fn::kAdd, {sum, Input({9})});
  Check({sum}, {"elementwise", "elementwise"},
        {.shrink = [](DeviceInfo& d) { d.max_buffers = 8; }});
}

TEST_F(ElementwiseTest, ReportsAnIndexOutOfRange) {
  const Shape shape = {2, 8};
  const Value rows = Input(Tensor::FromInts(DType::kI64, {2, 1}, {{1, int64_t{1} << 32}}));
  EXPECT_ERROR(Run({b_.Gather(Weights({4, 8}), shape, {std::nullopt, Coords(shape)[1]}, {rows})}),
               kInvalidArgument, "");
}

class ReduceTest : public KernelTest {
 protected:
  Value Normalize(Value x) {
    const auto mean = [&](Value v) {
      return b_.Map(Fn::kDiv, {b_.Reduce(Fn::kAdd, v, {{v->rank() - 1}}, true),
                               b_.Cast(b_.Iota({}, v->shape.back()), DType::kF32)});
    };
    const Value centred = b_.Map(Fn::kSub, {x, mean(x)});
    return b_.Map(Fn::kMul,
                  {centred, b_.Map(Fn::kRsqrt, {mean(b_.Map(Fn::kMul, {centred, centred}))})});
  }

  // 3 x 3 windows on [n, h, w, c], padded by one.
  Value Windows(Value x, Value fill) {
    Shape shape = x->shape;
    shape.insert(shape.end(), {3, 3});
    const std::vector<Expr> c = Coords(shape);
    const Expr h = c[1] + c[4] - 1;
    const Expr w = c[2] + c[5] - 1;
    return b_.View(x, shape, {c[0], h, w, c[3]}, {h, w, shape[1] - 1 - h, shape[2] - 1 - w}, fill);
  }
};

TEST_F(ReduceTest, EmbeddingAndNormAreOneKernel) {
  const Shape shape = {Dynamic(2), Dynamic(5), 72};
  const Value ids = b_.Reshape(Input({shape[0], shape[1]}, DType::kI64), {shape[0], shape[1], 1});
  const Value rows = b_.Gather(Weights({8, 72}), shape, {std::nullopt, Coords(shape)[2]}, {ids});
  Check({b_.Map(Fn::kAdd, {Normalize(rows), Weights({72})})}, {"rows"});
}

TEST_F(ReduceTest, NormalizesDataFarFromZero) {
  Check({Normalize(Input({3, 1000}, DType::kF32, 1000))}, {"rows"}, {}, 1e-3);
}

TEST_F(ReduceTest, SoftmaxOfAnyLength) { Check({b_.Softmax(Input({7, Dynamic(131)}))}, {"rows"}); }

TEST_F(ReduceTest, SumsColumns) {
  Check({b_.Reduce(Fn::kAdd, Input({2, Dynamic(150), 8}), {{1}}, false)}, {"window"});
}

TEST_F(ReduceTest, OneWindowThatStartsInItsPadding) {
  const Shape shape = {1, 3};
  const Expr at = Coords(shape)[1] - 1;
  Check({b_.Reduce(Fn::kAdd, b_.View(Input({2}), shape, {at}, {at}), {{1}}, false)}, {"window"});
}

// The rows end in the middle of a warp, whose threads so leave their loop at different times.
TEST_F(ChainTest, TakesAWeightedMean) {
  const Shape shape = {3, 2160};
  const std::vector<Expr> c = Coords(shape);
  const Value labels = Input(shape, DType::kI64);
  const Value weights = b_.Gather(Input({8}, DType::kF32, 2), shape, {std::nullopt}, {labels});
  const Value picked =
      b_.Gather(Input({3, 8, 2160}, DType::kF32, 2), shape, {c[0], std::nullopt, c[1]}, {labels});
  const auto sum = [&](Value x) { return b_.Reduce(Fn::kAdd, x, {{0, 1}}, false); };
  const Value total = sum(b_.Map(Fn::kMul, {picked, weights}));
  Check({b_.Map(Fn::kDiv, {total, sum(weights)})}, {"elementwise", "rows", "rows"},
        {.chains = true});
}

TEST_F(ReduceTest, FoldsIntegers) {
  Check({b_.Reduce(Fn::kMax, Input({3, 77}, DType::kI64), {{1}}, false)}, {"rows"});
}

TEST_F(ReduceTest, MaxPoolsNegativeValues) {
  const Value x = Input({1, Dynamic(5), Dynamic(6), 4}, DType::kF32, -3);
  Check({b_.Reduce(Fn::kMax, Windows(x, b_.Scalar(DType::kF32, -INFINITY)), {{4, 5}}, false)},
        {"window"});
}

TEST_F(ReduceTest, DepthwiseConvolutionTakesItsActivation) {
  const Value products =
      b_.Map(Fn::kMul, {Windows(Input({Dynamic(2), 5, 6, 8}), nullptr), Weights({8, 3, 3})});
  Check({b_.Map(Fn::kAbs, {b_.Reduce(Fn::kAdd, products, {{4, 5}}, false)})}, {"window"});
}

using SerialTest = KernelTest;

TEST_F(SerialTest, Scans) { Check({b_.Scan(Fn::kAdd, Input({3, Dynamic(301)}), 1)}, {"scan"}); }

TEST_F(SerialTest, SortsStably) {
  Check({b_.ArgSort(Input({2, Dynamic(201)}, DType::kI32), 1, /*descending=*/true)}, {"sort"});
}

TEST_F(SerialTest, SortsNanLast) {
  const Value x = Input(Tensor::FromDoubles(DType::kF32, {5}, {{NAN, 1, INFINITY, NAN, -2}}));
  Check({b_.ArgSort(x, 0, /*descending=*/false)}, {"sort"});
}

TEST_F(SerialTest, ScatterAddsRepeatedIndices) {
  const Value updates = Input({40, 3});
  Check({b_.Scatter(Input({8, 3}), updates, {std::nullopt, Coords(updates->shape)[1]},
                    {Input({40, 1}, DType::kI64)}, Fn::kAdd)},
        {"scatter"});
}

}  // namespace
}  // namespace inferd
