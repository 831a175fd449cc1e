// What the three parts of the algebra share: polynomials (expr.cc), bounds (expr_bounds.cc) and
// division (expr_division.cc).

#ifndef INFERD_ENGINE_GRAPH_EXPR_INTERNALS_H_
#define INFERD_ENGINE_GRAPH_EXPR_INTERNALS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/expr.h"

namespace inferd {

// Inclusive. An end at or beyond +-kUnbounded is open.
struct Interval {
  static constexpr int64_t kUnbounded = INT64_MAX;
  int64_t low = 0;
  int64_t high = 0;
};

struct Expr::Terms {
  // Ascending by degree and then by factors, an order that multiplication keeps.
  std::vector<Term> list;

  uint64_t hash = 0;
  uint64_t variables = 0;  // Bit id % 64 of each.
  uint64_t symbols = 0;    // Likewise, outside extents.
  bool is_static = true;   // No symbols, not even in extents.
  int depth = 0;           // Of the deepest atom. An atom is deeper than its operands.
  int64_t complexity = 0;
  Interval range;
};

struct ExprInternals {
  using Terms = Expr::Terms;

  // The terms may be in any order and repeat, but the factors of each must be sorted.
  static Expr Sum(int64_t constant, std::vector<Term> terms);
  static Expr WithConstant(Expr e, int64_t constant);
  static const Terms& Summary(const Expr& e);
};

namespace algebra {

int Compare(const Atom& a, const Atom& b);
inline bool Precedes(const Atom& a, const Atom& b) { return Compare(a, b) < 0; }

bool HasVariables(const Atom& atom);
int Depth(const Atom& atom);
Expr FromTerm(Term term);  // Which may have no factors.

// By interval arithmetic alone.
Interval Range(const Expr& e);
Interval Range(const Atom& atom);
Interval Range(const Term& term);
Interval operator+(Interval a, Interval b);

// Replaces the atoms for which `replace` has an answer, without looking inside any.
Expr ReplaceAtoms(const Expr& e, absl::FunctionRef<std::optional<Expr>(const Atom&)> replace);

// The value of `e`, given those of its symbols and variables.
int64_t EvaluateWith(const Expr& e, absl::FunctionRef<int64_t(const Atom&)> leaf);

// a == b * quotient + remainder, where no term of the remainder is a multiple of b's leading term.
struct Division {
  Expr quotient;
  Expr remainder;
};
Division Divide(const Expr& a, const Expr& b);

// Remainders are spelled n - k * FloorDiv(n, k), which hides their range. This rewrites `e` with
// each as a digit: a variable of extent k, whose `b` is that spelling. FromDigits() undoes it.
inline constexpr int kDigitId = -1;
Expr ToDigits(const Expr& e);
Expr FromDigits(const Expr& e);

}  // namespace algebra
}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_EXPR_INTERNALS_H_
