#include "engine/kernels/writer.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace inferd {
namespace {

// A term as its varying atoms times a factor that the host can work out.
struct SplitTerm {
  Expr varying = 1;
  Expr uniform;
};

// Terms with the same varying atoms are merged, so that (H - 2) * i costs one multiplication.
std::vector<SplitTerm> SplitTerms(const Expr& e) {
  std::vector<SplitTerm> terms;
  for (const Term& term : e.terms()) {
    SplitTerm split{.uniform = term.coefficient};
    for (const Atom& atom : term.factors) {
      const Expr factor = Expr::FromAtom(atom);
      Expr& side = factor.HasVariables() ? split.varying : split.uniform;
      side = side * factor;
    }
    const auto same = std::ranges::find(terms, split.varying, &SplitTerm::varying);
    if (same == terms.end()) {
      terms.push_back(std::move(split));
    } else {
      same->uniform = same->uniform + split.uniform;
    }
  }
  return terms;
}

std::string IntLiteral(int64_t value) {
  const int64_t clamped = std::clamp<int64_t>(value, -INT32_MAX, INT32_MAX);
  return clamped < 0 ? absl::StrCat("(", clamped, ")") : absl::StrCat(clamped);
}

}  // namespace

Expr AtLane(const Expr& e, int lane) {
  if (!e.HasVariable(kLaneId)) return e;
  return e.ReplaceVariables(
      [&](int id) { return id == kLaneId ? std::optional<Expr>(lane) : std::nullopt; });
}

std::vector<Expr> AtLane(std::span<const Expr> exprs, int lane) {
  std::vector<Expr> result;
  for (const Expr& e : exprs) result.push_back(AtLane(e, lane));
  return result;
}

KernelWriter::KernelWriter(int threads) : scopes_(1) {
  source_.threads = threads;
  thread_ = Index("THREAD_ID", threads);
}

Expr KernelWriter::NewVariable(Placed placed, const Expr& extent) {
  // One name gives one variable, so that expressions over it are seen to be equal.
  const auto [entry, is_new] = named_.try_emplace({placed.text, extent});
  if (is_new) {
    variables_.push_back(std::move(placed));
    entry->second = Expr::Variable(kLaneId + static_cast<int>(variables_.size()), extent);
  }
  return entry->second;
}

Expr KernelWriter::Index(std::string_view text, const Expr& extent) {
  return NewVariable({Var("int", text), depth()}, extent);
}

Expr KernelWriter::Name(const Expr& value, const Expr& extent) {
  return value.AsConstant() ? value : NewVariable(Place(value), extent);
}

Expr KernelWriter::Clamp(const Expr& value, const Expr& extent) {
  return Name(Min(value, extent - 1), extent);
}

Expr KernelWriter::Xor(const Expr& a, const Expr& b, int extent) {
  const Placed left = Place(a);
  const Placed right = Place(b);
  return NewVariable(
      LetAt(std::max(left.depth, right.depth), "int", absl::StrCat(left.text, " ^ ", right.text)),
      extent);
}

std::string KernelWriter::Int(const Expr& e) { return Place(e).text; }

KernelWriter::Placed KernelWriter::PlaceUniform(const Expr& e) {
  if (const auto constant = e.AsConstant()) return {IntLiteral(*constant)};
  const size_t index = std::ranges::find(scalars_, e) - scalars_.begin();
  if (index == scalars_.size()) scalars_.push_back(e);
  return {absl::StrCat("s", index)};
}

KernelWriter::Placed KernelWriter::PlaceAtom(const Atom& atom) {
  if (atom.kind == Atom::kVariable) return variables_[atom.id - kLaneId - 1];
  const Placed a = Place(atom.a);
  // A division may be hoisted out of a loop that does not run because its divisor is 0.
  const Placed b = Place(atom.kind == Atom::kFloorDiv ? Max(atom.b, 1) : atom.b);
  const auto divisor = static_cast<uint64_t>(atom.b.AsConstant().value_or(0));
  std::string text;
  if (atom.kind != Atom::kFloorDiv) {
    text = absl::StrFormat("%s(%s, %s)", atom.kind == Atom::kMin ? "min" : "max", a.text, b.text);
  } else if (std::has_single_bit(divisor)) {
    text = absl::StrFormat("%s >> %d", a.text, std::min(std::countr_zero(divisor), 31));
  } else if (IsNonNegative(atom.a)) {
    text = absl::StrFormat("CAST(int, CAST(uint, %s) / CAST(uint, %s))", a.text, b.text);
  } else {
    // For negative a, floor(a / b) is ~(~a / b).
    text = absl::StrFormat(
        "CAST(int, CAST(uint, %1$s ^ (%1$s >> 31)) / CAST(uint, %2$s)) ^ (%1$s >> 31)", a.text,
        b.text);
  }
  return LetAt(std::max(a.depth, b.depth), "int", text);
}

KernelWriter::Placed KernelWriter::Place(const Expr& e) {
  if (!e.HasVariables()) return PlaceUniform(e);
  std::vector<Placed> addends;
  for (const SplitTerm& term : SplitTerms(e)) {
    std::vector<std::string> factors;
    int depth = 0;
    if (term.uniform != 1) factors.push_back(PlaceUniform(term.uniform).text);
    for (const Term& product : term.varying.terms()) {
      for (const Atom& atom : product.factors) {
        Placed factor = PlaceAtom(atom);
        depth = std::max(depth, factor.depth);
        factors.push_back(std::move(factor.text));
      }
    }
    addends.push_back({absl::StrJoin(factors, " * "), depth});
  }

  // The addends of each depth are summed by themselves, since neighbouring addresses tend to differ
  // in one depth only. The constant comes last, where it can become an immediate.
  std::ranges::stable_sort(addends, {}, &Placed::depth);
  const auto same_depth = [](const Placed& a, const Placed& b) { return a.depth == b.depth; };
  Placed sum;
  for (const auto some : std::views::chunk_by(addends, same_depth)) {
    const auto texts = std::views::transform(some, &Placed::text);
    const Placed part =
        LetAt(some.front().depth, "int", absl::StrJoin(texts.begin(), texts.end(), " + "));
    sum = sum.text.empty() ? part : LetAt(part.depth, "int", sum.text + " + " + part.text);
  }
  if (e.constant() == 0) return sum;
  return {absl::StrCat("(", sum.text, " + ", IntLiteral(e.constant()), ")"), sum.depth};
}

std::string KernelWriter::Test(std::span<const Expr> conditions) {
  std::vector<Expr> open(conditions.begin(), conditions.end());
  std::erase_if(open, [](const Expr& condition) { return IsNonNegative(condition); });
  std::vector<std::string> tests;
  for (size_t i = 0; i < open.size(); ++i) {
    const Expr condition = open[i];
    // Two bounds on one value, as a window has on each axis, are one unsigned comparison.
    const auto opposite = std::find_if(open.begin() + i + 1, open.end(), [&](const Expr& other) {
      return condition.HasVariables() && !(condition + other).HasVariables();
    });
    if (opposite == open.end()) {
      tests.push_back(absl::StrCat(Int(condition - condition.constant()),
                                   " >= ", IntLiteral(-condition.constant())));
      continue;
    }
    const std::string value = Int(condition);
    tests.push_back(absl::StrFormat("CAST(uint, %s) < CAST(uint, %s)", value,
                                    Int(Max(condition + *opposite + 1, 0))));
    open.erase(opposite);
  }
  return absl::StrJoin(tests, " && ");
}

const Lanes* KernelWriter::Find(const std::string& key) const {
  for (const Scope& scope : scopes_) {
    if (const auto it = scope.known.find(key); it != scope.known.end()) return &it->second;
  }
  return nullptr;
}

KernelWriter::Placed KernelWriter::LetAt(int depth, std::string_view type, std::string_view text) {
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (std::ranges::all_of(text, in_name)) return {std::string(text), depth};
  const std::string key = absl::StrCat(type, " ", text);
  for (int outer = 0; outer <= depth; ++outer) {
    const auto it = scopes_[outer].known.find(key);
    if (it != scopes_[outer].known.end()) return {it->second.front(), depth};
  }
  std::string name = NewName(type == "int" ? "i" : "v");
  Append(depth, absl::StrCat(type, " ", name, " = ", text, ";"));
  scopes_[depth].known[key] = {name};
  return {std::move(name), depth};
}

std::string KernelWriter::Let(std::string_view type, std::string_view text) {
  return LetAt(depth(), type, text).text;
}

std::string KernelWriter::Var(std::string_view type, std::string_view initial) {
  std::string name = NewName("r");
  Line("%s %s = %s;", type, name, initial);
  return name;
}

std::string KernelWriter::TopVar(std::string_view type, std::string_view initial) {
  std::string name = NewName("r");
  Append(0, absl::StrCat(type, " ", name, " = ", initial, ";"));
  return name;
}

std::string KernelWriter::Shared(std::string_view type, int length) {
  // Kernels that are linked share the arrays whose names agree.
  const auto earlier = std::ranges::count(source_.shared, type, &SharedArray::type);
  source_.shared.push_back(
      {std::string(type), absl::StrCat("shared_", type, "_", earlier), length});
  return source_.shared.back().name;
}

std::string KernelWriter::NewName(std::string_view prefix) {
  return absl::StrCat(prefix, "_", names_++);
}

void KernelWriter::Append(int depth, std::string_view line) {
  absl::StrAppend(&scopes_[depth].text, std::string(2 * depth + 2, ' '), line, "\n");
}

void KernelWriter::Block(std::string_view header, Body body) {
  // The header joins the outer block only at the end, so that hoisted lines come before it.
  scopes_.emplace_back();
  body();
  const std::string text = std::move(scopes_.back().text);
  scopes_.pop_back();
  Line("%s {", header);
  scopes_.back().text += text;
  Line("}");
}

void KernelWriter::If(std::string_view test, Body body) {
  if (test.empty()) {
    body();
  } else {
    Block(absl::StrCat("if (", test, ")"), body);
  }
}

void KernelWriter::For(const Expr& begin, const Expr& end, const Expr& step, const Expr& extent,
                       LoopBody body, std::string_view pragma) {
  if (begin == 0 && end == 1) {
    body(0);
    return;
  }
  const std::string name = NewName("n");
  const std::string first = Int(begin);
  const std::string limit = Int(end);
  const std::string stride = Int(step);
  Block(absl::StrFormat("%1$s%2$sfor (int %3$s = %4$s; %3$s < %5$s; %3$s += %6$s)", pragma,
                        pragma.empty() ? "" : " ", name, first, limit, stride),
        [&] { body(NewVariable({name, depth()}, extent)); });
}

Lanes KernelWriter::Memoize(const std::string& key, absl::FunctionRef<Lanes()> compute) {
  if (const Lanes* known = Find(key)) return *known;
  Lanes lanes = compute();
  scopes_.back().known[key] = lanes;
  return lanes;
}

void KernelWriter::Wait(std::string_view statement) {
  scopes_.emplace_back();
  Line("%s", statement);
}

std::vector<Expr> KernelWriter::Finish() {
  for (const Scope& scope : scopes_) source_.body += scope.text;
  source_.num_scalars = static_cast<int>(scalars_.size());
  return std::move(scalars_);
}

}  // namespace inferd
