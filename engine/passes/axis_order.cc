#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace inferd {
namespace {

// New axis i is old axis [i].
using Order = std::vector<int>;

Order Inverse(const Order& order) {
  Order inverse(order.size());
  for (int i = 0; const int axis : order) inverse[axis] = i++;
  return inverse;
}

Shape Permute(const Shape& shape, const Order& order) {
  Shape permuted;
  for (const int axis : order) permuted.push_back(shape[axis]);
  return permuted;
}

// Whether the layout of `node` is the graph's own choice.
bool IsComputed(Value node) { return !node->is_constant && !node->Is<op::Input>(); }

// Whether `node` is a view that repeats or skips parts of a tensor that varies.
bool IsWindows(Value node) {
  return node->rank() > Source(node)->rank() && !Source(node)->is_constant &&
         node->size() != Source(node)->size();
}

// `shape` with each axis cut wherever `offset` divides its coordinate: the channels of a grouped
// convolution become groups and channels within a group.
Shape CutAxes(const Shape& shape, const Expr& offset, const Sizes& sizes) {
  Shape cut;
  for (const Expr& coord : Coords(shape)) {
    if (coord == 0) continue;
    std::vector<Expr> divisors = {1};
    for (const Term& term : offset.terms()) {
      for (const Atom& atom : term.factors) {
        if (atom.kind == Atom::kFloorDiv && atom.a == coord) divisors.push_back(atom.b);
      }
    }
    std::ranges::sort(divisors, std::greater(), [&](const Expr& e) { return sizes.Example(e); });
    Expr rest = coord.terms()[0].factors[0].a;
    for (const Expr& divisor : divisors) {
      const std::optional<Expr> size = ExactDiv(rest, divisor);
      if (!size) return shape;
      if (*size != 1) cut.push_back(*size);
      rest = divisor;
    }
  }
  return cut;
}

class AxisOrderPass {
 public:
  explicit AxisOrderPass(const Graph& graph)
      : rewriter_(graph), held_(graph.nodes.size()), is_output_(graph.nodes.size()) {
    for (const Value output : graph.outputs) is_output_[output->id] = true;
    const std::vector<Value> sole_users = SoleUsers(graph);
    for (const auto& node : std::views::reverse(graph.nodes)) {
      const Value user = sole_users[node->id];
      if (const auto* reduce = node->As<op::Reduce>()) {
        held_[node->id] = reduce->axes;
      } else if (IsSoftmaxShift(node.get())) {
        held_[node->id] = 1;
      } else if (node->Is<op::Map>() && user != nullptr &&
                 (user->Is<op::Reduce>() || std::ranges::any_of(node->inputs, IsWindows))) {
        held_[node->id] = held_[user->id];
      }
    }
  }

  absl::StatusOr<Graph> Run() {
    return rewriter_.Run([this](Value node) -> Value {
      if (node->is_constant || node->Is(Fn::kCopy)) return nullptr;
      if (node->Is<op::Map>()) return RewriteMap(node);
      if (node->Is<op::Reduce>()) return RewriteReduce(node);
      if (node->Is<op::Gather>()) return RewriteGather(node);
      // An output, such as a cache of keys, has to be written in its own order anyway.
      if (node->Is<op::Concat>() && !is_output_[node->id]) return RewriteConcat(node);
      return nullptr;
    });
  }

 private:
  // The operand whose order to follow, if that is a view: the one that reads the most of a computed
  // tensor, and of equals the last computed, since the node can become its epilogue.
  Value Leader(std::span<const Value> operands) {
    Value leader = nullptr;
    std::pair<int64_t, int> best;
    for (const Value operand : operands) {
      const Value source = Source(operand);
      if (!(IsComputed(source) || IsWindows(operand)) || source->Is<op::Iota>()) continue;
      const std::pair rank(std::min(Count(operand), Count(source)), source->id);
      if (leader == nullptr || rank > best) {
        leader = operand;
        best = rank;
      }
    }
    return leader != nullptr && leader->Is<op::View>() ? leader : nullptr;
  }

  int64_t Count(Value node) {
    int64_t count = 1;
    for (const Expr& size : node->shape) count *= std::max<int64_t>(b_.sizes().Example(size), 1);
    return count;
  }

  // The axes of `shape` in the order in which `index` walks its tensor. The last `held` axes, and
  // those that `index` ignores, keep their places. Nullopt if nothing moves.
  std::optional<Order> FindOrder(const Shape& shape, std::span<const Expr> index, int held) {
    const int rank = static_cast<int>(shape.size());
    std::vector<int> places;
    std::vector<std::pair<int, int64_t>> keys(rank);
    for (int axis = 0; axis < rank - held; ++axis) {
      int last = static_cast<int>(index.size()) - 1;
      while (last >= 0 && !index[last].HasVariable(axis)) --last;
      if (last < 0) continue;
      const std::vector<int64_t>& symbols = b_.sizes().examples;
      std::vector<int64_t> step(rank);
      step[axis] = 1;
      keys[axis] = {last,
                    -std::abs(index[last].Evaluate(symbols, step) - index[last].Evaluate(symbols))};
      places.push_back(axis);
    }
    std::vector<int> sorted = places;
    std::ranges::stable_sort(sorted, std::less(), [&](int axis) { return keys[axis]; });
    if (sorted == places) return std::nullopt;
    Order order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (int i = 0; const int place : places) order[place] = sorted[i++];
    return order;
  }

  std::optional<Order> FindOrder(Value view, int held) {
    return view != nullptr ? FindOrder(view->shape, view->As<op::View>()->index, held)
                           : std::nullopt;
  }

  // `op` on the transposed operands, transposed back.
  Value Reorder(Op op, std::vector<Value> operands, DType dtype, const Shape& shape, Order order) {
    for (Value& operand : operands) operand = b_.Transpose(operand, order);
    order.resize(shape.size());
    return b_.Transpose(b_.Add(std::move(op), std::move(operands), dtype, Permute(shape, order)),
                        Inverse(order));
  }

  Value RewriteMap(Value node) {
    std::vector<Value> operands = rewriter_.NewInputs(node);
    const Value leader = Leader(operands);
    if (leader == nullptr) return nullptr;
    if (held_[node->id] == 0) {
      if (const Value result = UndoShuffle(node, operands, leader)) return result;
    }
    // A small operand that is broadcast says nothing about the others.
    for (int axis = 0; axis < node->rank(); ++axis) {
      if (node->shape[axis] != 1 && IsBroadcastAlong(leader, axis)) return nullptr;
    }
    const std::optional<Order> order = FindOrder(leader, held_[node->id]);
    return order ? Reorder(node->op, std::move(operands), node->dtype, node->shape, *order)
                 : nullptr;
  }

  // As above, where `leader` permutes its source only once some axes are cut in pieces. That makes
  // other operands harder to read, so they must be small or come in the same order.
  Value UndoShuffle(Value node, std::vector<Value> operands, Value leader) {
    const std::vector<Expr>& index = leader->As<op::View>()->index;
    if (std::ranges::all_of(index, [](const Expr& e) { return e.complexity() <= 1; }) ||
        leader->inputs.size() != 1 || leader->size() != Source(leader)->size()) {
      return nullptr;
    }
    const Expr offset = SourceOffset(leader);
    const Shape cut = CutAxes(node->shape, offset, b_.sizes());
    if (std::ssize(cut) <= node->rank() - std::ranges::count(node->shape, Expr(1))) return nullptr;
    for (const Value operand : operands) {
      if (Source(operand)->is_constant || Count(Source(operand)) < Count(leader)) continue;
      if (!operand->Is<op::View>() || SourceOffset(operand) != offset) return nullptr;
    }
    const Value pieces = b_.Reshape(leader, cut);
    const std::optional<Order> order = pieces->Is<op::View>() ? FindOrder(pieces, 0) : std::nullopt;
    if (!order) return nullptr;
    for (Value& operand : operands) operand = b_.Reshape(operand, cut);
    return b_.Reshape(Reorder(node->op, std::move(operands), node->dtype, cut, *order),
                      node->shape);
  }

  Value RewriteReduce(Value node) {
    std::vector<Value> operands = rewriter_.NewInputs(node);
    const std::optional<Order> order = FindOrder(Leader(operands), held_[node->id]);
    return order ? Reorder(node->op, std::move(operands), node->dtype, node->shape, *order)
                 : nullptr;
  }

  Value RewriteConcat(Value node) {
    std::vector<Value> parts = rewriter_.NewInputs(node);
    const std::optional<Order> order = FindOrder(Leader(parts), 0);
    if (!order) return nullptr;
    const op::Concat moved{Inverse(*order)[node->As<op::Concat>()->axis]};
    return Reorder(moved, std::move(parts), node->dtype, node->shape, *order);
  }

  Value RewriteGather(Value node) {
    std::vector<Value> operands = rewriter_.NewInputs(node);
    const Value table = Leader(std::span(operands).first(1));
    if (table == nullptr) return nullptr;
    // For this purpose, an index from a tensor moves with each axis along which that tensor varies.
    const std::vector<Expr> coords = Coords(node->shape);
    std::vector<Expr> walk;
    for (size_t next = 1; const std::optional<Expr>& position : node->As<op::Gather>()->index) {
      walk.push_back(position.value_or(0));
      if (position) continue;
      const Value indices = operands[next++];
      for (int axis = 0; axis < node->rank(); ++axis) {
        if (!IsBroadcastAlong(indices, axis)) walk.back() = walk.back() + coords[axis];
      }
    }
    std::vector<Expr> index;
    for (const Expr& e : table->As<op::View>()->index) index.push_back(e.At(walk));
    const std::optional<Order> order = FindOrder(node->shape, index, 0);
    if (!order) return nullptr;

    const Shape shape = Permute(node->shape, *order);
    const std::vector<Expr> old_coords = Permute(Coords(shape), Inverse(*order));
    Op op = node->op;
    ForEachExpr(op, [&](Expr& e) { e = e.At(old_coords); });
    for (Value& indices : std::span(operands).subspan(1)) indices = b_.Transpose(indices, *order);
    return b_.Transpose(b_.Add(std::move(op), std::move(operands), node->dtype, shape),
                        Inverse(*order));
  }

  Rewriter rewriter_;
  GraphBuilder& b_ = rewriter_.builder();

  // By old node id, how many axes must stay last because a reduction runs along them.
  std::vector<int> held_;
  std::vector<bool> is_output_;
};

}  // namespace

absl::StatusOr<Graph> ChooseAxisOrders(const Graph& graph) { return AxisOrderPass(graph).Run(); }

}  // namespace inferd
