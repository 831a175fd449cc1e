#ifndef INFERD_ENGINE_GRAPH_BUILDER_H_
#define INFERD_ENGINE_GRAPH_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace inferd {

// The symbols of a graph under construction. Each question is answered by proof if it can be;
// otherwise on the examples, and the answer is recorded as a guard.
class Sizes {
 public:
  Expr NewSymbol(int64_t example, std::optional<int64_t> min = 1);

  int64_t Example(const Expr& e) const;  // Records nothing: for messages and heuristics.
  bool Equal(const Expr& a, const Expr& b);
  bool Less(const Expr& a, const Expr& b);
  int64_t Pin(const Expr& e);  // The example's value, with a guard that it stays so.

  std::vector<int64_t> examples;
  std::vector<Guard> guards;
  std::string origin;  // Stamped on new guards and nodes.

 private:
  void Record(Guard::Kind kind, const Expr& value);

  // Where in `guards` each was put. Only a hint, since callers may edit the list.
  absl::flat_hash_map<std::pair<Guard::Kind, Expr>, size_t> positions_;
};

// The example of `shape` as "[2, 3]", for messages.
std::string ExampleShape(const Sizes& sizes, const Shape& shape);

// Makes nodes, checked and simplified: equal nodes are made once, a view of a view is one view, a
// gather with computed indices is a view, and small constants fold.
//
// Errors are sticky. A call with bad operands records the first error and returns a valid but
// meaningless value, so that a composition needs one check of status() at its end.
class GraphBuilder {
 public:
  // `sizes` must outlive the builder. The builders of loop bodies share their parent's.
  explicit GraphBuilder(Sizes* sizes);
  ~GraphBuilder();

  Sizes& sizes();
  const absl::Status& status() const;
  Value Fail(absl::Status error);

  // Returns status() and clears it. Values made since the error remain meaningless.
  absl::Status TakeError();

  // Drops dead nodes, but no Input or ReadSize. The builder and its values are spent.
  absl::StatusOr<Graph> Finish(std::vector<Value> outputs);

  // Any primitive, exactly as graph.h defines it. All the methods below come down to this.
  Value Add(Op op, std::vector<Value> inputs, DType dtype, Shape shape);

  Value Input(DType dtype, Shape shape);
  Value Constant(Tensor tensor);
  Value Scalar(DType dtype, double value);
  Value Iota(Shape shape, Expr value);
  Value SizeVector(std::span<const Expr> values);  // int64, of rank 1.

  // Broadcasts the operands as numpy does.
  Value Map(Fn fn, std::vector<Value> operands);
  Value Cast(Value x, DType dtype);
  Value Bitcast(Value x, DType dtype);

  // `index` and `conditions` are over Coords(shape). A null `fill` is zero.
  Value View(Value x, Shape shape, std::vector<Expr> index, std::vector<Expr> conditions = {},
             Value fill = nullptr);
  Value Reshape(Value x, Shape shape);
  Value Transpose(Value x, std::span<const int> permutation);  // Output axis i is x's [i].
  Value Broadcast(Value x, Shape shape);
  Value Slice(Value x, int axis, Expr start, Expr count, int64_t step = 1);
  Value Concat(std::vector<Value> parts, int axis);  // Any number of parts.

  // `indices` are broadcast to `shape`, or to the shape of `updates`.
  Value Gather(Value x, Shape shape, std::vector<std::optional<Expr>> index,
               std::vector<Value> indices);
  Value Scatter(Value x, Value updates, std::vector<std::optional<Expr>> index,
                std::vector<Value> indices, std::optional<Fn> combine = std::nullopt);

  Value Reduce(Fn fn, Value x, std::span<const int> axes, bool keep_dims);
  Value Scan(Fn fn, Value x, int axis);
  Value ArgSort(Value x, int axis, bool descending);
  Value MatMul(Value a, Value b, op::MatMul axes);

  // exp(x - max) / sum over the last axis, in the form that fusion knows as part of attention.
  Value Softmax(Value x);

  // The symbol that takes the value of the int64 scalar `x` at run time.
  Expr ReadSize(Value x, int64_t example, std::optional<int64_t> min);

  // The elements of a small integer or bool tensor that depends on symbols alone, if they can be
  // written as expressions. This is how shape arithmetic stays symbolic.
  std::optional<std::vector<Expr>> Elements(Value x);

  // The value of a constant, or of a small view of one, or of a small Iota without symbols.
  std::optional<Tensor> Known(Value x);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_BUILDER_H_
