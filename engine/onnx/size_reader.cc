#include "engine/onnx/size_reader.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/dtype.h"
#include "engine/graph/evaluator.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxListLength = 4096;

// Bounds on the host's work to compute an example. Past them it is guessed.
constexpr int64_t kMaxEvaluatedElements = 1 << 16;
constexpr int kMaxEvaluatedDepth = 256;

// How far ReadTerms() follows arithmetic. Each level can double the reads.
constexpr int kMaxTermDepth = 5;

int64_t ListLength(const Array& x) {
  const int64_t length = x.builder().sizes().Pin(x.size());
  if (length <= kMaxListLength) return length;
  x.Fail(absl::StrCat(x.ToString(), " is too long for a list of sizes"));
  return 0;
}

Array Element(const Array& x, int64_t position) {
  return x.View({}, Unflatten(position, x.shape()));
}

// The function and the two operands that give an int64 scalar, if it is simple arithmetic.
std::optional<std::tuple<Fn, Array, Array>> AsArithmetic(const Array& scalar) {
  const auto* view = scalar.value()->As<op::View>();
  if (scalar.dtype() != DType::kI64 || (view != nullptr && !view->conditions.empty())) return {};
  const Value node = view != nullptr ? scalar.value()->inputs[0] : scalar.value();
  const Index place = view != nullptr ? view->index : Index();
  const auto operand = [&](int input, const Index& rest) {
    return Array(scalar.builder(), node->inputs[input]).View({}, Join({place, rest}));
  };
  for (const Fn fn : {Fn::kAdd, Fn::kSub, Fn::kMin, Fn::kMax}) {
    if (node->Is(fn)) return {{fn, operand(0, {}), operand(1, {})}};
    const auto* reduce = node->As<op::Reduce>();
    if (reduce != nullptr && reduce->fn == fn && reduce->axes == 1 &&
        node->inputs[0]->shape.back() == 2) {
      return {{fn, operand(0, {0}), operand(0, {1})}};
    }
  }
  return {};
}

}  // namespace

std::optional<std::vector<Expr>> KnownElements(const Array& x) {
  if (IsFloat(x.dtype())) return std::nullopt;
  const auto* constant = x.value()->As<op::Constant>();
  if (constant == nullptr || constant->tensor.size() > kMaxListLength) {
    return x.builder().Elements(x.value());
  }
  std::vector<Expr> elements(constant->tensor.size());
  for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = constant->tensor.IntAt(i);
  return elements;
}

std::vector<Expr> SizeReader::Sizes(const Array& x, int64_t guess) {
  if (auto known = KnownElements(x)) return *std::move(known);
  if (IsFloat(x.dtype())) x.Fail(absl::StrCat("needs integers, not ", x.ToString()));
  std::vector<Expr> sizes(ListLength(x));
  for (int64_t i = 0; i < std::ssize(sizes); ++i) sizes[i] = ReadTerms(Element(x, i), guess, 0);
  return sizes;
}

std::vector<int64_t> SizeReader::Ints(const Array& x, int64_t guess) {
  std::vector<int64_t> values;
  for (const Expr& size : Sizes(x, guess)) values.push_back(builder_.sizes().Pin(size));
  return values;
}

Array SizeReader::Single(const Array& x) {
  if (builder_.sizes().Equal(x.size(), 1)) return x.Reshape({});
  return x.Fail(absl::StrCat("needs one value, not ", x.ToString()));
}

Expr SizeReader::Size(const Array& x, int64_t guess) {
  const std::vector<Expr> sizes = Sizes(Single(x), guess);
  return sizes.empty() ? 1 : sizes[0];
}

int64_t SizeReader::Int(const Array& x, int64_t guess) {
  return builder_.sizes().Pin(Size(x, guess));
}

Expr SizeReader::Count(const Array& x, int64_t guess) { return Read(Single(x), guess, 0); }

bool SizeReader::Bool(const Array& x, bool guess) {
  return !builder_.sizes().Equal(Size(x.Cast(DType::kBool), guess ? 1 : 0), 0);
}

std::vector<double> SizeReader::Numbers(const Array& x, double guess) {
  std::vector<double> numbers;
  if (!IsFloat(x.dtype())) {
    for (const int64_t value : Ints(x, static_cast<int64_t>(guess))) {
      numbers.push_back(static_cast<double>(value));
    }
  } else if (const std::optional<Tensor> known = x.builder().Known(x.value())) {
    numbers.resize(ListLength(x));
    for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = known->DoubleAt(i);
  } else if (x.dtype() == DType::kF64) {
    for (const int64_t bits : Ints(x.Bitcast(DType::kI64), std::bit_cast<int64_t>(guess))) {
      numbers.push_back(std::bit_cast<double>(bits));
    }
  } else {
    const auto guess_bits = std::bit_cast<int32_t>(static_cast<float>(guess));
    for (const int64_t bits : Ints(x.Wide().Bitcast(DType::kI32), guess_bits)) {
      numbers.push_back(std::bit_cast<float>(static_cast<int32_t>(bits)));
    }
  }
  return numbers;
}

double SizeReader::Number(const Array& x, double guess) {
  const std::vector<double> numbers = Numbers(Single(x), guess);
  return numbers.empty() ? guess : numbers[0];
}

bool SizeReader::DependsOnData(const Expr& e) const {
  return std::ranges::any_of(symbols_, [&](int symbol) { return e.HasSymbol(symbol); });
}

void SizeReader::StopAtLastRead() {
  std::vector<Guard>& guards = builder_.sizes().guards;
  guards.resize(guards_at_last_read_);
  for (const Guard::Kind kind : {Guard::kZero, Guard::kNonZero}) {
    guards.push_back({kind, last_read_, builder_.sizes().origin});
  }
}

// Sizes that are computed from the same data, such as a box's corners and its width, keep their
// relations only if that data is what is read. Guesses of them then agree with each other too.
Expr SizeReader::ReadTerms(const Array& scalar, int64_t guess, int depth) {
  const auto terms = depth < kMaxTermDepth ? AsArithmetic(scalar) : std::nullopt;
  if (!terms || &scalar.builder() != &builder_ || OnExamples(scalar.value(), 0)) {
    return Read(scalar, guess, {});
  }
  const auto& [fn, left, right] = *terms;
  const Expr a = ReadTerms(left, guess, depth + 1);
  const Expr b = ReadTerms(right, guess, depth + 1);
  return fn == Fn::kAdd ? a + b : fn == Fn::kSub ? a - b : fn == Fn::kMin ? Min(a, b) : Max(a, b);
}

Expr SizeReader::Read(const Array& scalar, int64_t guess, std::optional<int64_t> min) {
  const Array x = scalar.Cast(DType::kI64);
  if (const auto known = KnownElements(x); known && known->size() == 1) return known->front();
  if (&x.builder() != &builder_) x.Fail("a loop's body cannot wait for a size");
  if (!x.builder().status().ok()) return guess;
  if (const auto found = read_.find(x.value()); found != read_.end()) return found->second;

  int64_t example = guess;
  if (const std::optional<Tensor> computed = OnExamples(x.value(), 0)) {
    example = computed->IntAt(0);
    if (x.value()->is_constant) return example;
  } else if (symbols_.size() < known_.size()) {
    example = known_[symbols_.size()];
  } else {
    guessed_ = true;
  }
  symbols_.push_back(static_cast<int>(builder_.sizes().examples.size()));
  last_read_ = builder_.ReadSize(x.value(), std::max(example, min.value_or(example)), min);
  guards_at_last_read_ = builder_.sizes().guards.size();
  return read_[x.value()] = last_read_;
}

std::optional<Tensor> SizeReader::OnExamples(Value value, int depth) {
  if (const auto* constant = value->As<op::Constant>()) return constant->tensor;
  if (const auto found = on_examples_.find(value); found != on_examples_.end())
    return found->second;
  on_examples_[value] = std::nullopt;
  if (value->Is<op::Input>() || value->Is<op::Result>() || depth > kMaxEvaluatedDepth ||
      builder_.sizes().Example(value->size()) > kMaxEvaluatedElements) {
    return std::nullopt;
  }
  std::vector<Tensor> inputs;
  for (const Value input : value->inputs) {
    std::optional<Tensor> tensor = OnExamples(input, depth + 1);
    if (!tensor) return std::nullopt;
    inputs.push_back(*std::move(tensor));
  }
  const absl::StatusOr<Tensor> result = EvaluateNode(*value, inputs, builder_.sizes().examples);
  if (!result.ok()) return std::nullopt;
  return on_examples_[value] = *result;
}

}  // namespace inferd::importer
