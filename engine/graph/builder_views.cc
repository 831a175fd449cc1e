// Views, and how they compose.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/builder.h"
#include "engine/graph/builder_state.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"

namespace inferd {
namespace {

// Reshapes and transposes that do not cancel double the size of an index at each step.
constexpr int64_t kMaxIndexComplexity = 200;

// Following a long chain of Concats anew for each view of it would take quadratic time.
constexpr int kMaxConcatDepth = 8;

// The index into `from` of a reshape to `to`. Axes that both have at either end stay out of the
// arithmetic.
std::vector<Expr> ReshapeIndex(std::span<const Expr> from, std::span<const Expr> to) {
  const std::vector<Expr> coords = Coords(to);
  const size_t rank = std::min(from.size(), to.size());
  size_t head = 0;
  while (head < rank && from[head] == to[head]) ++head;
  size_t tail = 0;
  while (head + tail < rank && from[from.size() - 1 - tail] == to[to.size() - 1 - tail]) ++tail;

  const auto middle = [&](std::span<const Expr> all) {
    return all.subspan(head, all.size() - head - tail);
  };
  std::vector<Expr> index = Unflatten(Flatten(middle(coords), middle(to)), middle(from));
  index.insert(index.begin(), coords.begin(), coords.begin() + static_cast<ptrdiff_t>(head));
  index.insert(index.end(), coords.end() - static_cast<ptrdiff_t>(tail), coords.end());
  return index;
}

// Makes `node` read straight from the source of the view that it reads, if one view can do both.
void Compose(Node& node) {
  const Value inner_node = node.inputs[0];
  const auto* inner = inner_node->As<op::View>();
  if (inner == nullptr) return;
  const op::View& outer = *node.As<op::View>();
  if (node.inputs.size() == 2 && inner_node->inputs.size() == 2 &&
      node.inputs[1] != inner_node->inputs[1]) {
    return;
  }
  op::View both{.conditions = outer.conditions};
  int64_t complexity = 0;
  for (const Expr& e : inner->index)
    complexity += both.index.emplace_back(e.At(outer.index)).complexity();
  for (const Expr& e : inner->conditions) both.conditions.push_back(e.At(outer.index));
  for (const Expr& e : both.conditions) complexity += e.complexity();
  if (complexity > kMaxIndexComplexity) return;

  node.op = std::move(both);
  if (inner_node->inputs.size() == 2) {
    node.inputs = inner_node->inputs;
  } else {
    node.inputs[0] = inner_node->inputs[0];
  }
}

// If `node` reads only one part of a Concat, returns that part and moves the index into it.
Value NarrowToPart(Node& node) {
  const auto* concat = node.inputs[0]->As<op::Concat>();
  if (concat == nullptr) return nullptr;
  Expr& index = std::get<op::View>(node.op).index[concat->axis];
  Expr position = index;
  for (const Value part : node.inputs[0]->inputs) {
    if (!IsNonNegative(position)) break;
    const Expr beyond = position - part->shape[concat->axis];
    if (IsNonNegative(-beyond - 1)) {
      index = position;
      return part;
    }
    position = beyond;
  }
  return nullptr;
}

// A few of the sizes in a shape as a list of their own, which then does not depend on the others.
Value PickSizes(const Node& node, GraphBuilder& builder) {
  constexpr int64_t kMostSizes = 8;
  const Value source = node.inputs[0];
  if (node.dtype != DType::kI64 || !source->Is<op::Concat>() || node.rank() != 1) return nullptr;
  const int64_t count = node.shape[0].AsConstant().value_or(0);
  const int64_t available = source->size().AsConstant().value_or(0);
  if (count < 2 || count >= available || available > kMostSizes) return nullptr;
  std::vector<Value> parts;
  for (int64_t i = 0; i < count; ++i) {
    op::View one = *node.As<op::View>();
    for (Expr& e : one.index) e = e.At({{i}});
    parts.push_back(builder.Add(std::move(one), {source}, node.dtype, {1}));
  }
  return builder.Concat(std::move(parts), 0);
}

// Drops the conditions that always hold or repeat. False if one never holds.
bool PruneConditions(std::vector<Expr>& conditions) {
  std::vector<Expr> kept;
  for (Expr& condition : conditions) {
    if (IsNonNegative(condition) || std::ranges::find(kept, condition) != kept.end()) continue;
    if (IsNonNegative(-condition - 1)) return false;
    kept.push_back(std::move(condition));
  }
  conditions = std::move(kept);
  return true;
}

}  // namespace

std::string ExampleShape(const Sizes& sizes, const Shape& shape) {
  const auto format = [&](std::string* out, const Expr& e) {
    absl::StrAppend(out, sizes.Example(e));
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", format), "]");
}

Value GraphBuilder::State::SimplifyView(Node& node) {
  Compose(node);
  for (int depth = 0; depth < kMaxConcatDepth; ++depth) {
    const Value part = NarrowToPart(node);
    if (part == nullptr) break;
    node.inputs[0] = part;
    Compose(node);
  }
  auto& view = std::get<op::View>(node.op);
  const Value source = node.inputs[0];
  if (!PruneConditions(view.conditions) || source->size() == 0) {
    return node.inputs.size() == 2 ? builder.Broadcast(node.inputs[1], node.shape)
                                   : Zeros(node.dtype, node.shape);
  }
  for (int axis = 0; axis < source->rank(); ++axis) {
    if (source->shape[axis] == 1) view.index[axis] = 0;
  }
  if (!view.conditions.empty()) return nullptr;
  node.inputs.resize(1);

  if (const Value picked = PickSizes(node, builder)) return picked;
  if (const auto* iota = source->As<op::Iota>()) {
    Expr value = iota->value.At(view.index);
    if (value.complexity() > kMaxIndexComplexity) return nullptr;
    return builder.Add(op::Iota{std::move(value)}, {}, node.dtype, node.shape);
  }
  if (const auto* constant = source->As<op::Constant>();
      constant != nullptr && source->rank() > 0 &&
      std::ranges::all_of(view.index, [](const Expr& e) { return e.AsConstant().has_value(); })) {
    const int64_t offset = SourceOffset(&node).constant();
    const Tensor& tensor = constant->tensor;
    if (offset >= 0 && offset < tensor.size()) {
      const auto element = tensor.bytes.subspan(offset * SizeOf(node.dtype), SizeOf(node.dtype));
      return Uniform({node.dtype, {}, element, tensor.owner}, node.shape);
    }
  }
  // One spelling for all reshapes, however they came about.
  if (std::ranges::any_of(view.index, HasQuotient) && IsReshape(&node)) {
    view.index = ReshapeIndex(source->shape, node.shape);
  }
  return node.shape == source->shape && view.index == Coords(node.shape) ? source : nullptr;
}

void GraphBuilder::State::RequireSizes(const Shape& shape) {
  for (const Expr& size : shape) {
    if (!IsNonNegative(size)) sizes.Less(size, 0);
  }
}

Value GraphBuilder::View(Value x, Shape shape, std::vector<Expr> index,
                         std::vector<Expr> conditions, Value fill) {
  state_->RequireSizes(shape);
  std::vector<Value> inputs = {x};
  if (!conditions.empty())
    inputs.push_back(fill != nullptr ? Reshape(fill, {}) : Scalar(x->dtype, 0));
  return Add(op::View{std::move(index), std::move(conditions)}, std::move(inputs), x->dtype,
             std::move(shape));
}

Value GraphBuilder::Reshape(Value x, Shape shape) {
  if (shape == x->shape) return x;
  if (!sizes().Equal(x->size(), Product(shape))) {
    const std::string message = absl::StrCat("cannot reshape ", ExampleShape(sizes(), x->shape),
                                             " to ", ExampleShape(sizes(), shape));
    return state_->Reject(message, x->dtype, std::move(shape));
  }
  std::vector<Expr> index = ReshapeIndex(x->shape, shape);
  return View(x, std::move(shape), std::move(index));
}

Value GraphBuilder::Transpose(Value x, std::span<const int> permutation) {
  std::vector<bool> seen(x->rank());
  Shape shape;
  std::vector<Expr> index(x->rank());
  for (const int axis : permutation) {
    if (axis < 0 || axis >= x->rank() || seen[axis]) break;
    seen[axis] = true;
    index[axis] = Expr::Variable(static_cast<int>(shape.size()), x->shape[axis]);
    shape.push_back(x->shape[axis]);
  }
  if (shape.size() != permutation.size() || shape.size() != index.size()) {
    return state_->Reject(absl::StrCat("[", absl::StrJoin(permutation, ", "),
                                       "] is not a permutation of ", x->rank(), " axes"),
                          x->dtype, x->shape);
  }
  if (std::ranges::is_sorted(permutation)) return x;
  return Add(op::View{std::move(index)}, {x}, x->dtype, std::move(shape));
}

Value GraphBuilder::Broadcast(Value x, Shape shape) {
  if (shape == x->shape) return x;
  const int skip = static_cast<int>(shape.size()) - x->rank();
  std::vector<Expr> index;
  for (int axis = 0; skip >= 0 && axis < x->rank(); ++axis) {
    const Expr& from = x->shape[axis];
    const Expr& to = shape[skip + axis];
    if (from != 1 && sizes().Example(from) == sizes().Example(to) && sizes().Equal(from, to)) {
      index.push_back(Expr::Variable(skip + axis, to));
    } else if (sizes().Equal(from, 1)) {
      index.emplace_back(0);
    }
  }
  if (index.size() != x->shape.size()) {
    const std::string message = absl::StrCat("cannot broadcast ", ExampleShape(sizes(), x->shape),
                                             " to ", ExampleShape(sizes(), shape));
    return state_->Reject(message, x->dtype, std::move(shape));
  }
  return View(x, std::move(shape), std::move(index));
}

Value GraphBuilder::Slice(Value x, int axis, Expr start, Expr count, int64_t step) {
  if (!state_->NormalizeAxis(x, axis)) return x;
  Shape shape = x->shape;
  shape[axis] = std::move(count);
  std::vector<Expr> index = Coords(shape);
  index[axis] = start + index[axis] * step;
  return View(x, std::move(shape), std::move(index));
}

Value GraphBuilder::State::Conform(Value x, Shape shape) {
  const auto equal = [&](const Expr& a, const Expr& b) { return sizes.Equal(a, b); };
  if (std::ranges::equal(x->shape, shape, equal)) return builder.Broadcast(x, std::move(shape));
  const std::string message = absl::StrCat("expected shape ", ExampleShape(sizes, shape), ", got ",
                                           ExampleShape(sizes, x->shape));
  return Reject(message, x->dtype, std::move(shape));
}

Value GraphBuilder::Concat(std::vector<Value> parts, int axis) {
  if (parts.empty()) return state_->Reject("nothing to concatenate", DType::kF32, {});
  const Value first = parts[0];
  if (!state_->NormalizeAxis(first, axis)) return first;
  for (Value& part : parts) {
    Shape shape = first->shape;
    if (part->rank() == first->rank()) shape[axis] = part->shape[axis];
    part = state_->Conform(part, std::move(shape));
  }
  std::erase_if(parts, [&](Value part) { return part->shape[axis] == 0; });
  if (parts.empty()) return first;

  while (parts.size() > 1) {
    std::vector<Value> joined;
    for (size_t start = 0; start < parts.size(); start += op::kMaxConcatInputs) {
      const auto group = std::span(parts).subspan(
          start, std::min<size_t>(op::kMaxConcatInputs, parts.size() - start));
      Shape shape = first->shape;
      shape[axis] = 0;
      for (const Value part : group) shape[axis] = shape[axis] + part->shape[axis];
      joined.push_back(
          Add(op::Concat{axis}, {group.begin(), group.end()}, first->dtype, std::move(shape)));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

}  // namespace inferd
