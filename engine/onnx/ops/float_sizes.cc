#include "engine/onnx/ops/float_sizes.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/onnx/size_reader.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxSizes = 16;
constexpr int64_t kMaxDenominator = 1024;
constexpr int64_t kMaxNumerator = 1 << 22;  // Well inside the integers that fp32 holds.
constexpr int kMaxSteps = 256;

struct Fraction {
  Expr numerator;
  int64_t denominator = 1;

  // A float holds a quotient exactly only if it is by a power of two. Any other is good for
  // nothing but rounding to an integer.
  bool IsExact() const { return std::has_single_bit<uint64_t>(denominator); }
};

class Tracer {
 public:
  explicit Tracer(GraphBuilder& builder) : builder_(builder) {}

  // The element at a row-major offset.
  std::optional<Fraction> At(Value x, int64_t offset) {
    const std::optional<int64_t> size = x->size().AsConstant();
    if (++steps_ > kMaxSteps || !size || *size > kMaxSizes || offset < 0 || offset >= *size)
      return {};
    if (!IsFloat(x->dtype)) {
      const auto elements = KnownElements({builder_, x});
      return elements ? std::optional(Fraction{(*elements)[offset]}) : std::nullopt;
    }
    if (SizeOf(x->dtype) < 4) return {};
    if (const auto* constant = x->As<op::Constant>()) return Of(constant->tensor.DoubleAt(offset));
    if (const auto* view = x->As<op::View>(); view != nullptr && view->conditions.empty()) {
      const auto source = SourceOffset(x).At(Unflatten(offset, x->shape)).AsConstant();
      return source ? At(x->inputs[0], *source) : std::nullopt;
    }
    if (x->Is<op::Concat>() && x->rank() == 1) {
      for (const Value part : x->inputs) {
        const int64_t length = part->size().AsConstant().value_or(kMaxSizes);
        if (offset < length) return At(part, offset);
        offset -= length;
      }
    }
    return x->Is<op::Map>() ? OfMap(x, offset) : std::nullopt;
  }

  // What has been traced is right only while its numbers stay small.
  void GuardRange() {
    for (const Expr& numerator : numerators_) {
      builder_.sizes().Less(numerator, kMaxNumerator);
      builder_.sizes().Less(-kMaxNumerator, numerator);
    }
  }

 private:
  static std::optional<Fraction> Of(double value) {
    for (int64_t denominator = 1; denominator <= kMaxDenominator; denominator *= 2) {
      const double numerator = value * static_cast<double>(denominator);
      if (std::abs(numerator) < kMaxNumerator && numerator == std::floor(numerator)) {
        return Fraction{static_cast<int64_t>(numerator), denominator};
      }
    }
    return std::nullopt;
  }

  std::optional<Fraction> OfMap(Value x, int64_t offset) {
    const std::optional<Fraction> a = At(x->inputs[0], offset);
    if (!a || !InRange(*a)) return std::nullopt;
    if (x->Is(Fn::kCast)) return a;
    if (x->Is(Fn::kNeg)) return Fraction{-a->numerator, a->denominator};
    if (x->Is(Fn::kFloor)) return Fraction{FloorDiv(a->numerator, a->denominator)};
    if (x->Is(Fn::kCeil)) return Fraction{CeilDiv(a->numerator, a->denominator)};
    const std::optional<Fraction> b =
        x->inputs.size() == 2 ? At(x->inputs[1], offset) : std::nullopt;
    if (!b || !InRange(*b) || !a->IsExact() || !b->IsExact()) return std::nullopt;

    const Expr left = a->numerator * b->denominator;
    const Expr right = b->numerator * a->denominator;
    const int64_t common = a->denominator * b->denominator;
    std::optional<Fraction> result;
    if (x->Is(Fn::kAdd)) result = {left + right, common};
    if (x->Is(Fn::kSub)) result = {left - right, common};
    if (x->Is(Fn::kMin)) result = {Min(left, right), common};
    if (x->Is(Fn::kMax)) result = {Max(left, right), common};
    if (x->Is(Fn::kMul)) result = {a->numerator * b->numerator, common};
    if (x->Is(Fn::kDiv) && right.AsConstant() > 0) result = {left, *right.AsConstant()};
    return result && InRange(*result) ? result : std::nullopt;
  }

  bool InRange(const Fraction& value) {
    const int64_t example = builder_.sizes().Example(value.numerator);
    numerators_.push_back(value.numerator);
    return value.denominator <= kMaxDenominator && example > -kMaxNumerator &&
           example < kMaxNumerator;
  }

  GraphBuilder& builder_;
  int steps_ = 0;
  std::vector<Expr> numerators_;
};

}  // namespace

Array CastKeepingSizes(const Array& x, DType dtype) {
  const std::optional<int64_t> size = x.size().AsConstant();
  if (!IsFloat(x.dtype()) || (dtype != DType::kI64 && dtype != DType::kI32) || !size ||
      *size > kMaxSizes || x.value()->is_constant) {
    return x.Cast(dtype);
  }
  Tracer tracer(x.builder());
  std::vector<Expr> sizes;
  for (int64_t i = 0; i < *size; ++i) {
    const std::optional<Fraction> value = tracer.At(x.value(), i);
    if (!value) return x.Cast(dtype);
    const auto& [numerator, denominator] = *value;
    const bool negative = denominator != 1 && x.builder().sizes().Less(numerator, 0);
    sizes.push_back(negative ? CeilDiv(numerator, denominator) : FloorDiv(numerator, denominator));
  }
  tracer.GuardRange();
  return Array(x.builder(), x.builder().SizeVector(sizes)).Reshape(x.shape()).Cast(dtype);
}

}  // namespace inferd::importer
