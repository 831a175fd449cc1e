// Intervals, symbolic bounds and proofs of sign.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/graph/expr_internals.h"
#include "engine/graph/saturating.h"

namespace inferd {
namespace algebra {
namespace {

constexpr int64_t kUnbounded = Interval::kUnbounded;

bool IsOpen(int64_t end) { return end <= -kUnbounded || end >= kUnbounded; }

Interval operator*(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({SaturatingMul(a.low, b.low), SaturatingMul(a.low, b.high),
                   SaturatingMul(a.high, b.low), SaturatingMul(a.high, b.high)});
  return {low, high};
}

Interval QuotientRange(Interval a, Interval b) {
  b = {std::max<int64_t>(b.low, 1), std::max<int64_t>(b.high, 1)};
  return {a.low <= -kUnbounded ? a.low : FloorQuotient(a.low, a.low < 0 ? b.low : b.high),
          a.high >= kUnbounded ? a.high : FloorQuotient(a.high, a.high < 0 ? b.high : b.low)};
}

// The atom to eliminate first: one that occurs inside no other.
Atom Outermost(const Expr& e) {
  const auto rank = [](const Atom& atom) {
    return std::tuple(HasVariables(atom), Depth(atom), atom.kind);
  };
  const Atom* best = &e.terms()[0].factors[0];
  for (const Term& term : e.terms()) {
    for (const Atom& atom : term.factors) {
      if (rank(atom) > rank(*best)) best = &atom;
    }
  }
  return *best;
}

// Whether a number is so large that arithmetic on it may have saturated.
bool HasHugeNumbers(const Expr& e) {
  const auto huge = [](int64_t n) { return n > INT64_MAX / 4 || n < INT64_MIN / 4; };
  return huge(e.constant()) ||
         std::ranges::any_of(e.terms(), [&](const Term& term) { return huge(term.coefficient); });
}

// Proves by replacing one atom after another with the bound that makes the expression least.
class Prover {
 public:
  explicit Prover(const Expr& context) { Learn(context); }

  bool NonNegative(const Expr& e) {
    const Interval range = Range(e);
    if (range.low >= 0) return true;
    if (range.high < 0 || e.terms().empty() || --steps_ < 0 || HasHugeNumbers(e)) return false;
    if (e.HasVariables()) {
      const std::optional<Expr> least = Bound(e, /*upper=*/false);
      if (least && NonNegative(*least)) return true;
      // The bound treats atoms as unrelated, which loses nothing if they are plain variables.
      if (least && Outermost(e).kind == Atom::kVariable) return false;
    } else if (FollowsFromFacts(e)) {
      return true;
    }
    return Eliminate(Outermost(e), e);
  }

  std::optional<Expr> Bound(const Expr& expr, bool upper) {
    Expr e = ToDigits(expr);
    while (e.HasVariables()) {
      if (--steps_ < 0) return std::nullopt;
      const Atom atom = Outermost(e);
      const auto [slope, rest] = Divide(e, Expr::FromAtom(atom));
      const bool rises = NonNegative(slope);
      if (!rises && !NonNegative(-slope)) return std::nullopt;
      const std::optional<Expr> end = Bound(atom, rises == upper);
      if (!end) return std::nullopt;
      e = rest + slope * *end;
    }
    return e;
  }

 private:
  // Extents and divisors are positive wherever the expression has a value, even ones like H - 2.
  void Learn(const Expr& e) {
    if (ExprInternals::Summary(e).is_static) return;
    for (const Term& term : e.terms()) {
      for (const Atom& atom : term.factors) {
        if (atom.kind == Atom::kSymbol) continue;
        if (atom.kind == Atom::kVariable) {
          Assume(atom.a);
          continue;
        }
        if (atom.kind == Atom::kFloorDiv && HasVariables(atom)) Assume(atom.b);
        Learn(atom.a);
        Learn(atom.b);
      }
    }
  }

  void Assume(const Expr& positive) {
    if (positive.HasSymbols() && !positive.HasVariables() && Range(positive).low < 1 &&
        std::ranges::find(positive_, positive) == positive_.end()) {
      positive_.push_back(positive);
    }
  }

  bool FollowsFromFacts(const Expr& e) {
    return std::ranges::any_of(positive_, [&](const Expr& fact) {
      const auto [quotient, remainder] = Divide(e, fact);
      return quotient != 0 && NonNegative(quotient) && NonNegative(quotient + remainder);
    });
  }

  std::optional<Expr> Bound(const Atom& atom, bool upper) {
    if (atom.kind == Atom::kVariable) return upper ? atom.a - 1 : 0;
    const std::optional<Expr> a = Bound(atom.a, upper);
    if (atom.kind == Atom::kFloorDiv) {
      if (a && !atom.b.HasVariables()) return FloorDiv(*a, atom.b);
      const int64_t end = upper ? Range(atom).high : Range(atom).low;
      return IsOpen(end) ? std::nullopt : std::optional<Expr>(end);
    }
    const std::optional<Expr> b = Bound(atom.b, upper);
    if (a && b) return atom.kind == Atom::kMin ? Min(*a, *b) : Max(*a, *b);
    if (upper != (atom.kind == Atom::kMin)) return std::nullopt;
    return a ? a : b;
  }

  bool Eliminate(const Atom& atom, const Expr& e) {
    const Division parts = Divide(e, Expr::FromAtom(atom));
    const Expr& slope = parts.quotient;
    const auto holds_at = [&](const Expr& value) {
      return NonNegative(parts.remainder + slope * value);
    };
    const bool rises = NonNegative(slope);
    const bool falls = !rises && NonNegative(-slope);
    switch (atom.kind) {
      case Atom::kSymbol:
        return rises && !IsOpen(atom.a.constant()) && holds_at(atom.a);
      case Atom::kVariable:
        return (falls || holds_at(0)) && (rises || holds_at(atom.a - 1));
      case Atom::kMin:
      case Atom::kMax:
        if (atom.kind == Atom::kMin ? falls : rises) return holds_at(atom.a) || holds_at(atom.b);
        return holds_at(atom.a) && holds_at(atom.b);
      case Atom::kFloorDiv:
        break;
    }
    // b * atom lies in [a - b + 1, a], and an integer e is >= 0 if b * e > -b.
    const auto holds_at_multiple = [&](const Expr& multiple) {
      return NonNegative(atom.b * parts.remainder + slope * multiple + atom.b - 1);
    };
    if ((falls || holds_at_multiple(atom.a - atom.b + 1)) && (rises || holds_at_multiple(atom.a))) {
      return true;
    }
    const int64_t end = rises ? Range(atom).low : Range(atom).high;
    return (rises || falls) && !IsOpen(end) && holds_at(end);
  }

  std::vector<Expr> positive_;
  int steps_ = 400;  // The search branches, so it is cut off.
};

// The value at a corner of the variables' ranges, with large symbols. Most claims are false, and
// a counterexample is far cheaper than a failed search.
int64_t Sample(const Expr& e, bool far_corner) {
  return EvaluateWith(e, [&](const Atom& atom) -> int64_t {
    if (atom.kind == Atom::kSymbol) return std::max<int64_t>(atom.a.constant(), 240);
    return far_corner ? std::max<int64_t>(Sample(atom.a, true), 1) - 1 : 0;
  });
}

Expr Extremum(Atom::Kind kind, const Expr& a, const Expr& b) {
  const bool in_order = a.hash() < b.hash();
  if (a.AsConstant() && b.AsConstant()) {
    return (a.constant() < b.constant()) == (kind == Atom::kMin) ? a : b;
  }
  const Expr difference = b - a;
  if (IsNonNegative(difference)) return kind == Atom::kMin ? a : b;
  if (IsNonNegative(-difference)) return kind == Atom::kMin ? b : a;
  return Expr::FromAtom({.kind = kind, .a = in_order ? a : b, .b = in_order ? b : a});
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  return {std::min(a.low, b.low) <= -kUnbounded ? -kUnbounded : SaturatingAdd(a.low, b.low),
          std::max(a.high, b.high) >= kUnbounded ? kUnbounded : SaturatingAdd(a.high, b.high)};
}

Interval Range(const Expr& e) {
  return ExprInternals::Summary(e).range + Interval{e.constant(), e.constant()};
}

Interval Range(const Atom& atom) {
  const Interval a = Range(atom.a);
  const Interval b = Range(atom.b);
  switch (atom.kind) {
    case Atom::kSymbol:
      return {a.low, kUnbounded};
    case Atom::kVariable:
      return {0, a.high >= kUnbounded ? a.high : std::max<int64_t>(a.high, 1) - 1};
    case Atom::kMin:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Atom::kFloorDiv:
      break;
  }
  return QuotientRange(a, b);
}

Interval Range(const Term& term) {
  Interval range{term.coefficient, term.coefficient};
  for (const Atom& atom : term.factors) range = range * Range(atom);
  return range;
}

}  // namespace algebra

bool IsNonNegative(const Expr& e) {
  if (algebra::Range(e).low >= 0) return true;
  if (algebra::Sample(e, false) < 0 || algebra::Sample(e, true) < 0) return false;
  return algebra::Prover(e).NonNegative(e);
}

std::optional<Expr> LowerBound(const Expr& e) { return algebra::Prover(e).Bound(e, false); }
std::optional<Expr> UpperBound(const Expr& e) { return algebra::Prover(e).Bound(e, true); }

Expr Min(const Expr& a, const Expr& b) { return algebra::Extremum(Atom::kMin, a, b); }
Expr Max(const Expr& a, const Expr& b) { return algebra::Extremum(Atom::kMax, a, b); }

}  // namespace inferd
