#include "engine/graph/expr.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/expr_internals.h"
#include "engine/graph/hash.h"
#include "engine/graph/saturating.h"

namespace inferd {
namespace {

const ExprInternals::Terms& Summary(const Expr& e) { return ExprInternals::Summary(e); }

uint64_t Bit(int id) { return uint64_t{1} << (id & 63); }

bool IsLeaf(const Atom& atom) { return atom.kind == Atom::kSymbol || atom.kind == Atom::kVariable; }

template <typename T>
int Order(T a, T b) {
  return (a > b) - (a < b);
}

int CompareFactors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return Order(a.factors.size(), b.factors.size());
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const int order = algebra::Compare(a.factors[i], b.factors[i])) return order;
  }
  return 0;
}

void Summarize(const Atom& atom, ExprInternals::Terms& terms) {
  const ExprInternals::Terms& a = Summary(atom.a);
  const ExprInternals::Terms& b = Summary(atom.b);
  terms.hash = MixHash(terms.hash, uint64_t{atom.kind} << 32 | static_cast<uint32_t>(atom.id));
  terms.hash = MixHash(MixHash(terms.hash, atom.a.hash()), atom.b.hash());
  terms.depth = std::max(terms.depth, algebra::Depth(atom));
  terms.is_static &= atom.kind != Atom::kSymbol && a.is_static && b.is_static;
  terms.complexity = SaturatingAdd(terms.complexity, 1);
  if (atom.kind == Atom::kSymbol) {
    terms.symbols |= Bit(atom.id);
  } else if (atom.kind == Atom::kVariable) {
    terms.variables |= Bit(atom.id);
  } else {
    terms.symbols |= a.symbols | b.symbols;
    terms.variables |= a.variables | b.variables;
    terms.complexity = SaturatingAdd(terms.complexity, SaturatingAdd(a.complexity, b.complexity));
  }
}

void AppendScaled(const Expr& e, int64_t scale, std::vector<Term>& terms) {
  if (scale == 0) return;
  for (const Term& term : e.terms()) {
    terms.push_back({SaturatingMul(term.coefficient, scale), term.factors});
  }
}

bool Mentions(const Expr& e, Atom::Kind kind, int id) {
  const uint64_t mask = kind == Atom::kSymbol ? Summary(e).symbols : Summary(e).variables;
  if ((mask & Bit(id)) == 0) return false;
  for (const Term& term : e.terms()) {
    for (const Atom& atom : term.factors) {
      if (IsLeaf(atom) ? atom.kind == kind && atom.id == id
                       : Mentions(atom.a, kind, id) || Mentions(atom.b, kind, id)) {
        return true;
      }
    }
  }
  return false;
}

void CollectSymbols(const Expr& e, std::vector<int>& ids) {
  if (!e.HasSymbols()) return;
  for (const Term& term : e.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::kSymbol) ids.push_back(atom.id);
      if (IsLeaf(atom)) continue;
      CollectSymbols(atom.a, ids);
      CollectSymbols(atom.b, ids);
    }
  }
}

// Replaces the leaves of one kind, and simplifies each atom above them once.
class Substitution {
 public:
  Substitution(Atom::Kind kind, Expr::Replacement replacement)
      : kind_(kind), replacement_(replacement) {}

  Expr Apply(const Expr& e) {
    if (kind_ == Atom::kSymbol ? Summary(e).is_static : !e.HasVariables()) return e;
    return algebra::ReplaceAtoms(e, [this](const Atom& atom) { return Apply(atom); });
  }

 private:
  std::optional<Expr> Apply(const Atom& atom) {
    if (atom.kind == kind_) {
      if (std::optional<Expr> value = replacement_(atom.id)) return value;
    }
    if (atom.kind == Atom::kSymbol) return std::nullopt;
    for (const auto& [seen, value] : done_) {
      if (algebra::Compare(seen, atom) == 0) return value;
    }
    const Expr a = Apply(atom.a);
    const Expr b = Apply(atom.b);
    if (a == atom.a && b == atom.b) return std::nullopt;
    Expr value = atom.kind == Atom::kVariable   ? Expr::Variable(atom.id, a)
                 : atom.kind == Atom::kFloorDiv ? FloorDiv(a, b)
                 : atom.kind == Atom::kMin      ? Min(a, b)
                                                : Max(a, b);
    done_.emplace_back(atom, value);
    return value;
  }

  Atom::Kind kind_;
  Expr::Replacement replacement_;
  std::vector<std::pair<Atom, Expr>> done_;
};

std::string AtomToString(const Atom& atom) {
  if (IsLeaf(atom)) return absl::StrCat(atom.kind == Atom::kSymbol ? "s" : "i", atom.id);
  const char* name = atom.kind == Atom::kFloorDiv ? "div" : atom.kind == Atom::kMin ? "min" : "max";
  return absl::StrCat(name, "(", atom.a.ToString(), ", ", atom.b.ToString(), ")");
}

}  // namespace

Expr ExprInternals::Sum(int64_t constant, std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return CompareFactors(a, b) < 0; });
  for (size_t i = 1; i < terms.size(); ++i) {
    if (CompareFactors(terms[i - 1], terms[i]) != 0) continue;
    terms[i].coefficient =
        SaturatingAdd(terms[i].coefficient, std::exchange(terms[i - 1].coefficient, 0));
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });

  Expr sum(constant);
  if (terms.empty()) return sum;
  auto summary = std::make_shared<Terms>();
  for (const Term& term : terms) {
    summary->hash = MixHash(summary->hash, term.coefficient);
    summary->range = algebra::operator+(summary->range, algebra::Range(term));
    for (const Atom& atom : term.factors) Summarize(atom, *summary);
  }
  summary->list = std::move(terms);
  sum.terms_ = std::move(summary);
  return sum;
}

Expr ExprInternals::WithConstant(Expr e, int64_t constant) {
  e.constant_ = constant;
  return e;
}

const ExprInternals::Terms& ExprInternals::Summary(const Expr& e) {
  static constinit const Terms kNone;
  return e.terms_ ? *e.terms_ : kNone;
}

namespace algebra {

int Compare(const Atom& a, const Atom& b) {
  if (a.kind != b.kind) return Order(a.kind, b.kind);
  if (a.id != b.id) return Order(a.id, b.id);
  if (const int order = Order(a.a.hash(), b.a.hash())) return order;
  return Order(a.b.hash(), b.b.hash());
}

bool HasVariables(const Atom& atom) {
  return atom.kind == Atom::kVariable || atom.a.HasVariables() || atom.b.HasVariables();
}

int Depth(const Atom& atom) { return 1 + std::max(Summary(atom.a).depth, Summary(atom.b).depth); }

Expr FromTerm(Term term) {
  if (term.factors.empty()) return term.coefficient;
  std::vector<Term> terms;
  terms.push_back(std::move(term));
  return ExprInternals::Sum(0, std::move(terms));
}

Expr ReplaceAtoms(const Expr& e, absl::FunctionRef<std::optional<Expr>(const Atom&)> replace) {
  // Most indices are one plain variable.
  if (e.terms().size() == 1 && e.terms()[0].factors.size() == 1) {
    const std::optional<Expr> value = replace(e.terms()[0].factors[0]);
    return value ? *value * e.terms()[0].coefficient + e.constant() : e;
  }
  int64_t constant = e.constant();
  std::vector<Term> terms;
  bool changed = false;
  for (const Term& term : e.terms()) {
    Term kept{1, {}};
    Expr product = 1;
    for (const Atom& atom : term.factors) {
      if (const std::optional<Expr> value = replace(atom)) {
        product = product * *value;
        changed = true;
      } else {
        kept.factors.push_back(atom);
      }
    }
    product = product * FromTerm(std::move(kept));
    constant = SaturatingAdd(constant, SaturatingMul(product.constant(), term.coefficient));
    AppendScaled(product, term.coefficient, terms);
  }
  return changed ? ExprInternals::Sum(constant, std::move(terms)) : e;
}

int64_t EvaluateWith(const Expr& e, absl::FunctionRef<int64_t(const Atom&)> leaf) {
  const auto evaluate = [&](const Atom& atom) {
    if (IsLeaf(atom)) return leaf(atom);
    const int64_t a = EvaluateWith(atom.a, leaf);
    const int64_t b = EvaluateWith(atom.b, leaf);
    if (atom.kind == Atom::kFloorDiv) return FloorQuotient(a, b);
    return atom.kind == Atom::kMin ? std::min(a, b) : std::max(a, b);
  };
  int64_t sum = e.constant();
  for (const Term& term : e.terms()) {
    int64_t product = term.coefficient;
    for (const Atom& atom : term.factors) product = SaturatingMul(product, evaluate(atom));
    sum = SaturatingAdd(sum, product);
  }
  return sum;
}

}  // namespace algebra

Expr Expr::Symbol(int id, std::optional<int64_t> min) {
  return FromAtom({.kind = Atom::kSymbol, .id = id, .a = min.value_or(INT64_MIN)});
}

Expr Expr::Variable(int id, const Expr& extent) {
  return extent == 1 ? 0 : FromAtom({.kind = Atom::kVariable, .id = id, .a = extent});
}

Expr Expr::FromAtom(const Atom& atom) { return algebra::FromTerm({1, {atom}}); }

std::span<const Term> Expr::terms() const { return Summary(*this).list; }

std::optional<int64_t> Expr::AsConstant() const {
  return terms_ ? std::nullopt : std::optional(constant_);
}

bool Expr::HasVariables() const { return Summary(*this).variables != 0; }
bool Expr::HasVariable(int id) const { return Mentions(*this, Atom::kVariable, id); }
bool Expr::HasSymbols() const { return Summary(*this).symbols != 0; }
bool Expr::HasSymbol(int id) const { return Mentions(*this, Atom::kSymbol, id); }
int64_t Expr::complexity() const { return Summary(*this).complexity; }

std::vector<int> Expr::Symbols() const {
  std::vector<int> ids;
  CollectSymbols(*this, ids);
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

Expr Expr::ReplaceVariables(Replacement replacement) const {
  return Substitution(Atom::kVariable, replacement).Apply(*this);
}

Expr Expr::ReplaceSymbols(Replacement replacement) const {
  return Substitution(Atom::kSymbol, replacement).Apply(*this);
}

Expr Expr::At(std::span<const Expr> coords) const {
  return ReplaceVariables([&](int id) {
    return std::cmp_less(id, coords.size()) ? std::optional(coords[id]) : std::nullopt;
  });
}

int64_t Expr::Evaluate(std::span<const int64_t> symbols, std::span<const int64_t> variables) const {
  return algebra::EvaluateWith(*this, [&](const Atom& atom) {
    const std::span<const int64_t> values = atom.kind == Atom::kSymbol ? symbols : variables;
    return static_cast<size_t>(atom.id) < values.size() ? values[atom.id] : 0;
  });
}

uint64_t Expr::hash() const {
  return Summary(*this).hash + static_cast<uint64_t>(constant_) * 0x9e3779b97f4a7c15;
}

std::string Expr::ToString() const {
  std::string text;
  const auto append = [&](int64_t coefficient, std::span<const Atom> factors) {
    if (!text.empty())
      text += coefficient < 0 ? " - " : " + ";
    else if (coefficient < 0)
      text += "-";
    const auto bits = static_cast<uint64_t>(coefficient);
    const uint64_t magnitude = coefficient < 0 ? -bits : bits;
    std::vector<std::string> parts;
    if (magnitude != 1 || factors.empty()) parts.push_back(absl::StrCat(magnitude));
    for (const Atom& atom : factors) parts.push_back(AtomToString(atom));
    text += absl::StrJoin(parts, "*");
  };
  for (const Term& term : terms()) append(term.coefficient, term.factors);
  if (constant_ != 0 || text.empty()) append(constant_, {});
  return text;
}

bool operator==(const Expr& a, const Expr& b) {
  if (a.constant_ != b.constant_) return false;
  if (a.terms_ == b.terms_) return true;
  return a.hash() == b.hash() &&
         std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && CompareFactors(x, y) == 0;
         });
}

Expr operator+(const Expr& a, const Expr& b) {
  const int64_t constant = SaturatingAdd(a.constant_, b.constant_);
  if (!a.terms_ || !b.terms_) return ExprInternals::WithConstant(a.terms_ ? a : b, constant);
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  AppendScaled(a, 1, terms);
  AppendScaled(b, 1, terms);
  return ExprInternals::Sum(constant, std::move(terms));
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  AppendScaled(a, b.constant_, terms);
  AppendScaled(b, a.constant_, terms);
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& product = terms.emplace_back(SaturatingMul(x.coefficient, y.coefficient));
      product.factors.reserve(x.factors.size() + y.factors.size());
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors),
                         algebra::Precedes);
    }
  }
  return ExprInternals::Sum(SaturatingMul(a.constant_, b.constant_), std::move(terms));
}

Expr operator-(const Expr& a) { return a * -1; }

Expr operator-(const Expr& a, const Expr& b) { return a == b ? 0 : a + -b; }

Expr Product(std::span<const Expr> sizes) {
  Expr product = 1;
  for (const Expr& size : sizes) product = product * size;
  return product;
}

std::vector<Expr> Coords(std::span<const Expr> shape) {
  std::vector<Expr> coords;
  coords.reserve(shape.size());
  for (const Expr& size : shape) {
    coords.push_back(Expr::Variable(static_cast<int>(coords.size()), size));
  }
  return coords;
}

std::string ShapeToString(std::span<const Expr> shape) {
  const auto format = [](std::string* out, const Expr& e) { *out += e.ToString(); };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", format), "]");
}

}  // namespace inferd
