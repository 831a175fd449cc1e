// Integer expressions. One algebra serves symbolic sizes, the index maps of views and the address
// arithmetic of kernels, so that a view of a view, or a reshape and its inverse, cancel by itself.

#ifndef INFERD_ENGINE_GRAPH_EXPR_H_
#define INFERD_ENGINE_GRAPH_EXPR_H_

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

namespace inferd {

struct Atom;
struct Term;

// A polynomial over atoms, immutable and in canonical form: == is structural, and true only of
// expressions that are always equal. Cheap to copy, and safe to share between threads.
class Expr {
 public:
  Expr(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)

  // A size that is known at run time, and is at least `min` if that is given.
  static Expr Symbol(int id, std::optional<int64_t> min = 1);

  // A position in [0, extent); simply 0 if `extent` is 1. Graphs number their variables by axis.
  static Expr Variable(int id, const Expr& extent);

  static Expr FromAtom(const Atom& atom);

  // The value is constant() plus the sum of terms().
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  std::optional<int64_t> AsConstant() const;

  bool HasVariables() const;
  bool HasVariable(int id) const;
  bool HasSymbols() const;           // Outside the extents of variables,
  bool HasSymbol(int id) const;      // as here
  std::vector<int> Symbols() const;  // and here. Ascending.

  // The number of atoms in the expression when it is written out as a tree.
  int64_t complexity() const;

  // Replace all variables (or symbols) at once, and simplify. Returning nullopt keeps one as it is.
  using Replacement = absl::FunctionRef<std::optional<Expr>(int id)>;
  Expr ReplaceVariables(Replacement replacement) const;
  Expr ReplaceSymbols(Replacement replacement) const;

  // Replaces variable i by coords[i].
  Expr At(std::span<const Expr> coords) const;

  // Both spans are indexed by id. Saturates instead of overflowing; x / 0 is 0.
  int64_t Evaluate(std::span<const int64_t> symbols, std::span<const int64_t> variables = {}) const;

  uint64_t hash() const;  // The same in every process.
  std::string ToString() const;

  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);

  template <typename H>
  friend H AbslHashValue(H state, const Expr& e) {
    return H::combine(std::move(state), e.hash());
  }

 private:
  struct Terms;
  friend struct ExprInternals;

  int64_t constant_;
  std::shared_ptr<const Terms> terms_;  // Null for a constant.
};

// What a polynomial cannot express.
struct Atom {
  enum Kind : uint8_t { kSymbol, kVariable, kFloorDiv, kMin, kMax };
  Kind kind = kSymbol;
  int id = 0;  // Of a symbol or variable.
  // The operands. A variable's `a` is its extent; a symbol's is its least value, or INT64_MIN.
  Expr a;
  Expr b;
};

struct Term {
  int64_t coefficient = 0;
  std::vector<Atom> factors;  // At least one.
};

Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);

// Division rounds down, and divisors must be positive. Mod(a, b) is a - b * FloorDiv(a, b).
Expr FloorDiv(const Expr& a, const Expr& b);
Expr CeilDiv(const Expr& a, const Expr& b);
Expr Mod(const Expr& a, const Expr& b);
Expr Min(const Expr& a, const Expr& b);
Expr Max(const Expr& a, const Expr& b);

// True only if `e` >= 0 for all values of its symbols and variables. False proves nothing.
bool IsNonNegative(const Expr& e);

// Bounds on `e` for all values of its variables, in terms of the symbols alone. Exact for sums of
// distinct variables and of their digits.
std::optional<Expr> LowerBound(const Expr& e);
std::optional<Expr> UpperBound(const Expr& e);

// a / b if every term of `a` is a multiple of `b`.
std::optional<Expr> ExactDiv(const Expr& a, const Expr& b);

using Shape = std::vector<Expr>;

Expr Product(std::span<const Expr> sizes);

// Variable(i, shape[i]) for each axis.
std::vector<Expr> Coords(std::span<const Expr> shape);

// Between coordinates and row-major offsets. An offset is taken to lie within the shape.
Expr Flatten(std::span<const Expr> coords, std::span<const Expr> shape);
std::vector<Expr> Unflatten(const Expr& offset, std::span<const Expr> shape);

// "[s0, 3]"
std::string ShapeToString(std::span<const Expr> shape);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_EXPR_H_
