// Element-wise nodes, and the identities that change no bit of their results.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/builder.h"
#include "engine/graph/builder_state.h"
#include "engine/graph/expr.h"
#include "engine/graph/expr_internals.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"

namespace inferd {
namespace {

// Tells 0.0 from -0.0.
bool IsExactly(Value x, double value) {
  const Tensor* uniform = AsUniform(x);
  return uniform != nullptr && uniform->DoubleAt(0) == value &&
         (!IsFloat(x->dtype) || std::signbit(uniform->DoubleAt(0)) == std::signbit(value));
}

// The operand that the node is equal to, if any.
Value EqualOperand(const Node& node) {
  const Value a = node.inputs.front();
  const Value b = node.inputs.back();
  const auto without = [&](double neutral) {
    return IsExactly(b, neutral) ? a : IsExactly(a, neutral) ? b : nullptr;
  };
  const Fn fn = node.As<op::Map>()->fn;
  switch (fn) {
    case Fn::kCast:
    case Fn::kBitcast:
      return a->dtype == node.dtype ? a : nullptr;
    case Fn::kNeg:
    case Fn::kNot:
      return a->Is(fn) ? a->inputs[0] : nullptr;
    case Fn::kFloor:
    case Fn::kCeil:
    case Fn::kRound:
      return IsFloat(node.dtype) ? nullptr : a;
    case Fn::kAdd:
      return without(-0.0);
    case Fn::kSub:
      return IsExactly(b, 0) ? a : nullptr;
    case Fn::kMul:
      return without(1);
    case Fn::kDiv:
    case Fn::kPow:
      return IsExactly(b, 1) ? a : nullptr;
    case Fn::kMin:
    case Fn::kMax:
      return a == b ? a : nullptr;
    case Fn::kAnd:
    case Fn::kOr: {
      if (node.dtype != DType::kBool) return nullptr;
      const double decisive = fn == Fn::kOr ? 1 : 0;
      return IsExactly(a, decisive) ? a : IsExactly(b, decisive) ? b : without(1 - decisive);
    }
    case Fn::kSelect:
      if (IsExactly(a, 1) || node.inputs[1] == b) return node.inputs[1];
      return IsExactly(a, 0) ? b : nullptr;
    default:
      return nullptr;
  }
}

// Symbols have no upper bound, so this takes each to be a very long axis.
int64_t Magnitude(const Expr& e) {
  return algebra::EvaluateWith(e, [](const Atom& atom) {
    return atom.kind == Atom::kSymbol ? int64_t{1} << 15 : Magnitude(atom.a);
  });
}

// Whether kernels can compute `e` in 32 bits.
bool FitsIndexArithmetic(const Expr& e) {
  constexpr int64_t kMaxSymbolicCoefficient = 1024;
  const bool is_static = ExprInternals::Summary(e).is_static;
  double total = std::abs(static_cast<double>(e.constant()));
  for (const Term& term : e.terms()) {
    const double coefficient = std::abs(static_cast<double>(term.coefficient));
    if (!is_static && coefficient > kMaxSymbolicCoefficient) return false;
    total += std::abs(static_cast<double>(Magnitude(algebra::FromTerm(term))));
  }
  return total < INT32_MAX;
}

std::optional<Expr> AsIota(Value x) {
  if (x->dtype != DType::kI64) return std::nullopt;
  std::optional<Expr> value;
  if (const auto* iota = x->As<op::Iota>()) value = iota->value;
  if (const Tensor* uniform = AsUniform(x)) value = uniform->IntAt(0);
  return value && FitsIndexArithmetic(*value) ? value : std::nullopt;
}

Value FoldIotas(const Node& node, GraphBuilder& builder) {
  if (std::ranges::none_of(node.inputs, [](Value x) { return x->Is<op::Iota>(); })) return nullptr;
  const std::optional<Expr> a = AsIota(node.inputs.front());
  const std::optional<Expr> b = AsIota(node.inputs.back());
  if (!a || !b) return nullptr;
  const auto iota = [&](const Expr& value) {
    return FitsIndexArithmetic(value) && value.complexity() <= 32
               ? builder.Add(op::Iota{value}, {}, node.dtype, node.shape)
               : nullptr;
  };
  const auto decide = [&](bool always, bool never) {
    return always || never
               ? builder.Broadcast(builder.Scalar(DType::kBool, always ? 1 : 0), node.shape)
               : nullptr;
  };
  switch (node.As<op::Map>()->fn) {
    case Fn::kNeg:
      return iota(-*a);
    case Fn::kAdd:
      return iota(*a + *b);
    case Fn::kSub:
      return iota(*a - *b);
    case Fn::kMul:
      return iota(*a * *b);
    case Fn::kEqual:
      return decide(*a == *b, IsNonNegative(*a - *b - 1) || IsNonNegative(*b - *a - 1));
    case Fn::kLess:
      return decide(IsNonNegative(*b - *a - 1), IsNonNegative(*a - *b));
    case Fn::kLessEqual:
      return decide(IsNonNegative(*b - *a), IsNonNegative(*a - *b - 1));
    default:
      return nullptr;
  }
}

// Computes the node once along the axes on which no operand varies, and broadcasts that.
Value Shrink(const Node& node, GraphBuilder& builder) {
  Shape small = node.shape;
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (std::ranges::all_of(node.inputs, [&](Value x) { return IsBroadcastAlong(x, axis); })) {
      small[axis] = 1;
    }
  }
  if (small == node.shape) return nullptr;
  const op::View narrow{Coords(small)};
  std::vector<Value> operands;
  for (const Value x : node.inputs) operands.push_back(builder.Add(narrow, {x}, x->dtype, small));
  const Value result = builder.Add(node.op, std::move(operands), node.dtype, small);
  return builder.Broadcast(result, node.shape);
}

}  // namespace

Value GraphBuilder::State::SimplifyMap(const Node& node) {
  if (node.Is(Fn::kCopy)) return nullptr;
  if (const Value operand = EqualOperand(node)) return operand;
  if (const Value folded = FoldIotas(node, builder)) return folded;
  const Value a = node.inputs[0];
  if (node.Is(Fn::kPow) && IsExactly(node.inputs[1], 2)) {
    return builder.Add(op::Map{Fn::kMul}, {a, a}, node.dtype, node.shape);
  }
  if (node.Is(Fn::kCast) && a->Is(Fn::kCast) && a->inputs[0]->dtype == DType::kBool) {
    return builder.Cast(a->inputs[0], node.dtype);
  }
  return Shrink(node, builder);
}

std::optional<Expr> GraphBuilder::State::BroadcastSize(const Expr& a, const Expr& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (sizes.Example(a) == sizes.Example(b) && sizes.Equal(a, b)) return b.AsConstant() ? b : a;
  if (sizes.Example(a) == 1 && sizes.Equal(a, 1)) return b;
  if (sizes.Equal(b, 1)) return a;
  return std::nullopt;
}

Value GraphBuilder::Map(Fn fn, std::vector<Value> operands) {
  if (operands.empty()) return state_->Reject("a function has no operands", DType::kF32, {});
  const DType dtype = IsPredicate(fn) ? DType::kBool : operands.back()->dtype;
  Shape shape;
  for (const Value x : operands) {
    if (x->shape.size() > shape.size())
      shape.insert(shape.begin(), x->shape.size() - shape.size(), 1);
    const size_t skip = shape.size() - x->shape.size();
    for (size_t axis = 0; axis < x->shape.size(); ++axis) {
      const std::optional<Expr> size = state_->BroadcastSize(shape[skip + axis], x->shape[axis]);
      if (!size) {
        return state_->Reject(absl::StrCat("cannot broadcast ", ExampleShape(sizes(), shape),
                                           " with ", ExampleShape(sizes(), x->shape)),
                              dtype, shape);
      }
      shape[skip + axis] = *size;
    }
  }
  for (Value& x : operands) x = Broadcast(x, shape);
  return Add(op::Map{fn}, std::move(operands), dtype, std::move(shape));
}

Value GraphBuilder::Cast(Value x, DType dtype) {
  return Add(op::Map{Fn::kCast}, {x}, dtype, x->shape);
}

Value GraphBuilder::Bitcast(Value x, DType dtype) {
  return Add(op::Map{Fn::kBitcast}, {x}, dtype, x->shape);
}

}  // namespace inferd
