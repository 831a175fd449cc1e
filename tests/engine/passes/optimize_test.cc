#include "engine/passes/optimize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/builder.h"
#include "engine/graph/evaluator.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "tests/support/layers.h"
#include "tests/support/random_graph.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

constexpr OptimizeOptions kSplit = {.split_fp32_products = true};

class OptimizeTest : public testing::Test {
 protected:
  // Optimizes, and checks the answers on `inputs` or else on random ones.
  void Check(std::vector<Value> outputs, const OptimizeOptions& options = {},
             double tolerance = 2e-6, std::vector<Tensor> inputs = {}) {
    ASSERT_OK_AND_ASSIGN(const Graph graph, b.Finish(std::move(outputs)));
    ASSERT_OK_AND_ASSIGN(optimized, Optimize(graph, options));
    if (inputs.empty()) inputs = RandomInputs(graph, graph.examples, 0);
    ASSERT_OK_AND_ASSIGN(const auto expected, Evaluate(graph, inputs));
    ASSERT_OK_AND_ASSIGN(got, Evaluate(optimized, inputs));
    EXPECT_EQ(Difference(got, expected, tolerance), "");
  }

  void TearDown() override {
    if (HasFailure()) ADD_FAILURE() << optimized.ToString();
  }

  // Among the nodes that run for each request.
  template <typename Predicate>
  int64_t CountIf(Predicate holds) const {
    return std::ranges::count_if(
        optimized.nodes, [&](const auto& node) { return !node->is_constant && holds(*node); });
  }
  int64_t Count(Fn fn) const {
    return CountIf([&](const Node& node) { return node.Is(fn); });
  }
  template <typename Op>
  int64_t Count() const {
    return CountIf([](const Node& node) { return node.Is<Op>(); });
  }

  // Maps and Concats that read a computed tensor of their own size out of order.
  int64_t CountTransposedReads() const {
    return CountIf([](const Node& node) {
      return (node.Is<op::Map>() || node.Is<op::Concat>()) &&
             std::ranges::any_of(node.inputs, [](Value x) {
               return x->Is<op::View>() && !Source(x)->is_constant &&
                      x->size() == Source(x)->size() && !IsReshape(x);
             });
    });
  }

  Value Add(Value x, Value y) { return b.Map(Fn::kAdd, {x, y}); }
  Value Image() { return b.Input(DType::kF32, {batch, 3, height, width}); }

  Sizes sizes;
  GraphBuilder b{&sizes};
  Layers layers{&b, 1};
  const Expr batch = sizes.NewSymbol(2);
  const Expr height = sizes.NewSymbol(7);
  const Expr width = sizes.NewSymbol(9);
  Graph optimized;
  std::vector<Tensor> got;
};

TEST_F(OptimizeTest, AResidualNetworkStaysChannelsLast) {
  const Value stem =
      layers.MaxPool(layers.Relu(layers.BatchNorm(layers.Conv(Image(), 8, 3))), 3, 2);
  Value x = layers.Relu(layers.BatchNorm(layers.Conv(stem, 12, 3, 1, 2)));
  x = layers.Relu(Add(layers.BatchNorm(layers.Conv(x, 8, 1)), stem));
  Check({b.Reduce(Fn::kAdd, x, std::vector{2, 3}, false)});
  EXPECT_EQ(CountTransposedReads(), 1);  // The last Relu, which becomes part of the reduction.
  EXPECT_EQ(Count(Fn::kMul) + Count(Fn::kDiv) + Count(Fn::kSub), 0);
  EXPECT_EQ(Count(Fn::kAdd), 4);
}

TEST_F(OptimizeTest, GatesConcatsAndLookupsStayChannelsLast) {
  Value x = layers.Relu(layers.Depthwise(layers.Conv(Image(), 8, 1), 3));
  const Value gate = layers.Conv(b.Reduce(Fn::kAdd, x, std::vector{2, 3}, true), 8, 1);
  x = b.Concat({b.Map(Fn::kMul, {b.Map(Fn::kSigmoid, {gate}), x}), layers.Conv(x, 4, 1)}, 1);
  const Shape shape = {batch, 12, height, 3};
  const std::vector<Expr> at = Coords(shape);
  const Value columns =
      b.Constant(Tensor::FromInts(DType::kI64, {3}, std::vector<int64_t>{0, -1, 0}));
  Check({layers.Relu(b.Gather(x, shape, {at[0], at[1], at[2], std::nullopt}, {columns}))});
  EXPECT_EQ(CountTransposedReads(), 0);
  EXPECT_EQ(Source(optimized.outputs[0])->shape.back(), 12);
}

TEST_F(OptimizeTest, AttentionGetsOneProjectionAndPlainOperands) {
  Check({layers.Attention(b.Input(DType::kF32, {batch, height, 32}), 2)});
  EXPECT_EQ(Count<op::MatMul>(), 3);
  EXPECT_EQ(Count(Fn::kAdd), 1);
  EXPECT_EQ(CountIf([](const Node& node) {
              return node.Is(Fn::kMul) && node.inputs[0]->Is<op::MatMul>();
            }),
            1);
}

TEST_F(OptimizeTest, SizesThatGuardsEquateBecomeOne) {
  const Value x = b.Map(Fn::kExp, {b.Input(DType::kF32, {batch, sizes.NewSymbol(7)})});
  Check({Add(b.Input(DType::kF32, {batch, height}), x)});
  EXPECT_TRUE(optimized.outputs[0]->inputs[1]->Is(Fn::kExp));
  EXPECT_EQ(optimized.guards.size(), 1);
}

TEST_F(OptimizeTest, RoundingSeesExactQuotients) {
  const Value x = b.Input(DType::kF32, {batch, 64});
  const auto divided = [&](double by) { return b.Map(Fn::kDiv, {x, b.Scalar(DType::kF32, by)}); };
  Check({b.Map(Fn::kRound, {layers.Relu(divided(0.15))}), divided(3)});
  EXPECT_EQ(Count(Fn::kDiv), 1);
  EXPECT_EQ(Count(Fn::kMul), 1);
}

TEST_F(OptimizeTest, AConvolutionSplitsItsImageAndNotItsWindows) {
  Check({layers.Conv(layers.Conv(Image(), 16, 1), 16, 3)}, kSplit, 2e-5);
  const Value product = Source(optimized.outputs[0]);
  EXPECT_EQ(product->inputs[0]->dtype, DType::kBF16);
  EXPECT_EQ(Source(product->inputs[0])->size(), batch * height * width * 2 * 16);
}

TEST_F(OptimizeTest, AttentionIsNotSplit) {
  Check({layers.Attention(b.Input(DType::kF32, {batch, height, 64}), 2)}, kSplit, 2e-5);
  EXPECT_EQ(CountIf([](const Node& node) {
              return node.Is<op::MatMul>() && node.inputs[0]->dtype == DType::kF32;
            }),
            2);
}

TEST_F(OptimizeTest, SplitProductsKeepTheRangeOfFp32) {
  const std::vector<double> extremes = {1e30, 1.234567e-30, INFINITY, -INFINITY, NAN, -FLT_MAX};
  std::vector<double> values(extremes.size() * 64);
  for (size_t row = 0; row < extremes.size(); ++row) values[row * 64 + row] = extremes[row];
  const Value weights = layers.Weights({16, 64});
  const Tensor w = b.Known(weights).value();
  Check({b.MatMul(b.Input(DType::kF32, {batch, height, 64}), weights, {.m = 2})}, kSplit, 2e-5,
        {Tensor::FromDoubles(DType::kF32, {1, 6, 64}, values)});
  ASSERT_GT(Count(Fn::kCast), 0);
  for (int column = 0; column < 16; ++column) {
    EXPECT_NEAR(got[0].DoubleAt(16 + column), extremes[1] * w.DoubleAt(column * 64 + 1), 2e-35);
  }
}

TEST_F(OptimizeTest, LongReductionsTakeTwoStages) {
  const Value wide = b.Input(DType::kF16, {2, 101, 103});
  Check({b.Reduce(Fn::kAdd, wide, std::vector{1, 2}, false),
         b.Reduce(Fn::kMin, Image(), std::vector{0, 2, 3}, false),
         b.Reduce(Fn::kMax, wide, std::vector{2}, false)});
  EXPECT_EQ(Count<op::Reduce>(), 5);
}

TEST_F(OptimizeTest, LongRunsOfShufflesAreCut) {
  Value x = b.Input(DType::kF32, {15, 16});
  for (int i = 0; i < 40; ++i) {
    x = b.Reshape(b.Transpose(x, std::vector{1, 0}), i % 2 == 0 ? Shape{40, 6} : Shape{15, 16});
    x = b.Map(Fn::kTanh, {x});
  }
  Check({x});
  EXPECT_GE(Count(Fn::kCopy), 5);
}

TEST(OptimizeProperty, KeepsTheAnswers) {
  for (const uint64_t seed : TestSeeds(500)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    ASSERT_OK_AND_ASSIGN(const Graph graph, RandomGraph(seed));
    ASSERT_OK_AND_ASSIGN(const Graph optimized,
                         Optimize(graph, {.split_fp32_products = seed % 2 == 0}));
    const std::vector<Tensor> inputs = RandomInputs(graph, RandomSymbols(graph, seed), seed);
    const auto expected = Evaluate(graph, inputs);
    // A size that is read from the data may break a guard.
    if (absl::IsFailedPrecondition(expected.status())) continue;
    ASSERT_OK(expected) << graph.ToString();
    ASSERT_OK_AND_ASSIGN(const auto got, Evaluate(optimized, inputs));
    ASSERT_EQ(Difference(got, *expected, 1e-4), "") << graph.ToString() << optimized.ToString();
  }
}

}  // namespace
}  // namespace inferd
