#include <cstdint>
#include <optional>

#include "engine/graph/builder.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"

namespace inferd {

Expr Sizes::NewSymbol(int64_t example, std::optional<int64_t> min) {
  examples.push_back(example);
  return Expr::Symbol(static_cast<int>(examples.size()) - 1, min);
}

int64_t Sizes::Example(const Expr& e) const { return e.Evaluate(examples); }

bool Sizes::Equal(const Expr& a, const Expr& b) {
  if (a == b) return true;
  Expr difference = a - b;
  if (difference.AsConstant()) return false;
  // One sign for both orders of the operands, so that the guard is recorded once.
  if (difference.terms().back().coefficient < 0) difference = -difference;
  const bool equal = Example(a) == Example(b);
  if (equal || !(IsNonNegative(difference - 1) || IsNonNegative(-difference - 1))) {
    Record(equal ? Guard::kZero : Guard::kNonZero, difference);
  }
  return equal;
}

bool Sizes::Less(const Expr& a, const Expr& b) {
  const bool less = Example(a) < Example(b);
  const Expr margin = less ? b - a - 1 : a - b;
  if (!margin.AsConstant() && !IsNonNegative(margin)) Record(Guard::kNonNegative, margin);
  return less;
}

int64_t Sizes::Pin(const Expr& e) {
  const int64_t value = Example(e);
  Equal(e, value);
  return value;
}

void Sizes::Record(Guard::Kind kind, const Expr& value) {
  const auto [entry, is_new] = positions_.try_emplace({kind, value}, guards.size());
  size_t& position = entry->second;
  if (!is_new && position < guards.size() && guards[position].kind == kind &&
      guards[position].value == value) {
    return;
  }
  position = guards.size();
  guards.push_back({.kind = kind, .value = value, .origin = origin});
}

}  // namespace inferd
