// Loops, read-backs and host nodes, on bare graphs.

#include "engine/runtime/interpreter.h"

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/builder.h"
#include "engine/graph/evaluator.h"
#include "tests/engine/runtime/model_fixture.h"
#include "tests/support/run_graph.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using ::testing::ElementsAre;

Tensor Int(int64_t value) { return Tensor::FromInts(DType::kI64, {}, {&value, 1}); }

class InterpreterTest : public testing::Test {
 protected:
  void Finish(std::vector<Value> outputs) {
    ASSERT_OK_AND_ASSIGN(graph_, b_.Finish(std::move(outputs)));
  }

  void ExpectRight(const std::vector<Tensor>& inputs, const RunOptions& options = {}) {
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> expected, Evaluate(graph_, inputs));
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> outputs, RunGraph(graph_, inputs, options));
    ASSERT_EQ(outputs.size(), expected.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(outputs[i].dims, expected[i].dims) << "output " << i;
      EXPECT_THAT(Values(outputs[i]),
                  testing::Pointwise(testing::DoubleNear(1e-4), Values(expected[i])))
          << "output " << i;
    }
  }

  // A loop in `outer` that carries all its inputs. Returns all its results.
  using Body = absl::FunctionRef<std::vector<Value>(GraphBuilder&, std::vector<Value>, Expr)>;
  std::vector<Value> Loop(GraphBuilder& outer, const Expr& trips, const std::vector<Value>& inputs,
                          Body make_body, bool stop_when_false = false) {
    const int counter = static_cast<int>(sizes_.examples.size());
    const Expr trip = sizes_.NewSymbol(0, 0);
    GraphBuilder inner(&sizes_);
    std::vector<Value> arguments;
    for (const Value input : inputs) arguments.push_back(inner.Input(input->dtype, input->shape));
    const auto body = std::make_shared<Graph>(*inner.Finish(make_body(inner, arguments, trip)));
    const int carried = static_cast<int>(inputs.size());
    const Value loop = outer.Add(op::Loop{body, trips, counter, carried, stop_when_false}, inputs,
                                 DType::kI64, {});
    std::vector<Value> results;
    for (int i = 0; i < std::ssize(body->outputs); ++i) {
      Shape shape = body->outputs[i]->shape;
      if (i >= carried) shape.insert(shape.begin(), trips);
      results.push_back(outer.Add(op::Result{i}, {loop}, body->outputs[i]->dtype, shape));
    }
    return results;
  }

  // The number of positive elements, read back from the device.
  Expr CountPositive(GraphBuilder& b, Value x) {
    const Value positive = b.Map(Fn::kLess, {b.Scalar(DType::kF32, 0), x});
    const Value count = b.Reduce(Fn::kAdd, b.Cast(positive, DType::kI64), std::vector{0}, false);
    return b.ReadSize(count, 2, 0);
  }

  Sizes sizes_;
  GraphBuilder b_{&sizes_};
  Graph graph_;
};

TEST_F(InterpreterTest, OutputsMayBeInputsConstantsOrRepeated) {
  const Value x = b_.Input(DType::kF32, {sizes_.NewSymbol(4, 0)});
  const Value negated = b_.Map(Fn::kNeg, {x});
  Finish({negated, x, b_.Constant(RandomFloats({5})), negated});
  for (const int64_t size : {0, 1, 64, 100}) ExpectRight({RandomFloats({size})});
}

TEST_F(InterpreterTest, SpreadsItsMemoryOverSeveralBuffers) {
  std::vector<Value> outputs;
  for (int i = 0; i < 3; ++i) {
    outputs.push_back(b_.Scan(Fn::kMax, b_.Scan(Fn::kMin, b_.Input(DType::kF32, {20, 30}), 0), 1));
  }
  Finish(outputs);
  const std::vector<Tensor> inputs(3, RandomFloats({20, 30}));
  ExpectRight(inputs, {.shrink = [](DeviceInfo& device) { device.max_buffer_bytes = 4096; }});
  EXPECT_ERROR(RunGraph(graph_, inputs,
                        {.shrink = [](DeviceInfo& device) { device.max_buffer_bytes = 2048; }}),
               kResourceExhausted, "limit of 2048 for one buffer");
}

TEST_F(InterpreterTest, LoopsSwapCarriedValuesAndStackRowsOfAnySize) {
  const Expr width = sizes_.NewSymbol(3);
  const Value x = b_.Input(DType::kF32, {width});
  const Value y = b_.Input(DType::kF32, {width});
  const Expr trips = b_.ReadSize(b_.Input(DType::kI64, {}), 3, 0);
  Finish(Loop(b_, trips, {x, y}, [](GraphBuilder& b, std::vector<Value> in, const Expr& trip) {
    const Value sum = b.Map(Fn::kAdd, {in[0], in[1]});
    return std::vector{in[1], sum, sum, b.Iota({2}, trip * 10)};
  }));
  for (const int64_t size : {3, 64}) {
    for (const int64_t count : {0, 1, 2, 5}) {
      ExpectRight({RandomFloats({size}), RandomFloats({size}), Int(count)});
    }
  }
}

TEST_F(InterpreterTest, LongLoopsRunInPiecesUpToALimit) {
  const Value start = b_.Input(DType::kI64, {});
  const Expr trips = b_.ReadSize(b_.Input(DType::kI64, {}), 3, 0);
  Finish(Loop(b_, trips, {start}, [](GraphBuilder& b, std::vector<Value> in, const Expr& trip) {
    return std::vector{b.Map(Fn::kAdd, {in[0], b.Iota({}, trip)})};
  }));
  ASSERT_OK_AND_ASSIGN(const auto outputs, RunGraph(graph_, std::vector{Int(7), Int(9000)}));
  EXPECT_THAT(Values(outputs[0]), ElementsAre(7 + 9000 * 8999 / 2));
  EXPECT_ERROR(RunGraph(graph_, std::vector{Int(0), Int(kMaxLoopTrips + 1)}), kInvalidArgument,
               "past the limit");
}

TEST_F(InterpreterTest, ALoopStopsWhenItsConditionFails) {
  const Value x = b_.Input(DType::kI64, {});
  const auto is_small = [](GraphBuilder& b, Value n) {
    return b.Map(Fn::kLess, {n, b.Scalar(DType::kI64, 100)});
  };
  const auto body = [&](GraphBuilder& b, std::vector<Value> in, const Expr&) {
    const Value doubled = b.Map(Fn::kAdd, {in[1], in[1]});
    return std::vector{is_small(b, doubled), doubled};
  };
  Finish(Loop(b_, int64_t{1} << 60, {is_small(b_, x), x}, body, /*stop_when_false=*/true));
  for (const int64_t start : {3, 60, 500}) ExpectRight({Int(start)});
}

TEST_F(InterpreterTest, NestedLoopsMayGrowWithTheCounter) {
  const Value x = b_.Input(DType::kF32, {600});
  const auto outer = [&](GraphBuilder& b, std::vector<Value> in, const Expr& trip) {
    const Value head = b.Scan(Fn::kMax, b.Slice(in[0], 0, 0, 1 + 150 * trip), 0);
    const Value sum = b.Reduce(Fn::kMax, head, std::vector{0}, false);
    const auto inner = [](GraphBuilder& c, std::vector<Value> carried, const Expr&) {
      return std::vector{c.Map(Fn::kSin, {carried[0]})};
    };
    return std::vector{in[0], Loop(b, trip, {sum}, inner)[0]};
  };
  Finish(Loop(b_, 4, {x}, outer));
  ExpectRight({RandomFloats({600})});
}

TEST_F(InterpreterTest, ValuesOutliveAReadBack) {
  const Value x = b_.Input(DType::kF32, {sizes_.NewSymbol(8)});
  const Value before = b_.Scan(Fn::kMax, x, 0);
  const Expr count = CountPositive(b_, x);
  const Value head = b_.Scan(Fn::kMin, b_.Slice(before, 0, 0, count), 0);
  Finish({before, b_.Broadcast(head, {CountPositive(b_, b_.Map(Fn::kNeg, {x})), count})});
  for (const int64_t size : {1, 9, 200}) ExpectRight({RandomFloats({size})});
}

TEST_F(InterpreterTest, ABodyMayReadBack) {
  const Value x = b_.Input(DType::kF32, {40});
  Finish(Loop(b_, 3, {x}, [&](GraphBuilder& b, std::vector<Value> in, const Expr&) {
    const Value lower = b.Map(Fn::kSub, {in[0], b.Scalar(DType::kF32, 0.25)});
    const Value head = b.Slice(lower, 0, 0, CountPositive(b, lower));
    return std::vector{lower, b.Reduce(Fn::kAdd, head, std::vector{0}, false)};
  }));
  ExpectRight({RandomFloats({40})});
}

TEST_F(InterpreterTest, AReadThatBreaksAGuardStopsTheRun) {
  const Value x = b_.Input(DType::kF32, {sizes_.NewSymbol(8)});
  Finish({b_.Slice(x, 0, 0, sizes_.Pin(CountPositive(b_, x)))});
  const auto input = [](std::vector<double> values) {
    return std::vector{Tensor::FromDoubles(DType::kF32, {3}, values)};
  };
  ExpectRight(input({1, -1, 1}));
  EXPECT_ERROR(RunGraph(graph_, input({1, 1, 1})), kFailedPrecondition, "guard");
}

TEST_F(InterpreterTest, HostNodesRunBetweenKernelsAndArePaddedWithZeros) {
  const auto every_other = [](std::span<const Tensor> in) -> absl::StatusOr<std::vector<Tensor>> {
    if (in[0].DoubleAt(0) == 0) return absl::InvalidArgumentError("starts with zero");
    const std::vector<double> kept = {in[0].DoubleAt(0), in[0].DoubleAt(2)};
    return std::vector{Int(0), Tensor::FromDoubles(DType::kF32, {2}, kept)};
  };
  const Value x = b_.Input(DType::kF32, {4});
  const Value host =
      b_.Add(op::Host{"pick", every_other}, {b_.Map(Fn::kNeg, {x})}, DType::kI64, {});
  Finish({b_.Map(Fn::kAdd, {x, b_.Add(op::Result{1}, {host}, DType::kF32, {4})})});
  const auto run = [&](std::vector<double> values) {
    return RunGraph(graph_, std::vector{Tensor::FromDoubles(DType::kF32, {4}, values)});
  };
  ASSERT_OK_AND_ASSIGN(const auto outputs, run({1, 2, 3, 4}));
  EXPECT_THAT(Values(outputs[0]), ElementsAre(0, -1, 3, 4));
  EXPECT_ERROR(run({0, 2, 3, 4}), kInvalidArgument, "starts with zero");
}

TEST_F(InterpreterTest, WeightsLargerThanTheStagingArriveWhole) {
  std::vector<int64_t> table(1'200'001);
  for (size_t i = 0; i < table.size(); ++i) table[i] = static_cast<int64_t>(3 * i);
  const Value constant = b_.Constant(Tensor::FromInts(DType::kI64, {std::ssize(table)}, table));
  Finish({b_.Gather(constant, {4}, {std::nullopt}, {b_.Input(DType::kI64, {4})})});
  const std::vector<int64_t> indices = {0, (1 << 20) - 1, 1 << 20, -1};
  ExpectRight({Tensor::FromInts(DType::kI64, {4}, indices)});
}

}  // namespace
}  // namespace inferd
