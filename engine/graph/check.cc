#include "engine/graph/check.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/graph.h"
#include "engine/graph/saturating.h"

namespace inferd {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 48;  // Views may be far larger than memory.

using Axes = std::span<const Expr>;

bool Same(Axes a, Axes b) { return std::ranges::equal(a, b); }

bool IsFold(Fn fn) { return fn == Fn::kAdd || fn == Fn::kMul || fn == Fn::kMin || fn == Fn::kMax; }

bool Accepts(Fn fn, DType type) {
  if (fn >= Fn::kSqrt && fn <= Fn::kErfc) return IsFloat(type);
  if (fn == Fn::kNot || (fn >= Fn::kAnd && fn <= Fn::kShiftRight)) return !IsFloat(type);
  return true;
}

// Each call returns what is wrong with the node, or null.
struct Checker {
  const Node& node;
  const std::vector<Value>& in = node.inputs;

  static const char* Need(bool holds, const char* problem) { return holds ? nullptr : problem; }

  const char* operator()(const op::Input&) const {
    return Need(in.empty(), "an input has operands");
  }

  const char* operator()(const op::Constant& op) const {
    const Tensor& tensor = op.tensor;
    return Need(in.empty() && tensor.dtype == node.dtype &&
                    Shape(tensor.dims.begin(), tensor.dims.end()) == node.shape &&
                    std::cmp_equal(tensor.size() * SizeOf(tensor.dtype), tensor.bytes.size()),
                "a constant's data does not match its type and shape");
  }

  const char* operator()(const op::Iota&) const {
    return Need(in.empty() && node.dtype == DType::kI64, "an iota is INT64, without operands");
  }

  const char* operator()(const op::Map& op) const {
    if (std::cmp_not_equal(in.size(), Arity(op.fn))) return "wrong number of operands";
    const DType type = in.back()->dtype;
    for (size_t i = 0; i < in.size(); ++i) {
      if (in[i]->shape != node.shape) return "operands differ in shape";
      const DType expected = op.fn == Fn::kSelect && i == 0 ? DType::kBool : type;
      if (in[i]->dtype != expected) return "operands differ in type";
    }
    if (!Accepts(op.fn, type)) return "the function is not defined for this type";
    if (op.fn == Fn::kCast) return nullptr;
    return Need(op.fn == Fn::kBitcast ? SizeOf(node.dtype) == SizeOf(type)
                                      : node.dtype == (IsPredicate(op.fn) ? DType::kBool : type),
                "wrong result type");
  }

  const char* operator()(const op::View& op) const {
    if (in.size() != (op.conditions.empty() ? 1 : 2)) return "wrong number of operands to a view";
    if (in.size() == 2 && (in[1]->rank() != 0 || in[1]->dtype != node.dtype)) {
      return "the fill value must be a scalar of the tensor's type";
    }
    return Need(in[0]->dtype == node.dtype && op.index.size() == in[0]->shape.size(),
                "a view needs one index for each axis");
  }

  const char* operator()(const op::Concat& op) const {
    if (in.empty() || in.size() > op::kMaxConcatInputs) return "wrong number of parts";
    if (op.axis < 0 || op.axis >= node.rank()) return "the axis is out of range";
    Expr total;
    for (const Value part : in) {
      if (part->dtype != node.dtype || part->rank() != node.rank())
        return "parts differ in type or rank";
      Shape shape = part->shape;
      total = total + std::exchange(shape[op.axis], node.shape[op.axis]);
      if (shape != node.shape) return "parts differ in shape";
    }
    return Need(total == node.shape[op.axis], "the parts do not add up to the result");
  }

  const char* Indices(const std::vector<std::optional<Expr>>& index, size_t first,
                      const Shape& shape) const {
    if (in.size() != first + std::ranges::count(index, std::optional<Expr>()) ||
        index.size() != in[0]->shape.size()) {
      return "one index is needed for each axis";
    }
    for (size_t i = first; i < in.size(); ++i) {
      if (in[i]->dtype != DType::kI32 && in[i]->dtype != DType::kI64)
        return "indices must be INT32 or INT64";
      if (in[i]->shape != shape) return "indices have the wrong shape";
    }
    return Need(in[0]->dtype == node.dtype, "wrong result type");
  }

  const char* operator()(const op::Gather& op) const { return Indices(op.index, 1, node.shape); }

  const char* operator()(const op::Scatter& op) const {
    if (in.size() < 2 || in[1]->dtype != node.dtype || in[0]->shape != node.shape) {
      return "updates must have the tensor's type";
    }
    if (op.combine && (Arity(*op.combine) != 2 || IsPredicate(*op.combine) ||
                       !Accepts(*op.combine, node.dtype))) {
      return "the function cannot combine updates";
    }
    return Indices(op.index, 2, in[1]->shape);
  }

  const char* operator()(const op::Reduce& op) const {
    return Need(in.size() == 1 && IsFold(op.fn) && in[0]->dtype == node.dtype && op.axes >= 0 &&
                    in[0]->rank() == node.rank() + op.axes &&
                    Same(Axes(in[0]->shape).first(node.rank()), node.shape),
                "malformed reduction");
  }

  const char* operator()(const op::Scan& op) const {
    return Need(in.size() == 1 && IsFold(op.fn) && in[0]->dtype == node.dtype && node.rank() > 0 &&
                    in[0]->shape == node.shape,
                "malformed scan");
  }

  const char* operator()(const op::ArgSort&) const {
    return Need(in.size() == 1 && node.dtype == DType::kI64 && node.rank() > 0 &&
                    in[0]->shape == node.shape,
                "malformed sort");
  }

  const char* operator()(const op::MatMul& op) const {
    if (in.size() != 2 || std::min({op.batch, op.m, op.n, op.k}) < 0 ||
        in[0]->rank() != op.batch + op.m + op.k || in[1]->rank() != op.batch + op.n + op.k ||
        node.rank() != op.batch + op.m + op.n) {
      return "the factors of a product have the wrong ranks";
    }
    const Axes a = in[0]->shape;
    const Axes b = in[1]->shape;
    const Axes out = node.shape;
    if (!Same(a.last(op.k), b.last(op.k)) || !Same(a.first(op.batch), b.first(op.batch)) ||
        !Same(a.first(op.batch + op.m), out.first(op.batch + op.m)) ||
        !Same(b.subspan(op.batch, op.n), out.last(op.n))) {
      return "the factors of a product do not match in shape";
    }
    const DType type = in[0]->dtype;
    const bool widens = node.dtype == DType::kF32 && (type == DType::kF16 || type == DType::kBF16);
    return Need(in[1]->dtype == type && (node.dtype == type || widens),
                "the factors of a product differ in type");
  }

  const char* operator()(const op::ReadSize&) const {
    return Need(in.size() == 1 && in[0]->rank() == 0 && in[0]->dtype == DType::kI64,
                "a size must be an INT64 scalar");
  }

  const char* operator()(const op::Loop& op) const {
    if (op.body == nullptr || op.body->inputs.size() != in.size() ||
        op.carried < (op.stop_when_false ? 1 : 0) ||
        std::cmp_greater(op.carried, std::min(in.size(), op.body->outputs.size()))) {
      return "a loop's body has the wrong number of inputs or outputs";
    }
    for (size_t i = 0; i < in.size(); ++i) {
      if (op.body->inputs[i]->dtype != in[i]->dtype ||
          (std::cmp_less(i, op.carried) && op.body->outputs[i]->dtype != in[i]->dtype)) {
        return "a loop's value changes its type";
      }
    }
    return nullptr;
  }

  const char* operator()(const op::Host& op) const {
    return Need(op.run != nullptr, "a host node has no function");
  }

  const char* operator()(const op::Result& op) const {
    if (in.size() != 1 || op.index < 0) return "malformed result";
    const auto* loop = in[0]->As<op::Loop>();
    return Need(loop != nullptr ? std::cmp_less(op.index, loop->body->outputs.size())
                                : in[0]->Is<op::Host>(),
                "there is no such result");
  }
};

}  // namespace

absl::Status CheckShape(const Shape& shape, std::span<const int64_t> symbols) {
  if (std::ssize(shape) > kMaxAxes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a tensor has ", shape.size(), " axes; the limit is ", kMaxAxes));
  }
  Dims dims;
  int64_t extent = 1;  // Empty axes aside, since strides are computed for empty tensors too.
  for (const Expr& size : shape) {
    dims.push_back(size.Evaluate(symbols));
    extent = SaturatingMul(extent, std::max<int64_t>(dims.back(), 1));
  }
  const bool negative = std::ranges::any_of(dims, [](int64_t dim) { return dim < 0; });
  if (!negative && extent <= kMaxElements) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a tensor of shape [", absl::StrJoin(dims, ", "),
                   negative ? "] has a negative size" : "] is too large"));
}

absl::Status CheckOperands(const Node& node) {
  const char* problem = std::visit(Checker{node}, node.op);
  if (problem == nullptr) return absl::OkStatus();
  const auto format = [](std::string* out, Value input) {
    absl::StrAppend(out, DTypeName(input->dtype), ShapeToString(input->shape));
  };
  const auto* map = node.As<op::Map>();
  return absl::InvalidArgumentError(absl::StrCat(problem, ": ", map ? FnName(map->fn) : "", "(",
                                                 absl::StrJoin(node.inputs, ", ", format), ")"));
}

}  // namespace inferd
