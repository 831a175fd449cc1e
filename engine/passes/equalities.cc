#include "engine/passes/equalities.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace inferd {

Equalities::Equalities(const Graph& graph) : is_input_size_(graph.examples.size()) {
  for (const Value input : graph.inputs) {
    for (const Expr& size : input->shape) {
      for (const int symbol : size.Symbols()) is_input_size_[symbol] = true;
    }
  }
  for (const Guard& guard : graph.guards) {
    if (guard.kind == Guard::kZero) AssumeZero(guard.value);
  }
}

void Equalities::AssumeZero(const Expr& difference) {
  const Expr zero = Apply(difference);
  // From the back, so that of two equal symbols the first is the one that stays.
  for (const Term& term : std::views::reverse(zero.terms())) {
    const Atom& symbol = term.factors[0];
    if (term.factors.size() != 1 || symbol.kind != Atom::kSymbol) continue;
    const std::optional<Expr> value =
        ExactDiv(Expr::FromAtom(symbol) * term.coefficient - zero, term.coefficient);
    // Only the inputs' sizes are known everywhere in the graph.
    if (!value || value->HasSymbol(symbol.id) ||
        !std::ranges::all_of(value->Symbols(),
                             [&](int id) -> bool { return is_input_size_[id]; })) {
      continue;
    }
    for (auto& [id, known] : values_) {
      known = known.ReplaceSymbols(
          [&](int other) { return other == symbol.id ? value : std::nullopt; });
    }
    values_[symbol.id] = *value;
    return;
  }
}

Expr Equalities::Apply(const Expr& e) const {
  if (empty()) return e;
  return e.ReplaceSymbols([&](int id) {
    const auto known = values_.find(id);
    return known != values_.end() ? std::optional(known->second) : std::nullopt;
  });
}

Shape Equalities::Apply(Shape shape) const {
  for (Expr& size : shape) size = Apply(size);
  return shape;
}

absl::StatusOr<Graph> UnifySizes(const Graph& graph) {
  const Equalities equalities(graph);
  Rewriter rewriter(graph);
  GraphBuilder& builder = rewriter.builder();
  return rewriter.Run([&](Value node) -> Value {
    if (node->is_constant || equalities.empty()) return nullptr;
    Shape shape = equalities.Apply(node->shape);
    if (node->Is<op::Input>()) {
      const op::View same{Coords(shape)};
      return builder.Add(same, {builder.Input(node->dtype, node->shape)}, node->dtype,
                         std::move(shape));
    }
    Op op = node->op;
    ForEachExpr(op, [&](Expr& e) { e = equalities.Apply(e); });
    return builder.Add(std::move(op), rewriter.NewInputs(node), node->dtype, std::move(shape));
  });
}

}  // namespace inferd
