#include "engine/graph/builder.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/graph/views.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

class BuilderTest : public testing::Test {
 protected:
  Value Ints(Dims dims, std::vector<int64_t> values) {
    return b.Constant(Tensor::FromInts(DType::kI64, std::move(dims), values));
  }
  Value Weights(const Dims& dims) {
    std::vector<double> values(ElementCount(dims));
    std::iota(values.begin(), values.end(), 2);
    return b.Constant(Tensor::FromDoubles(DType::kF32, dims, values));
  }
  Value Pad(Value x, Value fill) {
    const Expr size = x->shape[0];
    const Expr i = Expr::Variable(0, size + 2) - 1;
    return b.View(x, {size + 2}, {i}, {i, size - 1 - i}, fill);
  }

  Sizes sizes;
  GraphBuilder b{&sizes};
  const Expr batch = sizes.NewSymbol(3);
  const Expr length = sizes.NewSymbol(5);
};

TEST_F(BuilderTest, GuardsOnlyWhatItCannotProve) {
  EXPECT_FALSE(sizes.Equal(batch, -1));
  EXPECT_TRUE(sizes.Less(0, batch * length));
  EXPECT_TRUE(sizes.guards.empty());
  EXPECT_FALSE(sizes.Equal(batch, length));
  EXPECT_FALSE(sizes.Equal(length, batch));
  EXPECT_EQ(sizes.guards.size(), 1);
  sizes.guards.clear();
  EXPECT_FALSE(sizes.Equal(batch, length));
  EXPECT_EQ(sizes.guards.size(), 1);
}

TEST_F(BuilderTest, EqualNodesAreMadeOnce) {
  const Value x = b.Input(DType::kF32, {batch, 4});
  EXPECT_NE(x, b.Input(DType::kF32, {batch, 4}));
  EXPECT_EQ(b.Map(Fn::kAdd, {x, Weights({4})}), b.Map(Fn::kAdd, {x, Weights({4})}));
}

TEST_F(BuilderTest, HeadsSplitAndMergeBackToNothing) {
  const Value x = b.Input(DType::kF32, {batch, length, 768});
  const std::vector swap = {0, 2, 1, 3};
  const Value heads = b.Transpose(b.Reshape(x, {batch, length, 12, 64}), swap);
  const Value folded = b.Reshape(heads, {batch * 12, length, 64});
  EXPECT_EQ(folded->inputs[0], x);
  EXPECT_EQ(b.Reshape(b.Transpose(b.Reshape(folded, heads->shape), swap), x->shape), x);
  EXPECT_TRUE(IsReshape(b.Reshape(x, {length * 3, batch * 256})));
  EXPECT_FALSE(IsReshape(heads));
  EXPECT_TRUE(sizes.guards.empty());
}

TEST_F(BuilderTest, PaddingComposesOnlyWithTheSameFill) {
  const Value x = b.Input(DType::kF32, {length});
  const Value padded = Pad(x, nullptr);
  EXPECT_EQ(b.Slice(padded, 0, 1, length), x);
  EXPECT_EQ(Pad(padded, nullptr)->inputs[0], x);
  EXPECT_EQ(Pad(padded, b.Scalar(DType::kF32, 1))->inputs[0], padded);
  EXPECT_NE(AsUniform(b.Slice(padded, 0, 0, 1)), nullptr);
}

TEST_F(BuilderTest, AMaskGatheredByPositionIsAView) {
  const Value mask = b.Input(DType::kBool, {batch, length});
  const Value rows = b.Iota({batch, 1}, Expr::Variable(0, batch));
  const Value offsets = b.Map(Fn::kAdd, {b.Map(Fn::kMul, {rows, b.Iota({}, length)}),
                                         b.Iota({length}, Expr::Variable(0, length))});
  EXPECT_EQ(b.Gather(b.Reshape(mask, {batch * length}), mask->shape, {std::nullopt}, {offsets}),
            mask);
  EXPECT_TRUE(sizes.guards.empty());
}

TEST_F(BuilderTest, OffsetsTooLargeForAnIotaStillMakeAView) {
  const Expr area = length * sizes.NewSymbol(7);
  const Value mask = b.Input(DType::kBool, {batch, area});
  const Value rows = b.Iota({batch, 1}, Expr::Variable(0, batch));
  const Value offsets = b.Map(Fn::kAdd, {b.Map(Fn::kMul, {rows, b.Iota({}, area)}),
                                         b.Iota({area}, Expr::Variable(0, area))});
  EXPECT_FALSE(offsets->Is<op::Iota>());
  EXPECT_EQ(b.Gather(b.Reshape(mask, {batch * area}), mask->shape, {std::nullopt}, {offsets}),
            mask);
}

TEST_F(BuilderTest, ASliceOfOnePartSkipsTheConcat) {
  const Value x = b.Input(DType::kF32, {length});
  const Value all = b.Concat({Weights({2}), x, Weights({3})}, 0);
  EXPECT_EQ(b.Slice(all, 0, 2, length), x);
  EXPECT_EQ(b.Slice(all, 0, 1, length)->inputs[0], all);
}

TEST_F(BuilderTest, AGatherOfPositionsIsGuardedByTheTable) {
  const Value positions = b.Iota({length}, Expr::Variable(0, length));
  EXPECT_TRUE(b.Gather(Weights({8}), {length}, {std::nullopt}, {positions})->Is<op::View>());
  ASSERT_EQ(sizes.guards.size(), 1);
  EXPECT_EQ(sizes.guards[0].value, 8 - length);
  b.Gather(Weights({4}), {length}, {std::nullopt}, {positions});
  EXPECT_ERROR(b.status(), kInvalidArgument, "out of range for a size of 4");
}

TEST_F(BuilderTest, LargeNumbersStayOutOfIndexArithmetic) {
  const Value positions = b.Iota({100}, Expr::Variable(0, 100));
  EXPECT_TRUE(b.Map(Fn::kMul, {positions, Ints({}, {1000})})->Is<op::Iota>());
  const Value large = b.Map(Fn::kMul, {positions, Ints({}, {int64_t{1} << 30})});
  EXPECT_FALSE(large->Is<op::Iota>());
  EXPECT_EQ(b.Known(large).value().IntAt(99), int64_t{99} << 30);
}

TEST_F(BuilderTest, OnlyExactIdentitiesApply) {
  const Value x = b.Input(DType::kF32, {batch});
  EXPECT_EQ(b.Map(Fn::kMul, {b.Scalar(DType::kF32, 1), x}), x);
  EXPECT_EQ(b.Cast(x, DType::kF32), x);
  EXPECT_EQ(b.Map(Fn::kSelect, {b.Scalar(DType::kBool, 0), Weights({1}), x}), x);
  EXPECT_NE(b.Map(Fn::kAdd, {x, b.Scalar(DType::kF32, 0)}), x);  // -0 + 0 is 0.
  EXPECT_NE(b.Map(Fn::kCopy, {x}), x);
}

TEST_F(BuilderTest, BroadcastOperandsAreComputedSmall) {
  const Value x = b.Input(DType::kF32, {4});
  const Value y = b.Map(Fn::kExp, {b.Broadcast(x, {batch, length, 4})});
  ASSERT_TRUE(y->Is<op::View>());
  EXPECT_EQ(y->inputs[0]->size(), 4);
}

TEST_F(BuilderTest, OnlySmallConstantsFold) {
  EXPECT_TRUE(b.Map(Fn::kSqrt, {Weights({64})})->Is<op::Constant>());
  const Value large = b.Map(Fn::kSqrt, {Weights({100, 100})});
  EXPECT_TRUE(large->Is(Fn::kSqrt) && large->is_constant);
  EXPECT_FALSE(b.Broadcast(large, {batch, 100, 100})->is_constant);
}

TEST_F(BuilderTest, ALargeConstantIsNotMistakenForAFreedOne) {
  std::vector<std::byte> memory(1 << 20);
  const auto fingerprint = [&] {
    GraphBuilder other(&sizes);
    return other.Constant({DType::kU8, {1 << 20}, memory, std::make_shared<int>()})->fingerprint;
  };
  EXPECT_NE(fingerprint(), fingerprint());
}

TEST_F(BuilderTest, EmptyTensorsNeedNoWork) {
  const Value x = b.Input(DType::kF32, {batch, 0});
  const Value largest = b.Reduce(Fn::kMul, b.Map(Fn::kExp, {x}), std::vector{1}, false);
  ASSERT_NE(AsUniform(largest), nullptr);
  EXPECT_EQ(AsUniform(largest)->DoubleAt(0), 1);
  const Value y = b.Input(DType::kF32, {batch, 2});
  EXPECT_EQ(b.Concat({x, y, x}, 1), y);
  EXPECT_TRUE(b.Slice(Weights({4}), 0, 0, 0)->Is<op::Constant>());
}

TEST_F(BuilderTest, ShapeArithmeticStaysSymbolic) {
  const Value shape = b.SizeVector(std::vector<Expr>{batch, -1, length, 6, batch * 4});
  const Value one = Ints({}, {1});
  Value x = b.Map(Fn::kSelect, {b.Map(Fn::kEqual, {shape, Ints({}, {-1})}), one, shape});
  x = b.Gather(x, {4}, {std::nullopt}, {Ints({4}, {-1, 1, 2, 3})});
  x = b.Map(Fn::kDiv, {b.Cast(x, DType::kI32), b.Scalar(DType::kI32, 2)});
  EXPECT_EQ(b.Elements(x), (std::vector<Expr>{2 * batch, 0, FloorDiv(length, 2), 3}));
  EXPECT_TRUE(sizes.guards.empty());
  EXPECT_EQ(b.Elements(b.Input(DType::kI64, {2})), std::nullopt);
}

TEST_F(BuilderTest, LongChainsNeedNoStack) {
  Value x = b.SizeVector(std::vector{batch, length});
  const Value step = Ints({2}, {1, 2});
  for (int i = 0; i < 50000; ++i) x = b.Map(Fn::kAdd, {x, step});
  EXPECT_EQ(b.Elements(x), (std::vector{batch + 50000, length + 100000}));
}

TEST_F(BuilderTest, IndicesStaySmallUnderEndlessShuffles) {
  Value x = b.Input(DType::kF32, {6, 35});
  for (int i = 0; i < 200; ++i) {
    x = b.Transpose(b.Reshape(x, i % 2 == 0 ? Shape{10, 21} : Shape{14, 15}), std::vector{1, 0});
  }
  EXPECT_LT(SourceOffset(x).complexity(), 1000);
}

TEST_F(BuilderTest, TheFirstErrorSticks) {
  const Value x = b.Input(DType::kF32, {batch, 4});
  b.Softmax(b.Map(Fn::kAdd, {x, Weights({5})}));
  b.Transpose(x, std::vector{0, 0});
  EXPECT_ERROR(b.TakeError(), kInvalidArgument, "cannot broadcast [3, 4] with [5]");
  b.Broadcast(x, {int64_t{1} << 62, batch, 4});
  EXPECT_ERROR(b.TakeError(), kInvalidArgument, "too large");
  b.Map(Fn::kAdd, {x, Ints({}, {1})});
  EXPECT_ERROR(b.TakeError(), kInvalidArgument, "differ in type");
  b.Gather(Weights({4}), {}, {std::nullopt}, {Ints({}, {4})});
  EXPECT_ERROR(b.TakeError(), kInvalidArgument, "index 4 is out of range");
  ASSERT_OK_AND_ASSIGN(const Graph graph, b.Finish({x}));
  EXPECT_EQ(graph.nodes.size(), 1);
}

}  // namespace
}  // namespace inferd
