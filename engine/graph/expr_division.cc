// Quotients and remainders, simplified so that reshapes cancel.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/graph/expr_internals.h"
#include "engine/graph/saturating.h"

namespace inferd {
namespace algebra {
namespace {

// Separates the terms that are multiples of `divisor`, which is not zero.
Division DivideTerms(const Expr& a, const Term& divisor) {
  std::vector<Term> multiples;
  std::vector<Term> others;
  int64_t constant = 0;
  for (const Term& term : a.terms()) {
    Term quotient{FloorQuotient(term.coefficient, divisor.coefficient), {}};
    if (SaturatingMul(quotient.coefficient, divisor.coefficient) != term.coefficient ||
        !std::ranges::includes(term.factors, divisor.factors, Precedes)) {
      others.push_back(term);
      continue;
    }
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors),
                                Precedes);
    if (quotient.factors.empty()) {
      constant = quotient.coefficient;
    } else {
      multiples.push_back(std::move(quotient));
    }
  }
  if (others.size() == a.terms().size()) return {0, a};
  return {ExprInternals::Sum(constant, std::move(multiples)),
          ExprInternals::Sum(a.constant(), std::move(others))};
}

Term Gcd(const Term& a, const Term& b) {
  const auto magnitude = [](int64_t n) { return std::max(n, -INT64_MAX); };
  Term gcd{std::gcd(magnitude(a.coefficient), magnitude(b.coefficient)), {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(gcd.factors), Precedes);
  return gcd;
}

// The largest monomial that divides `e`.
Term Content(const Expr& e) {
  Term content = e.constant() != 0 ? Term{e.constant(), {}} : e.terms().back();
  for (const Term& term : e.terms()) content = Gcd(content, term);
  return content;
}

// Proper, positive divisors of `b` that some of `a` may share.
std::vector<Expr> CommonFactors(const Expr& a, const Expr& b) {
  std::vector<Expr> factors;
  const auto add = [&](const Expr& factor) {
    if (factor != 1 && factor != b && std::ranges::find(factors, factor) == factors.end()) {
      factors.push_back(factor);
    }
  };
  const auto add_monomial = [&](const Term& monomial) {
    if (Range(monomial).low >= 0) add(FromTerm(monomial));
  };
  const Term content = Content(b);
  std::vector<Term> shared;
  for (const Term& term : a.terms()) shared.push_back(Gcd(content, term));
  std::ranges::stable_sort(shared, std::greater(), [](const Term& term) {
    return std::pair(term.factors.size(), term.coefficient);
  });
  Term running = content;
  for (const Term& term : shared) {
    add_monomial(term);
    running = Gcd(running, term);
    add_monomial(running);
  }
  // Polynomials are not factored, but the likely factors are the extents.
  if (b.terms().size() + (b.constant() != 0 ? 1 : 0) == 1) return factors;
  for (const Term& term : a.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind != Atom::kVariable) continue;
      if (const std::optional<Expr> cofactor = ExactDiv(b, atom.a)) {
        add(atom.a);
        add(*cofactor);
      }
    }
  }
  return factors;
}

// FloorDiv(a, b), if it is the same constant everywhere.
std::optional<int64_t> ConstantQuotient(const Expr& a, const Expr& b) {
  if (a == 0) return 0;
  const Interval range = Range(a);
  if (b.AsConstant() && range.low > -Interval::kUnbounded && range.high < Interval::kUnbounded) {
    const int64_t low = FloorQuotient(range.low, b.constant());
    if (low == FloorQuotient(range.high, b.constant())) return low;
  }
  if (range.high < 0) return IsNonNegative(a + b) ? std::optional(-1) : std::nullopt;
  return IsNonNegative(b - 1 - a) && IsNonNegative(a) ? std::optional(0) : std::nullopt;
}

// whole + FloorDiv(numerator, divisor), on its way to lowest terms.
struct Fraction {
  Expr whole;
  Expr numerator;
  Expr divisor;

  void Reduce() {
    do {
      Division parts = Divide(numerator, divisor);
      whole = whole + parts.quotient;
      numerator = std::move(parts.remainder);
      if (const std::optional<int64_t> quotient = ConstantQuotient(numerator, divisor)) {
        whole = whole + *quotient;
        numerator = 0;
        return;
      }
    } while (CancelFactor());
  }

  // FloorDiv(g * q + r, g * d) is FloorDiv(q, d) when r lies in [0, g).
  bool CancelFactor() {
    for (const Expr& factor : CommonFactors(numerator, divisor)) {
      const Division parts = Divide(numerator, factor);
      const std::optional<int64_t> carry = ConstantQuotient(parts.remainder, factor);
      if (!carry) continue;
      const std::optional<Expr> rest = ExactDiv(divisor, factor);
      if (!rest) continue;
      numerator = parts.quotient + *carry;
      divisor = *rest;
      return true;
    }
    return false;
  }
};

// The quotients in `e` that vary: outer ones first, and of one numerator the finer first.
std::vector<Atom> Quotients(const Expr& e) {
  std::vector<Atom> atoms;
  for (const Term& term : e.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::kFloorDiv && atom.a.HasVariables() && !atom.b.HasVariables() &&
          std::ranges::none_of(atoms, [&](const Atom& seen) { return Compare(seen, atom) == 0; })) {
        atoms.push_back(atom);
      }
    }
  }
  std::ranges::stable_sort(atoms, std::less(), [](const Atom& atom) {
    const Term lead = atom.b.AsConstant() ? Term{atom.b.constant(), {}} : atom.b.terms().back();
    return std::tuple(-ExprInternals::Summary(atom.a).depth, lead.factors.size(), lead.coefficient);
  });
  return atoms;
}

// Rewrites the multiple of `n` that `e` holds, if any, as digit + radix * quotient.
bool ExtractDigit(const Expr& n, const Expr& radix, const Atom& quotient, Expr& e) {
  std::optional<Expr> best_scale;
  Expr best_rest;
  for (const Term& term : n.terms()) {
    if (std::ranges::none_of(term.factors, [](const Atom& atom) { return HasVariables(atom); })) {
      continue;
    }
    const Expr scale = DivideTerms(e, term).quotient.ReplaceVariables([](int) { return Expr(0); });
    if (scale == 0) return false;
    Expr rest = e - scale * n;
    if (!best_scale || rest.complexity() < best_rest.complexity()) {
      best_scale = scale;
      best_rest = std::move(rest);
    }
  }
  if (!best_scale) return false;
  const Expr high = radix * Expr::FromAtom(quotient);
  const Atom digit{.kind = Atom::kVariable, .id = kDigitId, .a = radix, .b = n - high};
  e = best_rest + *best_scale * (Expr::FromAtom(digit) + high);
  return true;
}

}  // namespace

Division Divide(const Expr& a, const Expr& b) {
  if (b == 1) return {a, 0};
  if (b == 0) return {0, a};
  if (b.AsConstant()) {
    const Division parts = DivideTerms(a, {b.constant(), {}});
    const int64_t carry = FloorQuotient(a.constant(), b.constant());
    const auto left = static_cast<__int128_t>(a.constant()) - __int128_t{carry} * b.constant();
    return {parts.quotient + carry,
            ExprInternals::WithConstant(parts.remainder, static_cast<int64_t>(left))};
  }
  const Term& lead = b.terms().back();
  if (b.terms().size() == 1 && b.constant() == 0) return DivideTerms(a, lead);
  Division result{0, a};
  // Each round lowers the remainder's leading terms; the limit is for saturated coefficients.
  for (int round = 0; round < 16; ++round) {
    const Expr quotient = DivideTerms(result.remainder, lead).quotient;
    if (quotient == 0) break;
    result = {result.quotient + quotient, result.remainder - quotient * b};
  }
  return result;
}

Expr ToDigits(const Expr& expr) {
  if (expr.terms().size() < 2) return expr;
  const std::vector<Atom> quotients = Quotients(expr);
  Expr e = expr;
  for (size_t i = 0; i < quotients.size(); ++i) {
    const Atom& quotient = quotients[i];
    // FloorDiv(n, W * H) is also the quotient of FloorDiv(n, W) by H.
    bool found = false;
    for (size_t j = i; j-- > 0 && !found;) {
      const Atom& finer = quotients[j];
      const std::optional<Expr> radix = ExactDiv(quotient.b, finer.b);
      if (!radix || *radix == 1) continue;
      const std::optional<Expr> shift = ExactDiv(quotient.a - finer.a, finer.b);
      found = shift && ExtractDigit(*shift + Expr::FromAtom(finer), *radix, quotient, e);
    }
    if (!found) ExtractDigit(quotient.a, quotient.b, quotient, e);
  }
  return e;
}

Expr FromDigits(const Expr& e) {
  return ReplaceAtoms(e, [](const Atom& atom) {
    return atom.kind == Atom::kVariable && atom.id == kDigitId ? std::optional(atom.b)
                                                               : std::nullopt;
  });
}

namespace {

// `rewrites` bounds the search, since cancelling a factor can undo the merging of two divisions.
Expr Quotient(const Expr& a, const Expr& b, int rewrites) {
  Fraction fraction{0, ToDigits(a), b};
  if (fraction.numerator != a) {
    fraction.Reduce();
    fraction.whole = FromDigits(fraction.whole);
    fraction.numerator = FromDigits(fraction.numerator);
  }
  fraction.Reduce();
  const auto& [whole, numerator, divisor] = fraction;
  if (numerator == 0) return whole;

  // Kernels divide non-negative numbers faster.
  const auto negative = [](const Term& term) { return term.coefficient < 0; };
  if (rewrites > 0 && numerator.HasVariables() &&
      std::ranges::all_of(numerator.terms(), negative)) {
    return whole - Quotient(divisor - 1 - numerator, divisor, rewrites - 1);
  }
  for (const Term& term : numerator.terms()) {
    const Atom& inner = term.factors[0];
    if (rewrites == 0 || term.coefficient != 1 || term.factors.size() != 1 ||
        inner.kind != Atom::kFloorDiv || HasVariables(inner) != numerator.HasVariables()) {
      continue;
    }
    // Merging must not take the divisor out of a kernel's 32 bits.
    const Expr merged = inner.b * divisor;
    if (Range(merged).low > INT32_MAX) continue;
    const Expr rest = numerator - Expr::FromAtom(inner);
    return whole + Quotient(inner.a + inner.b * rest, merged, rewrites - 1);
  }
  return whole + Expr::FromAtom({.kind = Atom::kFloorDiv, .a = numerator, .b = divisor});
}

}  // namespace
}  // namespace algebra

Expr FloorDiv(const Expr& a, const Expr& b) {
  if (b == 1) return a;
  if (a.AsConstant() && b.AsConstant()) return FloorQuotient(a.constant(), b.constant());
  if (b.AsConstant() && b.constant() <= 0) return b == 0 ? 0 : FloorDiv(-a, -b);
  return algebra::Quotient(a, b, /*rewrites=*/4);
}

Expr CeilDiv(const Expr& a, const Expr& b) { return FloorDiv(a + b - 1, b); }

Expr Mod(const Expr& a, const Expr& b) { return a - b * FloorDiv(a, b); }

std::optional<Expr> ExactDiv(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  algebra::Division parts = algebra::Divide(a, b);
  return parts.remainder == 0 ? std::optional(std::move(parts.quotient)) : std::nullopt;
}

Expr Flatten(std::span<const Expr> coords, std::span<const Expr> shape) {
  Expr offset;
  for (size_t i = 0; i < shape.size(); ++i) offset = offset * shape[i] + coords[i];
  return offset;
}

std::vector<Expr> Unflatten(const Expr& offset, std::span<const Expr> shape) {
  std::vector<Expr> coords(shape.size());
  size_t first = 0;
  while (first < shape.size() && shape[first] == 1) ++first;
  if (first == shape.size() || std::ranges::find(shape, Expr(0)) != shape.end()) return coords;
  Expr rest = offset;
  for (size_t i = shape.size() - 1; i > first; --i) {
    Expr quotient = FloorDiv(rest, shape[i]);
    coords[i] = rest - quotient * shape[i];
    rest = std::move(quotient);
  }
  coords[first] = std::move(rest);
  return coords;
}

}  // namespace inferd
