#include "engine/graph/evaluator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/graph/builder.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::IsNan;

std::vector<double> Values(const Tensor& tensor) {
  std::vector<double> values;
  for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(tensor.DoubleAt(i));
  return values;
}

Tensor Make(Dims dims, std::vector<double> values, DType dtype = DType::kF32) {
  return Tensor::FromDoubles(dtype, std::move(dims), values);
}

class EvaluatorTest : public testing::Test {
 protected:
  // Small constants fold through the evaluator.
  Value Of(std::vector<double> values, DType dtype = DType::kF32) {
    return b.Constant(Make({std::ssize(values)}, values, dtype));
  }
  std::vector<double> Folded(Value x) { return Values(b.Known(x).value()); }

  Sizes sizes;
  GraphBuilder b{&sizes};
};

TEST_F(EvaluatorTest, CastsRoundAndSaturate) {
  EXPECT_THAT(Folded(b.Cast(Of({-1.9, 300, NAN, -1e9}), DType::kI8)),
              ElementsAre(-1, 127, 0, -128));
  EXPECT_THAT(Folded(b.Cast(Of({2049, 2051, 65520}), DType::kF16)),
              ElementsAre(2048, 2052, INFINITY));
  EXPECT_THAT(Folded(b.Cast(Of({257, 259, NAN}), DType::kBF16)), ElementsAre(256, 260, IsNan()));
  EXPECT_THAT(Folded(b.Cast(Of({300, -1}, DType::kI32), DType::kU8)), ElementsAre(44, 255));
  EXPECT_THAT(Folded(b.Bitcast(Of({1}), DType::kU32)), ElementsAre(0x3f800000));
}

TEST_F(EvaluatorTest, IntegerFunctionsAreTotal) {
  const Value x = Of({-7, 7, -128, 2}, DType::kI8);
  const Value y = Of({2, 0, -1, 8}, DType::kI8);
  EXPECT_THAT(Folded(b.Map(Fn::kDiv, {x, y})), ElementsAre(-3, 0, -128, 0));
  EXPECT_THAT(Folded(b.Map(Fn::kRem, {x, y})), ElementsAre(-1, 0, 0, 2));
  EXPECT_THAT(Folded(b.Map(Fn::kPow, {x, y})), ElementsAre(49, 1, 0, 0));
  EXPECT_THAT(Folded(b.Map(Fn::kShiftRight, {x, y})), ElementsAre(-2, 7, -1, 0));
  EXPECT_THAT(Folded(b.Map(Fn::kLess, {Of({1}, DType::kU64), Of({1e19}, DType::kU64)})),
              ElementsAre(1));
}

TEST_F(EvaluatorTest, FoldsAlongAxes) {
  const Value x = b.Constant(Make({2, 3}, {1, 5, 2, 4, 4, NAN}));
  EXPECT_THAT(Folded(b.Reduce(Fn::kMax, x, std::vector{0}, false)), ElementsAre(4, 5, IsNan()));
  EXPECT_THAT(Folded(b.Scan(Fn::kAdd, x, 0)), ElementsAre(1, 5, 2, 5, 9, IsNan()));
  EXPECT_THAT(Folded(b.ArgSort(x, 1, true)), ElementsAre(1, 2, 0, 2, 0, 1));
  EXPECT_THAT(Folded(b.Softmax(Of({0, std::log(3.0)}))),
              ElementsAre(DoubleNear(0.25, 1e-7), DoubleNear(0.75, 1e-7)));
}

TEST_F(EvaluatorTest, ScatterCombines) {
  const Value at = Of({-1, 0, 2}, DType::kI64);
  EXPECT_THAT(Folded(b.Scatter(Of({1, 2, 3}), Of({10, 20, 30}), {std::nullopt}, {at}, Fn::kAdd)),
              ElementsAre(21, 2, 43));
}

TEST_F(EvaluatorTest, ConvolvesAtAnyLength) {
  const Expr length = sizes.NewSymbol(7);
  const Value x = b.Input(DType::kF32, {length});
  const Expr at = Expr::Variable(0, length) + Expr::Variable(1, 3) - 1;
  const Value windows = b.View(x, {length, 3}, {at}, {at, length - 1 - at});
  ASSERT_OK_AND_ASSIGN(const Graph graph,
                       b.Finish({b.MatMul(windows, Of({1, 10, 100}), {.n = 0})}));
  ASSERT_OK_AND_ASSIGN(const auto outputs, Evaluate(graph, std::vector{Make({3}, {1, 2, 3})}));
  EXPECT_THAT(Values(outputs[0]), ElementsAre(210, 321, 32));
}

TEST_F(EvaluatorTest, ChecksGuardsAndIndices) {
  const Expr length = sizes.NewSymbol(2);
  sizes.Less(length, 3);
  const Value at = b.Input(DType::kI32, {length});
  ASSERT_OK_AND_ASSIGN(const Graph graph,
                       b.Finish({b.Gather(Of({5, 6}), {length}, {std::nullopt}, {at})}));
  EXPECT_ERROR(Evaluate(graph, std::vector{Make({3}, {0, 0, 0}, DType::kI32)}), kFailedPrecondition,
               "guard");
  EXPECT_ERROR(Evaluate(graph, std::vector{Make({1}, {-3}, DType::kI32)}), kInvalidArgument,
               "index -3");
}

TEST_F(EvaluatorTest, LoopsAsOftenAsTheDataSays) {
  const Expr trips = b.ReadSize(b.Input(DType::kI64, {}), 2, 0);
  const Expr counter = sizes.NewSymbol(0, 0);
  GraphBuilder inner(&sizes);
  const Value sum = inner.Map(Fn::kAdd, {inner.Input(DType::kI64, {}), inner.Iota({}, counter)});
  ASSERT_OK_AND_ASSIGN(Graph body, inner.Finish({sum, sum}));
  const Value loop = b.Add(op::Loop{std::make_shared<Graph>(std::move(body)), trips, 1, 1},
                           {b.Scalar(DType::kI64, 10)}, DType::kI64, {});
  ASSERT_OK_AND_ASSIGN(const Graph graph,
                       b.Finish({b.Add(op::Result{0}, {loop}, DType::kI64, {}),
                                 b.Add(op::Result{1}, {loop}, DType::kI64, {trips})}));
  ASSERT_OK_AND_ASSIGN(const auto outputs,
                       Evaluate(graph, std::vector{Make({}, {4}, DType::kI64)}));
  EXPECT_THAT(Values(outputs[0]), ElementsAre(16));
  EXPECT_THAT(Values(outputs[1]), ElementsAre(10, 11, 13, 16));
}

}  // namespace
}  // namespace inferd
