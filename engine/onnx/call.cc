#include "engine/onnx/call.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

template <typename T>
const T& OrEmpty(const T* value) {
  static const absl::NoDestructor<T> empty;
  return value != nullptr ? *value : *empty;
}

}  // namespace

Array Call::Refuse(const absl::Status& error) const { return {builder(), builder().Fail(error)}; }

Array Call::Unsupported(std::string_view feature) const {
  return Refuse(absl::UnimplementedError(absl::StrCat("unsupported: ", feature)));
}

const Item& Call::item(int i) const {
  return OrEmpty(i < std::ssize(inputs_) ? &inputs_[i] : nullptr);
}

Array Call::input(int i) const {
  return item(i).tensor ? item(i).tensor : Fail("needs a tensor as input ", i);
}

std::vector<Array> Call::inputs() const {
  std::vector<Array> all = {input(0)};
  for (int i = 1; i < std::ssize(inputs_); ++i) all.push_back(input(i));
  return all;
}

const std::vector<Array>& Call::sequence(int i) const {
  if (item(i).sequence == nullptr) Fail("needs a sequence as input ", i);
  return OrEmpty(item(i).sequence.get());
}

template <typename T>
const T* Call::Find(std::string_view name, bool required) const {
  const Attribute* attribute = scope_.FindAttribute(node_, name);
  const T* value = attribute == nullptr ? nullptr : std::get_if<T>(&attribute->value);
  if (attribute == nullptr && required) Fail("needs the attribute ", name);
  if (attribute != nullptr && value == nullptr) Fail("the attribute ", name, " has the wrong type");
  return value;
}

bool Call::Has(std::string_view name) const { return scope_.FindAttribute(node_, name) != nullptr; }

int64_t Call::Int(std::string_view name, std::optional<int64_t> otherwise) const {
  const auto* value = Find<int64_t>(name, !otherwise);
  return value != nullptr ? *value : otherwise.value_or(1);
}

bool Call::Flag(std::string_view name, bool otherwise) const {
  return Int(name, otherwise ? 1 : 0) != 0;
}

int64_t Call::Positive(std::string_view name, std::optional<int64_t> otherwise) const {
  const int64_t value = Int(name, otherwise);
  if (value > 0 && value <= std::numeric_limits<int32_t>::max()) return value;
  Fail(name, " cannot be ", value);
  return 1;
}

double Call::Float(std::string_view name, std::optional<double> otherwise) const {
  const auto* value = Find<double>(name, !otherwise);
  return value != nullptr ? *value : otherwise.value_or(0);
}

std::string_view Call::String(std::string_view name, std::string_view otherwise) const {
  const auto* value = Find<std::string>(name, false);
  return value != nullptr ? *value : otherwise;
}

std::vector<int64_t> Call::Ints(std::string_view name) const {
  return OrEmpty(Find<std::vector<int64_t>>(name, false));
}

std::vector<double> Call::Floats(std::string_view name) const {
  return OrEmpty(Find<std::vector<double>>(name, false));
}

std::vector<std::string> Call::Strings(std::string_view name) const {
  return OrEmpty(Find<std::vector<std::string>>(name, false));
}

DType Call::Type(std::string_view name, std::optional<DType> otherwise) const {
  const int64_t number = Int(name, otherwise ? std::optional<int64_t>(0) : std::nullopt);
  if (number == 0 && otherwise) return *otherwise;
  const absl::StatusOr<DType> type = FromOnnxType(number);
  if (!type.ok()) Unsupported(type.status().message());
  return type.value_or(DType::kF32);
}

Item Call::Constant(std::string_view name) const {
  const auto* value = Find<TensorDef>(name, true);
  return value != nullptr ? scope_.Constant(*value) : Fail("");
}

const GraphDef& Call::Subgraph(std::string_view name) const {
  return OrEmpty(OrEmpty(Find<std::shared_ptr<GraphDef>>(name, true)).get());
}

std::string_view Call::Choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  const std::string_view value = String(name);
  if (std::ranges::find(choices, value) != choices.end()) return value;
  if (!value.empty())
    Fail(name, " is ", Quote(value), ", not one of ", absl::StrJoin(choices, ", "));
  return *choices.begin();
}

std::vector<Expr> Call::SizeList(std::string_view name, int input) const {
  if (optional(input)) return read().Sizes(optional(input));
  const std::vector<int64_t> values = Ints(name);
  return {values.begin(), values.end()};
}

std::vector<int64_t> Call::IntList(std::string_view name, int input) const {
  return optional(input) ? read().Ints(optional(input)) : Ints(name);
}

Axes Call::CheckAxes(std::span<const int64_t> axes, int rank) const {
  Axes checked;
  for (const int64_t axis : axes) {
    const int64_t at = axis < 0 ? axis + rank : axis;
    if (at < 0 || at >= rank || std::ranges::contains(checked, at)) {
      Fail("axes [", Escape(absl::StrJoin(axes, ", ")), "] do not fit a tensor of rank ", rank);
      return {};
    }
    checked.push_back(static_cast<int>(at));
  }
  return checked;
}

Outputs Call::Lower(std::string_view op) {
  const Operator* found = FindOperator(op);
  return found != nullptr ? found->lower(*this) : Unsupported(Escape(op));
}

Array Call::LowerOn(std::string_view op, std::vector<Item> inputs) const {
  const Outputs outputs = Call(node_, std::move(inputs), &scope_).Lower(op);
  return failed() ? Fail("") : outputs.items[0].tensor;
}

}  // namespace inferd::importer
