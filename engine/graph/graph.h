// A model as a graph of a dozen primitives. Nothing is implicit: no broadcasting, no promotion.
// Convolution and pooling are not primitives but a product or a reduction over a view.

#ifndef INFERD_ENGINE_GRAPH_GRAPH_H_
#define INFERD_ENGINE_GRAPH_GRAPH_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/graph/dtype.h"
#include "engine/graph/expr.h"
#include "engine/graph/fn.h"
#include "engine/graph/tensor.h"

namespace inferd {

struct Graph;
struct Node;
using Value = const Node*;

// In the expressions of a primitive, variable i is the output's coordinate on axis i.
namespace op {

// The graph's input number `index`.
struct Input {
  int index = 0;
};

struct Constant {
  Tensor tensor;
};

// An int64 computed from the position and the symbols: ranges, and sizes used as values.
struct Iota {
  Expr value;
};

// Element-wise. Every input has the output's shape.
struct Map {
  Fn fn = Fn::kCast;
};

// inputs[0][index...] where every condition is >= 0, and the scalar inputs[1] elsewhere.
// Reshape, transpose, slice, broadcast, pad and sliding windows.
struct View {
  std::vector<Expr> index;       // One for each axis of inputs[0].
  std::vector<Expr> conditions;  // inputs[1] exists only if there are any.
};

// At most kMaxConcatInputs inputs, none empty.
struct Concat {
  int axis = 0;
};
inline constexpr int kMaxConcatInputs = 4;

// inputs[0][index...], where each missing index comes from the next of inputs[1...]: int32 or int64
// tensors of the output's shape. Those count from the end if negative. One out of range is a fault.
struct Gather {
  std::vector<std::optional<Expr>> index;
};

// inputs[0], with each element of inputs[1] stored at, or in row-major order combined into,
// [index...]. As in Gather, but over the shape of inputs[1], and with indices in inputs[2...].
// Without `combine`, any one of the updates to an element may be the one that stays.
struct Scatter {
  std::vector<std::optional<Expr>> index;
  std::optional<Fn> combine;
};

// Folds away the last `axes` axes with kAdd, kMul, kMin or kMax. Nothing folds to the identity.
struct Reduce {
  Fn fn = Fn::kAdd;
  int axes = 1;
};

// The inclusive running fold along the last axis.
struct Scan {
  Fn fn = Fn::kAdd;
};

// The int64 positions that sort the last axis, stably. NaN is larger than everything.
struct ArgSort {
  bool descending = false;
};

// [batch..., m..., k...] times [batch..., n..., k...] gives [batch..., m..., n...], where each
// field counts axes. The inputs share a type. They give their own type, or fp32 from fp16 or bf16.
struct MatMul {
  int batch = 0;
  int m = 1;
  int n = 1;
  int k = 1;
};

// Gives `symbol` the value of the int64 scalar inputs[0]. This node's own value is unused. Nodes
// that mention the symbol come later in the graph.
struct ReadSize {
  int symbol = 0;
};

// Runs `body` `trips` times, with symbol `counter` at 0, 1, ... The body takes this node's inputs,
// of which the first `carried` are replaced after each trip by its first outputs. The node's
// results are the last carried values, then the body's other outputs stacked on a new first axis.
// If `stop_when_false`, carried value 0 is a bool scalar, and no trip starts once it is false;
// the stacked rows of trips that did not run are unspecified.
struct Loop {
  std::shared_ptr<const Graph> body;
  Expr trips;
  int counter = 0;
  int carried = 0;
  bool stop_when_false = false;
};

// A serial algorithm that runs on the host. Each result is padded to its Result node's size.
struct Host {
  std::string name;
  std::function<absl::StatusOr<std::vector<Tensor>>(std::span<const Tensor>)> run;
};

// Result number `index` of the Loop or Host in inputs[0].
struct Result {
  int index = 0;
};

}  // namespace op

using Op = std::variant<op::Input, op::Constant, op::Iota, op::Map, op::View, op::Concat,
                        op::Gather, op::Scatter, op::Reduce, op::Scan, op::ArgSort, op::MatMul,
                        op::ReadSize, op::Loop, op::Host, op::Result>;

// Applies `change` to each expression in `op`, but not to those in a loop's body.
void ForEachExpr(Op& op, absl::FunctionRef<void(Expr&)> change);

inline constexpr int kMaxAxes = 32;

struct Node {
  Op op;
  std::vector<Value> inputs;
  DType dtype = DType::kF32;
  Shape shape;

  int id = 0;          // Its position in Graph::nodes.
  std::string origin;  // The model's node that it came from, for messages. A user's text.

  // Whether it depends on no input and no symbol.
  bool is_constant = false;

  // Equal for nodes that compute the same thing, in any graph of one loaded model.
  uint64_t fingerprint = 0;

  template <typename T>
  const T* As() const {
    return std::get_if<T>(&op);
  }
  template <typename T>
  bool Is() const {
    return std::holds_alternative<T>(op);
  }
  bool Is(Fn fn) const { return Is<op::Map>() && As<op::Map>()->fn == fn; }

  int rank() const { return static_cast<int>(shape.size()); }
  Expr size() const { return Product(shape); }

  std::string ToString() const;
};

// A fact about the symbols that the graph's meaning rests on.
struct Guard {
  enum Kind : uint8_t { kZero, kNonZero, kNonNegative };
  Kind kind = kZero;
  Expr value;
  std::string origin;

  bool Holds(std::span<const int64_t> symbols) const;
};

// Built by GraphBuilder, and constant from then on. An input's sizes are constants or plain
// symbols, except in a loop's body. A body shares the symbols and guards of the outermost graph.
struct Graph {
  std::vector<std::unique_ptr<Node>> nodes;  // Inputs before users. None is dead but an Input.
  std::vector<Value> inputs;
  std::vector<Value> outputs;

  std::vector<int64_t> examples;  // For each symbol, a value under which all guards hold.
  std::vector<Guard> guards;

  std::string ToString() const;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_GRAPH_H_
