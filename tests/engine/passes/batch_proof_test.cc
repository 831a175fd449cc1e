#include "engine/passes/batch_proof.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/graph/evaluator.h"
#include "tests/support/layers.h"
#include "tests/support/random_graph.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

class BatchProofTest : public testing::Test {
 protected:
  BatchVerdict Verdict(Value output) { return ProveBatching(b.Finish({output}).value()); }
  BatchVerdict::Kind Kind(Value output) { return Verdict(output).kind; }

  Sizes sizes;
  GraphBuilder b{&sizes};
  Layers layers{&b, 1};
  const Expr batch = sizes.NewSymbol(3);
  const Expr length = sizes.NewSymbol(5);
  const Value x = b.Input(DType::kF32, {batch, length, 8});
};

TEST_F(BatchProofTest, FollowsATransformer) {
  const Value tokens = layers.Linear(b.Reshape(layers.Attention(x, 2), {batch * length, 8}), 8);
  const Value mask = b.Input(DType::kF32, {sizes.NewSymbol(3), sizes.NewSymbol(5), 1});
  EXPECT_EQ(Kind(b.Map(Fn::kMul, {b.Reshape(layers.LayerNorm(tokens), x->shape), mask})),
            BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, FollowsConvolutions) {
  const Value image = b.Reshape(b.Transpose(x, std::vector{0, 2, 1}), {batch, 4, 2, length});
  EXPECT_EQ(Kind(layers.MaxPool(layers.Conv(image, 6, 3, 2, 2), 3, 2)), BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, FollowsRowsIntoTheMiddleOfAnAxis) {
  const std::vector swap = {1, 0, 2};
  const Value flat = b.Softmax(b.Reshape(b.Transpose(x, swap), {length * batch * 2, 4}));
  EXPECT_EQ(Kind(b.Transpose(b.Reshape(flat, {length, batch, 8}), swap)),
            BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, FollowsBatchesThatAreStackedAndParted) {
  const Value both = b.Softmax(b.Concat({x, b.Map(Fn::kNeg, {x})}, 0));
  EXPECT_EQ(Kind(b.Slice(both, 0, batch, batch)), BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, RowsThatAreFoldedOneWayAndUnfoldedAnotherMix) {
  const Value flat =
      b.Softmax(b.Reshape(b.Transpose(x, std::vector{1, 0, 2}), {length * batch, 8}));
  EXPECT_NE(Kind(b.Reshape(flat, x->shape)), BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, NamesTheNodeThatCombinesRows) {
  sizes.origin = "node 'mean'";
  const Value total = b.Reduce(Fn::kAdd, x, std::vector{0}, true);
  sizes.origin = "node 'shift'";
  const BatchVerdict verdict = Verdict(b.Map(Fn::kSub, {x, total}));
  EXPECT_EQ(verdict.kind, BatchVerdict::kMixes);
  EXPECT_EQ(verdict.reason, "node 'mean' combines rows");
}

TEST_F(BatchProofTest, TheNumberOfRowsIsNoValue) {
  EXPECT_EQ(Kind(b.Map(Fn::kMul, {x, b.Cast(b.Iota({}, batch), DType::kF32)})),
            BatchVerdict::kMixes);
}

TEST_F(BatchProofTest, ATableIndexedByRowMixes) {
  EXPECT_EQ(Kind(b.Slice(layers.Weights({64, 2}), 0, 0, batch)), BatchVerdict::kMixes);
}

TEST_F(BatchProofTest, ReversedRowsAreNotIndependent) {
  EXPECT_NE(Kind(b.Slice(x, 0, batch - 1, batch, -1)), BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, IndicesMayNotChooseRows) {
  const Value at = b.Input(DType::kI64, {batch});
  EXPECT_EQ(Kind(b.Gather(x, {batch}, {std::nullopt, 0, 0}, {at})), BatchVerdict::kMixes);
}

TEST_F(BatchProofTest, FollowsAFlatGatherAtSortedPositions) {
  const Value first = b.Slice(b.ArgSort(x, 1, true), 1, 0, 1);
  const Value starts = b.Iota(first->shape, Expr::Variable(0, batch) * length);
  const Value at = b.Map(Fn::kAdd, {first, starts});
  const Value flat = b.Reshape(x, {batch * length, 8});
  EXPECT_EQ(Kind(b.Gather(flat, at->shape, {std::nullopt, Expr::Variable(2, 8)}, {at})),
            BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, AFlatGatherAtGivenPositionsCanReachOtherRows) {
  const Value starts = b.Iota({batch}, Expr::Variable(0, batch) * length);
  const Value at = b.Map(Fn::kAdd, {b.Input(DType::kI64, {batch}), starts});
  EXPECT_EQ(Kind(b.Gather(b.Reshape(x, {batch * length, 8}), {batch}, {std::nullopt, 0}, {at})),
            BatchVerdict::kMixes);
}

TEST_F(BatchProofTest, FollowsAnIndexThatOnlyAGuardKeepsInItsRow) {
  const Expr used = b.Input(DType::kF32, {batch, sizes.NewSymbol(4)})->shape[1];
  const Shape shape = {batch, used};
  const Value at = b.Iota(shape, Expr::Variable(0, batch) * length + Expr::Variable(1, used));
  EXPECT_EQ(Kind(b.Gather(b.Reshape(x, {batch * length, 8}), shape, {std::nullopt, 0}, {at})),
            BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, AWindowOverTheFlatRowsIsNotIndependent) {
  const Value flat = b.Softmax(b.Reshape(x, {batch * length, 8}));
  const Shape shape = {batch, 3};
  const Expr at = Expr::Variable(0, batch) * length + Expr::Variable(1, 3) - 1;
  EXPECT_NE(Kind(b.View(flat, shape, {at, 0}, {at, batch * length - 1 - at})),
            BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, FollowsAScatterAtComputedRows) {
  const Shape shape = {batch, length};
  const Value rows = b.Iota(shape, Expr::Variable(0, batch));
  const Value updates = b.Reshape(b.Slice(x, 2, 5, 1), shape);
  EXPECT_EQ(Kind(b.Scatter(x, updates, {std::nullopt, Expr::Variable(1, length), 0}, {rows})),
            BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, AnUpperLimitOnRowsIsHarmless) {
  sizes.Less(batch * length, 1000);
  EXPECT_EQ(Kind(x), BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, AGuardThatATensorIsNotEmptyIsHarmless) {
  sizes.Less(0, batch * FloorDiv(length, 2));
  EXPECT_EQ(Kind(x), BatchVerdict::kIndependent);
}

TEST_F(BatchProofTest, ALowerLimitOnRowsIsUnproven) {
  sizes.Less(1, batch * FloorDiv(length, 2));
  EXPECT_EQ(Kind(x), BatchVerdict::kUnproven);
}

TEST_F(BatchProofTest, AModelThatTreatsOneRowDifferentlyIsUnproven) {
  sizes.Equal(batch, 1);
  EXPECT_EQ(Kind(x), BatchVerdict::kUnproven);
}

TEST_F(BatchProofTest, OutputsNeedTheRowsFirst) {
  EXPECT_EQ(Kind(b.Transpose(x, std::vector{1, 0, 2})), BatchVerdict::kNoBatchAxis);
}

std::vector<Tensor> Row(std::vector<Tensor> tensors, int64_t row) {
  for (Tensor& tensor : tensors) {
    const size_t size = tensor.bytes.size() / tensor.dims[0];
    tensor.bytes = tensor.bytes.subspan(row * size, size);
    tensor.dims[0] = 1;
  }
  return tensors;
}

TEST(BatchProofProperty, EachRowGetsWhatItGetsAlone) {
  const std::vector<uint64_t> seeds = TestSeeds(500);
  size_t independent = 0;
  for (const uint64_t seed : seeds) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    ASSERT_OK_AND_ASSIGN(const Graph graph, RandomGraph(seed));
    if (ProveBatching(graph).kind != BatchVerdict::kIndependent) continue;
    ++independent;
    const std::vector<Tensor> inputs = RandomInputs(graph, graph.examples, seed);
    ASSERT_OK_AND_ASSIGN(const auto together, Evaluate(graph, inputs));
    for (int64_t row = 0; row < inputs[0].dims[0]; ++row) {
      ASSERT_OK_AND_ASSIGN(const auto alone, Evaluate(graph, Row(inputs, row)));
      ASSERT_EQ(Difference(Row(together, row), alone, 0), "") << graph.ToString();
    }
  }
  EXPECT_GE(independent, seeds.size() / 4);
}

}  // namespace
}  // namespace inferd
