// Shape arithmetic: small integer tensors whose elements are expressions over the symbols.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/graph/builder_state.h"
#include "engine/graph/evaluate_map.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"

namespace inferd {
namespace {

using List = std::vector<Expr>;

// Elements that have grown past this are pinned, or a chain of squares would never end.
constexpr int64_t kMaxComplexity = 256;

// Computes the elements of one node from those of its inputs.
class ElementRules {
 public:
  ElementRules(const Node& node, std::vector<const List*> inputs, Sizes& sizes)
      : node_(node), in_(std::move(inputs)), sizes_(sizes) {}

  // Nullopt if an index is out of range.
  std::optional<List> Compute() {
    List elements;
    List position(node_.rank());
    const int64_t count = node_.size().constant();
    for (int64_t i = 0; i < count; ++i) {
      const std::optional<Expr> element = At(i, position);
      if (!element) return std::nullopt;
      elements.push_back(element->complexity() > kMaxComplexity ? sizes_.Pin(*element) : *element);
      for (size_t axis = position.size(); axis-- > 0;) {
        position[axis] = position[axis] + 1;
        if (position[axis] != node_.shape[axis]) break;
        position[axis] = 0;
      }
    }
    return elements;
  }

 private:
  std::optional<Expr> At(int64_t i, const List& position) {
    if (const auto* constant = node_.As<op::Constant>()) return constant->tensor.IntAt(i);
    if (const auto* iota = node_.As<op::Iota>()) return iota->value.At(position);
    if (const auto* map = node_.As<op::Map>()) {
      List operands;
      for (const List* input : in_) operands.push_back((*input)[i]);
      return Apply(map->fn, operands);
    }
    if (const auto* reduce = node_.As<op::Reduce>()) {
      const int64_t length = std::ssize(*in_[0]) / node_.size().constant();
      Expr fold = (*in_[0])[i * length];
      for (int64_t j = 1; j < length; ++j)
        fold = Apply(reduce->fn, {fold, (*in_[0])[i * length + j]});
      return fold;
    }
    if (const auto* concat = node_.As<op::Concat>()) {
      List inner = position;
      size_t part = 0;
      for (Expr& along = inner[concat->axis];;
           along = along - node_.inputs[part++]->shape[concat->axis]) {
        if (along.constant() < node_.inputs[part]->shape[concat->axis].constant()) break;
      }
      return Read(part, inner);
    }
    List index;
    if (const auto* view = node_.As<op::View>()) {
      for (const Expr& condition : view->conditions) {
        if (sizes_.Less(condition.At(position), 0)) return in_[1]->front();
      }
      for (const Expr& e : view->index) index.push_back(e.At(position));
      return Read(0, index);
    }
    size_t next = 1;
    for (const std::optional<Expr>& e : node_.As<op::Gather>()->index) {
      const Expr given = e ? e->At(position) : (*in_[next++])[i];
      index.push_back(sizes_.Less(given, 0) ? given + node_.inputs[0]->shape[index.size()] : given);
    }
    return Read(0, index);
  }

  std::optional<Expr> Read(size_t input, const List& index) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const int64_t size = node_.inputs[input]->shape[axis].constant();
      const int64_t position = sizes_.Pin(index[axis]);
      if (position < 0 || position >= size) return std::nullopt;
      offset = offset * size + position;
    }
    return (*in_[input])[offset];
  }

  Expr Apply(Fn fn, const List& operands) {
    const DType type = node_.inputs.back()->dtype;
    if (fn == Fn::kSelect) return operands[sizes_.Equal(operands[0], 0) ? 2 : 1];
    // Sizes are taken not to wrap in these two types.
    const auto is_wide = [](DType t) { return t == DType::kI32 || t == DType::kI64; };
    if (std::ranges::any_of(operands, &Expr::HasSymbols) && is_wide(type) &&
        (is_wide(node_.dtype) || node_.dtype == DType::kBool)) {
      if (std::optional<Expr> value = Symbolic(fn, operands.front(), operands.back()))
        return *value;
    }
    std::vector<Tensor> scalars;
    for (const Expr& operand : operands) {
      const int64_t value = sizes_.Pin(operand);
      scalars.push_back(Tensor::FromInts(type, {}, {&value, 1}));
    }
    return EvaluateMap(fn, node_.dtype, scalars).IntAt(0);
  }

  std::optional<Expr> Symbolic(Fn fn, const Expr& a, const Expr& b) {
    const auto truth = [](bool value) { return Expr(value ? 1 : 0); };
    switch (fn) {
      case Fn::kCast:
        return node_.dtype == DType::kBool ? truth(!sizes_.Equal(a, 0)) : a;
      case Fn::kNeg:
        return -a;
      case Fn::kAbs:
        return Max(a, -a);
      case Fn::kSign:
        return Max(Min(a, 1), -1);
      case Fn::kAdd:
        return a + b;
      case Fn::kSub:
        return a - b;
      case Fn::kMul:
        return a * b;
      case Fn::kDiv:
        return TruncatedQuotient(a, b);
      case Fn::kRem:
        return sizes_.Equal(b, 0) ? 0 : a - b * TruncatedQuotient(a, b);
      case Fn::kMin:
        return Min(a, b);
      case Fn::kMax:
        return Max(a, b);
      case Fn::kEqual:
        return truth(sizes_.Equal(a, b));
      case Fn::kLess:
        return truth(sizes_.Less(a, b));
      case Fn::kLessEqual:
        return truth(!sizes_.Less(b, a));
      default:
        return std::nullopt;
    }
  }

  Expr TruncatedQuotient(const Expr& a, const Expr& b) {
    if (sizes_.Equal(b, 0)) return 0;
    const int a_sign = sizes_.Less(a, 0) ? -1 : 1;
    const int b_sign = sizes_.Less(b, 0) ? -1 : 1;
    return FloorDiv(a * a_sign, b * b_sign) * a_sign * b_sign;
  }

  const Node& node_;
  std::vector<const List*> in_;
  Sizes& sizes_;
};

}  // namespace

bool GraphBuilder::State::HasElements(const Node& node) {
  if (IsFloat(node.dtype) || std::ranges::any_of(node.shape, &Expr::HasSymbols) ||
      node.size().constant() > kMaxFoldedElements) {
    return false;
  }
  return node.Is<op::Constant>() || node.Is<op::Iota>() || node.Is<op::Map>() ||
         node.Is<op::View>() || node.Is<op::Concat>() || node.Is<op::Gather>() ||
         node.Is<op::Reduce>();
}

std::optional<std::vector<Expr>> GraphBuilder::Elements(Value x) {
  State& state = *state_;
  if (!status().ok() || !state.has_elements[x->id]) return std::nullopt;
  std::vector<Value> pending = {x};
  while (!pending.empty()) {
    const Value node = pending.back();
    if (state.elements.contains(node)) {
      pending.pop_back();
      continue;
    }
    std::vector<const List*> inputs;
    for (const Value input : node->inputs) {
      const auto known = state.elements.find(input);
      if (known == state.elements.end()) {
        pending.push_back(input);
      } else {
        inputs.push_back(&known->second);
      }
    }
    if (pending.back() != node) continue;
    std::optional<List> elements = ElementRules(*node, std::move(inputs), sizes()).Compute();
    if (!elements) return std::nullopt;
    state.elements.emplace(node, *std::move(elements));
  }
  return state.elements.at(x);
}

}  // namespace inferd
