#include "engine/passes/half_precision.h"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <vector>

#include "engine/graph/builder.h"
#include "tests/support/layers.h"

namespace inferd {
namespace {

class HalfPrecisionTest : public testing::Test {
 protected:
  void Finish(Value output) {
    graph = b.Finish({output}).value();
    half = FindHalfPrecisionValues(graph);
  }
  Value Number(double value) { return b.Scalar(DType::kF32, value); }

  Sizes sizes;
  GraphBuilder b{&sizes};
  Layers layers{&b, 1};
  const Expr length = sizes.NewSymbol(5);
  const Value x = b.Input(DType::kF32, {length, 8});
  const Value hidden = layers.Linear(x, 8);
  Graph graph;
  std::vector<bool> half;
};

TEST_F(HalfPrecisionTest, ActivationsNarrowButNotEdgesOrStatistics) {
  const Value normed = layers.LayerNorm(hidden);
  const Value output = layers.Linear(normed, 8);
  Finish(output);
  EXPECT_TRUE(half[hidden->id] && half[normed->id]);
  EXPECT_FALSE(half[x->id] || half[output->id]);
  for (const auto& node : graph.nodes) {
    EXPECT_FALSE(half[node->id] && (node->Is<op::Reduce>() || node->Is(Fn::kRsqrt)))
        << node->ToString();
  }
}

TEST_F(HalfPrecisionTest, PooledActivationsNarrow) {
  const Value pooled = layers.Relu(layers.Depthwise(b.Reshape(hidden, {1, 8, length, 1}), 3));
  Finish(layers.Conv(pooled, 4, 1));
  EXPECT_TRUE(half[pooled->id]);
}

TEST_F(HalfPrecisionTest, AMaskStaysWideUpToTheExponential) {
  const Value mask = b.Map(Fn::kSelect, {b.Input(DType::kBool, {8}), Number(0), Number(-FLT_MAX)});
  const Value scores = b.Map(Fn::kAdd, {hidden, mask});
  const Value weights = b.Softmax(scores);
  Finish(layers.Linear(weights, 8));
  EXPECT_FALSE(half[mask->id] || half[scores->id]);
  EXPECT_TRUE(half[weights->id]);
}

TEST_F(HalfPrecisionTest, InfinityStaysWideUnlessItIsIdlePadding) {
  const Shape shape = {length, 8, 3};
  const std::vector<Expr> at = Coords(shape);
  const Value windows =
      b.View(hidden, shape, {at[0] - at[2], at[1]}, {at[0] - at[2]}, Number(-INFINITY));
  const Value pooled = b.Reduce(Fn::kMax, windows, std::vector{2}, false);
  const Value masked = b.Map(Fn::kSelect, {b.Input(DType::kBool, {8}), pooled, Number(-INFINITY)});
  Finish(b.Softmax(masked));
  EXPECT_TRUE(half[pooled->id]);
  EXPECT_FALSE(half[masked->id]);
}

TEST_F(HalfPrecisionTest, ASpectrumStaysWideUpToItsLogarithm) {
  const Value power = b.Map(Fn::kMul, {hidden, hidden});
  const Value bands = b.MatMul(power, layers.Weights({8, 8}), {});
  const Value logarithm = b.Map(Fn::kLog, {bands});
  Finish(layers.Linear(logarithm, 8));
  EXPECT_FALSE(half[power->id] || half[bands->id]);
  EXPECT_TRUE(half[logarithm->id]);
}

TEST_F(HalfPrecisionTest, TinyWeightsStayWide) {
  const Value weights =
      b.Constant(Tensor::FromDoubles(DType::kF32, {2048, 8}, std::vector(16384, 1e-7)));
  Finish(b.MatMul(hidden, weights, {}));
  EXPECT_FALSE(half[weights->id]);
}

TEST_F(HalfPrecisionTest, AnglesAndIndicesStayWide) {
  const Value positions = b.Cast(b.Iota({length, 1}, Expr::Variable(0, length)), DType::kF32);
  const Value frequencies = layers.Weights({8, 1});
  const Value angles = b.MatMul(positions, frequencies, {});
  const Value turned = b.Map(Fn::kMul, {b.Map(Fn::kCos, {angles}), hidden});
  const Value coordinate = layers.Linear(turned, 2);
  Finish(b.Cast(coordinate, DType::kI64));
  EXPECT_FALSE(half[positions->id] || half[frequencies->id] || half[angles->id] ||
               half[coordinate->id]);
  EXPECT_TRUE(half[turned->id]);
}

}  // namespace
}  // namespace inferd
