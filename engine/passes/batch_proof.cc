// The proof shows, node by node, that a tensor of the batch is the tensors that its rows get alone,
// interleaved along one axis: that axis is [outer, rows, stride] flattened. Expressions are checked
// with the row as a variable of its own. If they carry it to the same row of their operand, and
// nothing else mentions it or the batch size, they compute what they compute for a batch of one.

#include "engine/passes/batch_proof.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/passes/equalities.h"

namespace inferd {
namespace {

// Variable ids beyond those of any axis.
constexpr int kOuterId = 61;
constexpr int kRowId = 62;
constexpr int kInnerId = 60;

// Where the rows of a tensor lie.
struct Rows {
  int axis = -1;               // None: the tensor is the same for every batch.
  std::optional<Expr> stride;  // None: it does not vary along `axis`, so any stride fits.

  // If the proof failed here or earlier.
  Value culprit = nullptr;
  BatchVerdict::Kind failure = BatchVerdict::kIndependent;
  std::string_view why;

  friend bool operator==(const Rows&, const Rows&) = default;
};

Rows Mixes(Value node, std::string_view why) {
  return {.culprit = node, .failure = BatchVerdict::kMixes, .why = why};
}

Rows Lost(Value node, std::string_view why = "moves rows in a way that cannot be followed") {
  return {.culprit = node, .failure = BatchVerdict::kUnproven, .why = why};
}

constexpr std::string_view kCombines = "combines rows";
constexpr std::string_view kCounts = "uses the number or position of rows";

// The rows of two tensors that are used position by position.
Rows Join(Value node, const Rows& a, const Rows& b) {
  if (a.culprit != nullptr || b.culprit != nullptr) return a.culprit != nullptr ? a : b;
  if (a.axis != b.axis || (a.stride && b.stride && *a.stride != *b.stride)) {
    return Mixes(node, kCombines);
  }
  return a.stride ? a : b;
}

class Proof {
 public:
  Proof(const Equalities& equalities, Expr batch)
      : equalities_(equalities), batch_(std::move(batch)), symbol_(batch_.Symbols()[0]) {}

  // The rows of each output of `graph`, given those of its inputs.
  std::vector<Rows> Follow(const Graph& graph, std::span<const Rows> inputs) {
    std::vector<std::vector<Rows>> found(graph.nodes.size());
    for (const auto& owned : graph.nodes) {
      const Value node = owned.get();
      std::vector<Rows> operands;
      for (const Value input : node->inputs) operands.push_back(found[input->id].front());
      std::vector<Rows>& rows = found[node->id];
      if (const auto* input = node->As<op::Input>()) {
        rows = {inputs[input->index]};
      } else if (const auto* result = node->As<op::Result>()) {
        const std::vector<Rows>& all = found[node->inputs[0]->id];
        rows = {all[std::min<size_t>(result->index, all.size() - 1)]};
      } else if (const auto failed = std::ranges::find_if(operands, &Rows::culprit);
                 failed != operands.end()) {
        rows = {*failed};
      } else if (const auto* loop = node->As<op::Loop>()) {
        rows = FollowLoop(node, *loop, std::move(operands));
      } else {
        rows = {node->is_constant ? Rows() : Follow(node, operands)};
      }
      rows.front() = node->Is<op::Loop>() ? rows.front() : CheckShape(node, rows.front());
      // A size that is read from data shapes everything after it.
      if (node->Is<op::ReadSize>() && rows.front().culprit != nullptr) {
        return std::vector(graph.outputs.size(), rows.front());
      }
    }
    std::vector<Rows> outputs;
    for (const Value output : graph.outputs) outputs.push_back(found[output->id].front());
    return outputs;
  }

  // The batch must size the axis of the rows and no other.
  Rows CheckShape(Value node, const Rows& rows) const {
    if (rows.culprit != nullptr) return rows;
    for (int axis = 0; axis < node->rank(); ++axis) {
      const Expr size = equalities_.Apply(node->shape[axis]);
      if (axis == rows.axis ? !PerRow(size) : size.HasSymbol(symbol_))
        return Mixes(node, kCombines);
    }
    return rows;
  }

  // Whether a batch that meets `guard` leaves each smaller one meeting it too.
  bool HoldsForFewerRows(const Guard& guard) const {
    const Expr value = equalities_.Apply(guard.value);
    if (!value.HasSymbol(symbol_) || PerRow(value)) return true;
    if (guard.kind == Guard::kZero) return false;
    if (guard.kind == Guard::kNonZero) return IsNonNegative(value - 1) || IsNonNegative(-value - 1);
    // rows * n is positive, or above a bound that is not, for fewer rows too.
    if (value.constant() >= -1 && PerRow(value - value.constant())) return true;
    const Expr next = value.ReplaceSymbols(
        [&](int id) { return id == symbol_ ? std::optional(batch_ + 1) : std::nullopt; });
    return IsNonNegative(value) || IsNonNegative(value - next);
  }

 private:
  using Index = std::vector<std::optional<Expr>>;

  // size / batch, if that is free of the batch.
  std::optional<Expr> PerRow(const Expr& size) const {
    const std::optional<Expr> share = ExactDiv(size, batch_);
    return share && !share->HasSymbol(symbol_) ? share : std::nullopt;
  }

  int BatchAxis(const Shape& shape) const {
    const auto found =
        std::ranges::find_if(shape, [&](const Expr& e) { return e.HasSymbol(symbol_); });
    return found != shape.end() ? static_cast<int>(found - shape.begin()) : -1;
  }

  bool IsBlind(const Expr& e) const { return !e.HasVariable(kRowId) && !e.HasSymbol(symbol_); }

  // [outer, rows, stride], for an axis of this size.
  std::optional<Shape> Factor(const Expr& size, const Expr& stride) const {
    const std::optional<Expr> share = PerRow(size);
    const std::optional<Expr> outer = share ? ExactDiv(*share, stride) : std::nullopt;
    return outer ? std::optional(Shape{*outer, batch_, stride}) : std::nullopt;
  }

  Rows Follow(Value node, std::span<const Rows> in) const {
    Rows rows = in.empty() ? Rows() : in[0];
    if (node->Is<op::Map>() || node->Is<op::Concat>()) {
      for (const Rows& other : in) rows = Join(node, rows, other);
      const auto* concat = node->As<op::Concat>();
      if (concat == nullptr || concat->axis != rows.axis) return rows;
      // Parts that are joined along the rows must agree on a stride that fits them all.
      rows.stride = rows.stride.value_or(1);
      const bool fit = std::ranges::all_of(node->inputs, [&](Value part) {
        return Factor(equalities_.Apply(part->shape[rows.axis]), *rows.stride).has_value();
      });
      return fit ? rows : Lost(node);
    }
    if (node->Is<op::Reduce>()) return rows.axis >= node->rank() ? Mixes(node, kCombines) : rows;
    if (node->Is<op::Scan>() || node->Is<op::ArgSort>()) {
      return rows.axis == node->rank() - 1 ? Mixes(node, kCombines) : rows;
    }
    if (const auto* axes = node->As<op::MatMul>()) return FollowProduct(node, *axes, in[0], in[1]);
    if (const auto* iota = node->As<op::Iota>()) {
      return FollowIndex(node, node->shape, {iota->value}, {}, Rows(), {});
    }
    if (const auto* view = node->As<op::View>()) {
      Index index(view->index.begin(), view->index.end());
      index.insert(index.end(), view->conditions.begin(), view->conditions.end());
      return FollowIndex(node, node->shape, std::move(index), node->inputs[0]->shape, in[0], {});
    }
    if (const auto* gather = node->As<op::Gather>()) {
      return FollowIndex(node, node->shape, gather->index, node->inputs[0]->shape, in[0],
                         in.subspan(1));
    }
    if (const auto* scatter = node->As<op::Scatter>()) return FollowScatter(node, *scatter, in);
    const bool sees_rows = std::ranges::any_of(in, [](const Rows& r) { return r.axis >= 0; });
    return sees_rows ? Lost(node, "runs on the host, over all rows at once") : Rows();
  }

  static Rows FollowProduct(Value node, const op::MatMul& axes, const Rows& a, Rows b) {
    if (a.axis >= axes.batch + axes.m || b.axis >= axes.batch + axes.n)
      return Mixes(node, kCombines);
    if (a.axis >= axes.batch && b.axis < 0) return a;
    if (b.axis < axes.batch) return Join(node, a, b);
    b.axis += axes.m;
    return a.axis < 0 ? b : Mixes(node, kCombines);
  }

  Rows FollowScatter(Value node, const op::Scatter& scatter, std::span<const Rows> in) const {
    Rows target = in[0];
    if ((target.axis < 0) != (in[1].axis < 0)) return Mixes(node, kCombines);
    if (target.axis >= 0 && !target.stride)
      target.stride = PerRow(equalities_.Apply(node->shape[target.axis]));
    const Rows updates = FollowIndex(node, node->inputs[1]->shape, scatter.index, node->shape,
                                     target, in.subspan(1));
    return updates.culprit != nullptr ? updates : target;
  }

  // The rows of a grid of `shape` that reads `source` at `index`, beside tensors of its own shape.
  // Entries of `index` past the source's rank are other expressions over the grid.
  Rows FollowIndex(Value node, const Shape& grid, Index index, const Shape& source_shape,
                   const Rows& source, std::span<const Rows> beside) const {
    const Shape shape = equalities_.Apply(grid);
    Rows rows{.axis = BatchAxis(shape)};
    for (const Rows& other : beside) rows = Join(node, rows, other);
    if (rows.culprit != nullptr) return rows;
    for (std::optional<Expr>& e : index) {
      if (e) e = equalities_.Apply(*e);
    }
    std::optional<Expr> position;  // On the source's axis of rows.
    if (source.axis >= 0) {
      position = std::exchange(index[source.axis], std::nullopt);
      if (!position || rows.axis < 0) return Mixes(node, "picks among rows");
    }
    const auto all = [&](auto holds) {
      return std::ranges::all_of(index,
                                 [&](const std::optional<Expr>& e) { return !e || holds(*e); });
    };
    if (!source.stride && all([&](const Expr& e) {
          return IsBlind(e) && (rows.axis < 0 || !e.HasVariable(rows.axis));
        })) {
      return rows;
    }
    if (rows.axis < 0) return Mixes(node, kCounts);

    const Shape source_factors =
        source.stride
            ? Factor(equalities_.Apply(source_shape[source.axis]), *source.stride).value_or(Shape())
            : Shape();
    if (source.stride && source_factors.empty()) return Lost(node);
    index.push_back(source.stride ? FloorDiv(*position, *source.stride) : Expr());
    const std::vector<Expr> strides =
        rows.stride ? std::vector{*rows.stride} : GuessStrides(shape[rows.axis], index);
    index.pop_back();
    for (const Expr& stride : strides) {
      const std::optional<Shape> factors = Factor(shape[rows.axis], stride);
      if (!factors) continue;
      const Expr row = Expr::Variable(kRowId, batch_);
      const Expr coord = (Expr::Variable(kOuterId, factors->front()) * batch_ + row) * stride +
                         Expr::Variable(kInnerId, stride);
      const auto at_row = [&](const Expr& e) {
        return e.ReplaceVariables(
            [&](int id) { return id == rows.axis ? std::optional(coord) : std::nullopt; });
      };
      if (!all([&](const Expr& e) { return IsBlind(at_row(e)); })) continue;
      if (source.stride && !StaysInRow(at_row(*position), row, source_factors)) continue;
      return {.axis = rows.axis, .stride = stride};
    }
    return source.stride ? Lost(node) : Mixes(node, kCounts);
  }

  // Whether `position`, on an axis of [outer, rows, stride], is the same place in each `row`.
  bool StaysInRow(const Expr& position, const Expr& row, const Shape& factors) const {
    // An index is in range for a batch of one, which bounds the place without further proof.
    if (factors[0] == 1 && IsBlind(position - row * factors[2])) return true;
    const std::vector<Expr> digits = Unflatten(position, factors);
    return IsBlind(digits[0]) && digits[1] == row && IsBlind(digits[2]);
  }

  // The stride of the rows on an axis shows in what its coordinate is divided by.
  std::vector<Expr> GuessStrides(const Expr& size, const Index& index) const {
    std::vector<Expr> strides = {PerRow(size).value_or(1), 1};
    for (const std::optional<Expr>& e : index) {
      if (!e) continue;
      for (const Term& term : e->terms()) {
        for (const Atom& atom : term.factors) {
          if (atom.kind == Atom::kFloorDiv) strides.push_back(PerRow(atom.b).value_or(atom.b));
        }
      }
    }
    return strides;
  }

  std::vector<Rows> FollowLoop(Value node, const op::Loop& loop, std::vector<Rows> values) {
    if (equalities_.Apply(loop.trips).HasSymbol(symbol_)) return {Mixes(node, "loops over rows")};
    // A carried value that starts alike in all rows may get a stride on a later trip.
    std::vector<Rows> results;
    for (bool changed = true; changed;) {
      changed = false;
      results = Follow(*loop.body, values);
      for (int i = 0; i < loop.carried; ++i) {
        results[i] = Join(node, results[i], values[i]);
        if (results[i].culprit != nullptr) return {results[i]};
        changed |= std::exchange(values[i], results[i]) != results[i];
      }
    }
    for (Rows& stacked : std::span(results).subspan(loop.carried)) {
      if (stacked.axis >= 0) ++stacked.axis;
    }
    if (results.empty()) results.emplace_back();
    return results;
  }

  const Equalities& equalities_;
  Expr batch_;
  int symbol_;
};

std::string Name(const std::string& origin) { return origin.empty() ? "a node" : origin; }

}  // namespace

BatchVerdict ProveBatching(const Graph& graph) {
  const auto no_axis = [](std::string reason) {
    return BatchVerdict{BatchVerdict::kNoBatchAxis, std::move(reason)};
  };
  if (graph.inputs.empty()) return no_axis("the model has no inputs");
  Equalities equalities(graph);
  for (size_t i = 0; const Value input : graph.inputs) {
    if (input->rank() == 0 || !equalities.Apply(input->shape[0]).HasSymbols()) {
      return no_axis(absl::StrCat("input ", i, " has no first axis of variable size"));
    }
    const Expr difference = input->shape[0] - graph.inputs[0]->shape[0];
    if (difference.Evaluate(graph.examples) == 0) equalities.AssumeZero(difference);
    ++i;
  }
  const Expr batch = equalities.Apply(graph.inputs[0]->shape[0]);
  if (batch.complexity() != 1 || batch != Expr::FromAtom(batch.terms()[0].factors[0]) ||
      std::ranges::any_of(graph.inputs,
                          [&](Value x) { return equalities.Apply(x->shape[0]) != batch; })) {
    return no_axis("the inputs differ in their first axis");
  }

  Proof proof(equalities, batch);
  const std::vector<Rows> outputs =
      proof.Follow(graph, std::vector(graph.inputs.size(), Rows{.axis = 0, .stride = 1}));
  if (const auto failed = std::ranges::find_if(outputs, &Rows::culprit); failed != outputs.end()) {
    return {failed->failure, absl::StrCat(Name(failed->culprit->origin), " ", failed->why)};
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].axis != 0 || equalities.Apply(graph.outputs[i]->shape[0]) != batch) {
      return no_axis(absl::StrCat("output ", i, " does not have the inputs' first axis"));
    }
  }
  for (const Guard& guard : graph.guards) {
    if (!proof.HoldsForFewerRows(guard)) {
      return {BatchVerdict::kUnproven, Name(guard.origin) + " depends on the number of rows"};
    }
  }
  return {BatchVerdict::kIndependent, ""};
}

}  // namespace inferd
