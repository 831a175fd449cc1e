// How sizes become symbols and guards, and so how many variants a model needs.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/evaluator.h"
#include "engine/onnx/onnx_model.h"
#include "tests/support/evaluated_model.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using testing::ElementsAre;

absl::StatusOr<Graph> Guess(std::string_view graph) {
  ABSL_ASSIGN_OR_RETURN(const auto model, OnnxModel::Parse(ModelBytes(graph)));
  return model->LowerWithGuessedSizes();
}

absl::StatusOr<EvaluatedModel> Load(std::string_view graph) {
  ABSL_ASSIGN_OR_RETURN(auto model, OnnxModel::Parse(ModelBytes(graph)));
  return EvaluatedModel::Create(std::move(model));
}

Tensor Ones(const Dims& dims, DType dtype = DType::kF32) {
  return Tensor::FromDoubles(dtype, dims, std::vector<double>(ElementCount(dims), 1));
}

template <typename Op>
int64_t Count(const Graph& graph) {
  return std::ranges::count_if(graph.nodes,
                               [](const auto& node) { return node->template Is<Op>(); });
}

TEST(Sizes, ThoseThatMustBeEqualShareASymbolWhateverTheirNames) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Guess(R"(
    g(float[a,b,c] x, float[d,e,1] mask, float[f,b] other, float[6] bias) => (float[a,b,c] y, float[f,b] z) {
      masked = Mul(x, mask)
      y = Add(masked, bias)
      z = Neg(other)
    })"));
  const Shape& x = graph.inputs[0]->shape;
  EXPECT_EQ(graph.inputs[1]->shape, (Shape{x[0], x[1], 1}));
  EXPECT_EQ(x[2], 6);
  EXPECT_EQ(graph.inputs[2]->shape[0], x[0]) << "first axes are taken to be the batch";
  EXPECT_NE(graph.inputs[2]->shape[1], x[1]);
  EXPECT_TRUE(graph.guards.empty());
}

TEST(Sizes, OneVariantOfAnEncoderTakesEveryBatchAndLength) {
  ASSERT_OK_AND_ASSIGN(EvaluatedModel model, Load(R"(
    g(float[b,s,4] x, int64[b,s] mask, float[1,512,4] table) => (float[b,s,4] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[2] heads = {2, -1}, int64[3] rest = {0, 0, -1},
         int64[2] middle = {1, 2}, int64[2] keep = {-1, -1}, int64 minus = {-1}> {
      outer = Shape<end=2>(x)
      length = Shape<start=1, end=2>(x)
      places = Slice(table, zero, length, one)
      sum = Add(x, places)
      split = Concat<axis=0>(outer, heads)
      parts = Reshape(sum, split)
      q = Transpose<perm=[0,2,1,3]>(parts)
      k = Transpose<perm=[0,2,3,1]>(parts)
      scores = MatMul(q, k)
      wanted = Concat<axis=0>(keep, length, length)
      unknown = Equal(wanted, minus)
      square = Where(unknown, one, wanted)
      raised = Unsqueeze(mask, middle)
      expanded = Expand(raised, square)
      bias = Cast<to=1>(expanded)
      biased = Add(scores, bias)
      weights = Softmax(biased)
      mixed = MatMul(weights, q)
      back = Transpose<perm=[0,2,1,3]>(mixed)
      y = Reshape(back, rest)
    })"));
  const auto run = [&](int64_t batch, int64_t length) {
    return model.Run(
        {{Ones({batch, length, 4}), Ones({batch, length}, DType::kI64), Ones({1, 512, 4})}});
  };
  for (const int64_t batch : {1, 2, 5}) {
    for (const int64_t length : {1, 2, 4, 9}) EXPECT_OK(run(batch, length));
  }
  EXPECT_EQ(model.variants().size(), 1);
  EXPECT_ERROR(run(1, 513), kInvalidArgument, R"(Add "sum")");
}

TEST(Sizes, OneVariantOfAPyramidTakesEveryImage) {
  ASSERT_OK_AND_ASSIGN(EvaluatedModel model, Load(R"(
    g(float[n,2,h,w] x, float[2,2,3,3] k) => (float[n,2,h,w] y, float[n,2,?,?] z)
        <float half = {0.5}> {
      down = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, k)
      low = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(down)
      full = Shape(x)
      up = Resize(low, , , full)
      y = Add(x, up)
      plane = Shape<start=2>(x)
      real = Cast<to=1>(plane)
      scaled = Mul(real, half)
      floored = Floor(scaled)
      whole = Cast<to=7>(floored)
      z = Resize<mode="linear", axes=[2,3]>(x, , , whole)
    })"));
  for (int64_t side = 2; side < 20; ++side) {
    ASSERT_OK_AND_ASSIGN(
        const auto outputs,
        model.Run({{Ones({side % 2 + 1, 2, side, 21 - side}), Ones({2, 2, 3, 3})}}));
    EXPECT_THAT(outputs[1].dims, ElementsAre(side % 2 + 1, 2, side / 2, (21 - side) / 2));
  }
  EXPECT_EQ(model.variants().size(), 1);
  EXPECT_EQ(Count<op::ReadSize>(model.variants()[0]), 0);
}

TEST(Sizes, RecurrencesAndSteadyLoopsTakeEveryLength) {
  ASSERT_OK_AND_ASSIGN(EvaluatedModel model, Load(R"(
    g(float[s,n,2] x, float[1,8,2] w) => (float[s,1,n,2] y, float[s,n,2] z) <int64[1] first = {0}> {
      y = LSTM<hidden_size=2>(x, w, w)
      length = Shape<end=1>(x)
      z = Loop(length) <body = b(int64 i, bool on) => (bool on, float[n,2] row) { row = Gather(x, i) }>
    })"));
  for (const int64_t length : {1, 2, 7})
    EXPECT_OK(model.Run({{Ones({length, 3, 2}), Ones({1, 8, 2})}}));
  EXPECT_EQ(model.variants().size(), 1);
  EXPECT_EQ(Count<op::Loop>(model.variants()[0]), 2);
}

TEST(Sizes, AGuessIsRepairedFromTheGuardThatItBroke) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Guess(R"(
    g(float[n,c,t] x, float[4,80,3] k, float[4,1500] places) => (float[n,4,1500] y) {
      strided = Conv<strides=[2], pads=[1,1]>(x, k)
      y = Add(strided, places)
    })"));
  EXPECT_EQ(graph.inputs[0]->shape[1], 80);
  EXPECT_EQ(graph.inputs[0]->shape[2].Evaluate(graph.examples), 3000);
}

TEST(Sizes, AModelThatRefusesEveryGuessIsNotBroken) {
  constexpr std::string_view kModel =
      "g(float[n] x) => (float[?] y) <int64[1] k = {300}> { y, i = TopK(x, k) }";
  EXPECT_ERROR(Guess(kModel), kFailedPrecondition, "cannot take 300");
  ASSERT_OK_AND_ASSIGN(EvaluatedModel model, Load(kModel));
  EXPECT_OK(model.Run({{Ones({301})}}));
}

TEST(Sizes, NorIsOneWhoseSliceLiesBeyondEveryGuess) {
  constexpr std::string_view kModel = R"(
    g(float[1,1,n] x) => (float[1,1,?] y)
    <int64[1] from = {20000}, int64[1] to = {20200}, int64[1] axis = {2}> {
      part = Slice(x, from, to, axis)
      w = Constant<value = float[1,1,3] {1, 2, 3}>()
      y = Conv(part, w)
    })";
  EXPECT_ERROR(Guess(kModel), kFailedPrecondition, "a window of 3");
  ASSERT_OK_AND_ASSIGN(EvaluatedModel model, Load(kModel));
  EXPECT_OK(model.Run({{Ones({1, 1, 20100})}}));
}

TEST(Sizes, AnEmptyAxisIsAConstant) {
  ASSERT_OK_AND_ASSIGN(
      const auto model,
      OnnxModel::Parse(ModelBytes(
          "g(float[n,p] past, float[n,s] x) => (float[n,?] y) { y = Concat<axis=1>(past, x) }")));
  ASSERT_OK_AND_ASSIGN(const Graph graph, model->Lower({.input_dims = {{2, 0}, {2, 3}}}));
  EXPECT_EQ(graph.inputs[0]->shape[1], 0);
  EXPECT_EQ(graph.outputs[0], graph.inputs[1]);
}

TEST(Sizes, AFailureAfterAGuessedReadEndsTheGraphThere) {
  ASSERT_OK_AND_ASSIGN(const auto model,
                       OnnxModel::Parse(ModelBytes(
                           "g(float[6] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")));
  Example example = {.input_dims = {{6}, {2}}};
  ASSERT_OK_AND_ASSIGN(const Graph partial, model->Lower(example));
  EXPECT_EQ(Count<op::ReadSize>(partial), 2);
  const std::vector<Tensor> inputs = {Ones({6}), Tensor::FromInts(DType::kI64, {2}, {{2, 3}})};
  EXPECT_ERROR(Evaluate(partial, inputs), kFailedPrecondition, "guard");

  example.read_sizes = {2, 3};
  ASSERT_OK_AND_ASSIGN(const Graph whole, model->Lower(example));
  EXPECT_OK(Evaluate(whole, inputs));
  example.read_sizes = {2, 4};
  EXPECT_ERROR(model->Lower(example), kInvalidArgument, "cannot reshape FP32[6] to [2, 4]");
}

TEST(Sizes, ThoseComputedFromTheSameDataKeepTheirRelations) {
  ASSERT_OK_AND_ASSIGN(EvaluatedModel model, Load(R"(
    g(float[9] x, int64[1] from, int64[1] to) => (float[9] y) <int64[1] size = {9}> {
      width = Sub(to, from)
      rest = Sub(size, to)
      before = ConstantOfShape(from)
      inside = ConstantOfShape<value = float[1] {1}>(width)
      after = ConstantOfShape(rest)
      mask = Concat<axis=0>(before, inside, after)
      y = Mul(x, mask)
    })"));
  for (const auto& [from, to] : {std::pair<int64_t, int64_t>{2, 5}, {0, 9}, {4, 4}}) {
    ASSERT_OK_AND_ASSIGN(const auto y,
                         model.Run({{Ones({9}), Tensor::FromInts(DType::kI64, {1}, {&from, 1}),
                                     Tensor::FromInts(DType::kI64, {1}, {&to, 1})}}));
    for (int64_t i = 0; i < 9; ++i) EXPECT_EQ(y[0].DoubleAt(i), from <= i && i < to);
  }
  EXPECT_EQ(model.variants().size(), 1);
  EXPECT_EQ(Count<op::ReadSize>(model.variants()[0]), 2);
}

TEST(Sizes, ThoseThatAReshapeUsesForEachOtherShareASymbol) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Guess(R"(
    g(float[n,s] x, float[n,s] mask) => (float[n,s] y) <int64[1] rest = {-1}> {
      length = Shape<start=1>(mask)
      shape = Concat<axis=0>(rest, length)
      y = Reshape(x, shape)
    })"));
  EXPECT_EQ(graph.outputs[0], graph.inputs[0]);
}

TEST(Sizes, AGuessStaysWithinATableOfPositions) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Guess(R"(
    g(float[n,s] x, float[77] table) => (float[n,s] y) <int64 zero = {0}, int64 one = {1}> {
      shape = Shape(x)
      length = Gather(shape, one)
      places = Range(zero, length, one)
      rows = Gather(table, places)
      y = Add(x, rows)
    })"));
  EXPECT_EQ(graph.inputs[0]->shape[1].Evaluate(graph.examples), 77);
  EXPECT_EQ(Count<op::Gather>(graph), 0);
}

TEST(Sizes, ALoopThatAppendsMovesEachPartFewTimes) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, Guess(R"(
    g(float[1] x) => (float[?] y) <int64 n = {255}> {
      y = Loop(n, , x) <body = b(int64 i, bool on, float[?] a) => (bool on, float[?] b) {
        b = Concat<axis=0>(a, x)
      }>
    })"));
  int64_t moved = 0;
  for (const auto& node : graph.nodes) moved += node->size().constant();
  EXPECT_LT(moved, 256 * 8);
}

TEST(Sizes, LoopsHaveLimits) {
  const auto loop = [](std::string_view step) {
    return absl::StrCat(
        "g(float[1] x, int64 n) => (float[?] y) { y = Loop(n, , x) <body = "
        "b(int64 i, bool on, float[?] a) => (bool on, float[?] b) { b = ",
        step, " }> }");
  };
  const auto run = [](EvaluatedModel& model, int64_t trips) {
    return model.Run({{Ones({1}), Tensor::FromInts(DType::kI64, {}, {&trips, 1})}});
  };
  ASSERT_OK_AND_ASSIGN(EvaluatedModel steady, Load(loop("Add(a, x)")));
  EXPECT_OK(run(steady, 2000));
  EXPECT_ERROR(run(steady, int64_t{1} << 40), kInvalidArgument, "more than 100000 trips");
  ASSERT_OK_AND_ASSIGN(EvaluatedModel growing, Load(loop("Concat<axis=0>(a, x)")));
  EXPECT_ERROR(run(growing, 2000), kInvalidArgument, "more than 1024");
}

}  // namespace
}  // namespace inferd
