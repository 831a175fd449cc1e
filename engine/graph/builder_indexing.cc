// Gather and Scatter. A gather whose indices can be written as expressions is a view.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/builder.h"
#include "engine/graph/builder_state.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"

namespace inferd {
namespace {

using Index = std::vector<std::optional<Expr>>;

// A small table of positions, such as 0, 1, 2, ..., as a linear function of its coordinates.
std::optional<Expr> AsLinear(Value node) {
  const auto* constant = node->As<op::Constant>();
  if (constant == nullptr) return std::nullopt;
  const Tensor& table = constant->tensor;
  const int64_t count = table.size();
  if (count == 0 || count > kMaxFoldedElements) return std::nullopt;
  const Expr start = table.IntAt(0);
  Expr linear = start;
  int64_t stride = 1;
  for (int axis = node->rank(); axis-- > 0; stride *= table.dims[axis]) {
    if (table.dims[axis] == 1) continue;
    linear = linear + Expr::Variable(axis, table.dims[axis]) * (table.IntAt(stride) - start);
  }
  Dims position(table.dims.size());
  for (int64_t i = 0; i < count; ++i) {
    if (table.IntAt(i) != linear.Evaluate({}, position)) return std::nullopt;
    for (size_t axis = position.size(); axis-- > 0 && ++position[axis] == table.dims[axis];) {
      position[axis] = 0;
    }
  }
  return linear;
}

// The elements of `indices` as one expression over its coordinates. This follows sums and products
// that are too large to fold into an Iota: one that proves to be an index is small enough.
std::optional<Expr> AsExpression(Value indices, int depth = 8) {
  if (const auto* iota = indices->As<op::Iota>()) return iota->value;
  const bool is_wide = indices->dtype == DType::kI32 || indices->dtype == DType::kI64;
  if (!is_wide || depth == 0) return std::nullopt;
  if (indices->inputs.empty()) return AsLinear(indices);
  const auto operand = [&](size_t i) { return AsExpression(indices->inputs[i], depth - 1); };
  if (const auto* view = indices->As<op::View>(); view != nullptr && view->conditions.empty()) {
    const std::optional<Expr> value = operand(0);
    return value ? std::optional(value->At(view->index)) : std::nullopt;
  }
  if (indices->Is(Fn::kCast)) return indices->inputs[0]->Is<op::Iota>() ? operand(0) : std::nullopt;
  if (!indices->Is(Fn::kAdd) && !indices->Is(Fn::kMul)) return std::nullopt;
  const std::optional<Expr> a = operand(0);
  const std::optional<Expr> b = a ? operand(1) : std::nullopt;
  if (!b || a->complexity() + b->complexity() > 32) return std::nullopt;
  return indices->Is(Fn::kAdd) ? *a + *b : *a * *b;
}

// Moves into `index` each of `indices` that is an expression within range, as `holds` judges that
// an expression is not negative.
template <typename Holds>
void ResolveIndices(const Shape& source, Index& index, std::vector<Value>& indices, Holds holds) {
  std::vector<Value> unresolved;
  size_t next = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (index[axis]) continue;
    const Value given = indices[next++];
    std::optional<Expr> position = AsExpression(given);
    if (position && IsNonNegative(-*position - 1)) position = *position + source[axis];
    if (position && holds(*position) && holds(source[axis] - 1 - *position)) {
      index[axis] = std::move(position);
    } else {
      unresolved.push_back(given);
    }
  }
  indices = std::move(unresolved);
}

// Whether `e` is over the sizes of inputs alone. Loop counters and sizes read from data may be
// zero, and would break a guard on one run or trip after another.
bool IsOverInputSizes(const Expr& e) {
  return std::ranges::all_of(e.terms(), [](const Term& term) {
    return std::ranges::all_of(term.factors, [](const Atom& atom) {
      return atom.kind == Atom::kSymbol ? atom.a.constant() >= 1
                                        : IsOverInputSizes(atom.a) && IsOverInputSizes(atom.b);
    });
  });
}

bool FitsIndex(Value x, const Index& index, const std::vector<Value>& indices) {
  const auto is_index = [](Value v) { return v->dtype == DType::kI32 || v->dtype == DType::kI64; };
  return index.size() == x->shape.size() && std::ranges::all_of(indices, is_index) &&
         std::ranges::count(index, std::optional<Expr>()) == std::ssize(indices);
}

// Fails if, at the example's sizes, the last of `indices` is known to lie past an axis of `size`.
// The guard that this leaves tells a search for sizes what would fit.
void RefuseOverrun(GraphBuilder& builder, Value indices, const Expr& size) {
  Sizes& sizes = builder.sizes();
  const std::optional<Expr> position = AsExpression(indices);
  if (!position || !IsOverInputSizes(indices->size())) return;
  Shape corner = indices->shape;
  for (Expr& extent : corner) extent = extent - 1;
  const Expr last = position->At(corner);
  if (!IsOverInputSizes(last - size) || sizes.Example(indices->size()) == 0 ||
      sizes.Example(last) < sizes.Example(size)) {
    return;
  }
  sizes.Equal(last + 1, size);
  builder.Fail(absl::InvalidArgumentError(absl::StrCat(
      "index ", sizes.Example(last), " is out of range for a size of ", sizes.Example(size))));
}

// ResolveIndices(), with guards for what is in range only at some sizes of the inputs.
void ResolveWithGuards(GraphBuilder& builder, const Shape& source, Index& index,
                       std::vector<Value>& indices) {
  Sizes& sizes = builder.sizes();
  ResolveIndices(source, index, indices, [&](const Expr& e) {
    if (IsNonNegative(e)) return true;
    const std::optional<Expr> least = LowerBound(e);
    return least && IsOverInputSizes(*least) && sizes.Example(*least) >= 0 &&
           !sizes.Less(*least, 0);
  });
  for (size_t axis = 0, next = 0; axis < index.size(); ++axis) {
    if (!index[axis]) RefuseOverrun(builder, indices[next++], source[axis]);
  }
}

// The most that any element of `x` can be, if none can be negative. It follows the spellings of
// ArgMax and TopK.
std::optional<Expr> LargestPosition(Value x, int depth = 8) {
  if (depth == 0) return std::nullopt;
  if (const std::optional<Expr> value = AsExpression(x)) {
    return IsNonNegative(*value) ? UpperBound(*value) : std::nullopt;
  }
  if (x->Is<op::ArgSort>()) return x->shape.back() - 1;
  if (x->Is(Fn::kSelect)) {
    const std::optional<Expr> a = LargestPosition(x->inputs[1], depth - 1);
    const std::optional<Expr> b = a ? LargestPosition(x->inputs[2], depth - 1) : std::nullopt;
    return b ? std::optional(Max(*a, *b)) : std::nullopt;
  }
  bool picks = x->Is<op::View>() && x->inputs.size() == 1;
  picks |= x->Is(Fn::kCast) && x->dtype == DType::kI64 && x->inputs[0]->dtype == DType::kI32;
  if (const auto* reduce = x->As<op::Reduce>()) {
    const Expr length = Product(std::span(x->inputs[0]->shape).last(reduce->axes));
    picks = (reduce->fn == Fn::kMin || reduce->fn == Fn::kMax) && IsNonNegative(length - 1);
  }
  return picks ? LargestPosition(x->inputs[0], depth - 1) : std::nullopt;
}

// `indices` as an expression over its coordinates plus a tensor of its shape.
std::optional<std::pair<Expr, Value>> AsSum(GraphBuilder& builder, Value indices, int depth = 4) {
  if (const auto* view = indices->As<op::View>(); view != nullptr && view->conditions.empty()) {
    const auto sum = depth > 0 ? AsSum(builder, indices->inputs[0], depth - 1) : std::nullopt;
    if (!sum) return std::nullopt;
    return std::pair(sum->first.At(view->index),
                     builder.Add(*view, {sum->second}, indices->dtype, indices->shape));
  }
  for (int side = 0; side < 2 && indices->Is(Fn::kAdd); ++side) {
    if (const std::optional<Expr> start = AsExpression(indices->inputs[side])) {
      return std::pair(*start, indices->inputs[1 - side]);
    }
  }
  return std::nullopt;
}

// Exporters write x[rows, columns] as a gather from the flattened x, at rows * width + columns.
// Where no column can leave its row, this gives x its two axes back, and leaves the columns as
// indices.
void UnflattenAxis(GraphBuilder& builder, Value& x, Index& index, std::vector<Value>& indices) {
  const auto sum = AsExpression(indices[0]) ? std::nullopt : AsSum(builder, indices[0]);
  if (!sum || !sum->first.HasVariables()) return;
  const auto& [start, columns] = *sum;
  const std::optional<Expr> last = LargestPosition(columns);
  if (!last || !IsNonNegative(*last)) return;
  const auto axis = std::ranges::find(index, std::optional<Expr>()) - index.begin();
  const std::optional<Expr> row = ExactDiv(start, *last + 1);
  const std::optional<Expr> rows = ExactDiv(x->shape[axis], *last + 1);
  if (!row || !rows || !IsNonNegative(*row) || !IsNonNegative(*rows - 1 - *row)) return;
  Shape shape = x->shape;
  shape[axis] = *last + 1;
  shape.insert(shape.begin() + axis, *rows);
  x = builder.Reshape(x, std::move(shape));
  index.insert(index.begin() + axis, row);
  indices = {columns};
}

}  // namespace

Value GraphBuilder::State::SimplifyGather(const Node& node) {
  const Value source = node.inputs[0];
  if (source->size() == 0) {
    if (sizes.Equal(node.size(), 0)) return Zeros(node.dtype, node.shape);
    return Reject("an index is out of range for an empty tensor", node.dtype, node.shape);
  }
  Index index = node.As<op::Gather>()->index;
  std::vector<Value> indices(node.inputs.begin() + 1, node.inputs.end());
  ResolveIndices(source->shape, index, indices, IsNonNegative);
  if (indices.empty()) {
    op::View view;
    for (const std::optional<Expr>& position : index) view.index.push_back(position.value_or(0));
    return builder.Add(std::move(view), {source}, node.dtype, node.shape);
  }
  if (indices.size() + 1 == node.inputs.size()) return nullptr;
  indices.insert(indices.begin(), source);
  return builder.Add(op::Gather{std::move(index)}, std::move(indices), node.dtype, node.shape);
}

Value GraphBuilder::Gather(Value x, Shape shape, Index index, std::vector<Value> indices) {
  state_->RequireSizes(shape);
  for (Value& given : indices) given = Broadcast(given, shape);
  if (status().ok() && FitsIndex(x, index, indices)) {
    if (indices.size() == 1) UnflattenAxis(*this, x, index, indices);
    ResolveWithGuards(*this, x->shape, index, indices);
  }
  indices.insert(indices.begin(), x);
  return Add(op::Gather{std::move(index)}, std::move(indices), x->dtype, std::move(shape));
}

Value GraphBuilder::Scatter(Value x, Value updates, Index index, std::vector<Value> indices,
                            std::optional<Fn> combine) {
  for (Value& given : indices) given = Broadcast(given, updates->shape);
  if (status().ok() && FitsIndex(x, index, indices)) {
    ResolveWithGuards(*this, x->shape, index, indices);
  }
  indices.insert(indices.begin(), {x, updates});
  return Add(op::Scatter{std::move(index), combine}, std::move(indices), x->dtype, x->shape);
}

}  // namespace inferd
