#include "engine/onnx/lower.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/builder.h"
#include "engine/onnx/array.h"
#include "engine/onnx/scope.h"

namespace inferd::importer {
namespace {

constexpr int kMaxMergeRounds = 4;

// The shapes of the inputs, in constants and in symbols that are numbered from 0.
struct InputShapes {
  std::vector<Shape> shapes;
  std::vector<int64_t> examples;
};

absl::StatusOr<InputShapes> SeparateSymbols(const Signature& signature,
                                            std::span<const Dims> dims) {
  if (dims.size() != signature.inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the model takes ", signature.inputs.size(), " inputs, not ", dims.size()));
  }
  InputShapes inputs;
  for (size_t i = 0; i < dims.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    const auto fits = [](int64_t declared, int64_t size) {
      return size >= 0 && (declared < 0 || declared == size);
    };
    if (!std::ranges::equal(spec.dims, dims[i], fits)) {
      return absl::InvalidArgumentError(absl::StrCat("input ", Quote(spec.name), " has the shape [",
                                                     absl::StrJoin(spec.dims, ", "), "], not [",
                                                     absl::StrJoin(dims[i], ", "), "]"));
    }
    Shape& shape = inputs.shapes.emplace_back(dims[i].begin(), dims[i].end());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (spec.dims[axis] >= 0 || dims[i][axis] == 0) continue;
      shape[axis] = Expr::Symbol(static_cast<int>(inputs.examples.size()));
      inputs.examples.push_back(dims[i][axis]);
    }
  }
  return inputs;
}

// The symbols of a guard that says that a sum of their multiples is some constant.
std::vector<int> LinearSymbols(const Guard& guard) {
  std::vector<int> symbols;
  for (const Term& term : guard.value.terms()) {
    if (guard.kind != Guard::kZero || term.factors.size() != 1 ||
        term.factors[0].kind != Atom::kSymbol) {
      return {};
    }
    symbols.push_back(term.factors[0].id);
  }
  return symbols;
}

// Two symbols that are equal in the example, and whose equality alone makes `guard` hold. Exporters
// that know two sizes to be equal use either in a Reshape, which then asks only about products.
std::optional<std::pair<int, int>> InterchangedSymbols(const Guard& guard,
                                                       std::span<const int64_t> examples) {
  const std::vector<int> symbols = guard.value.Symbols();
  if (guard.kind != Guard::kZero || symbols.empty() || symbols.back() >= std::ssize(examples)) {
    return std::nullopt;
  }
  for (const int a : symbols) {
    const auto to_b = [&](int b) {
      return guard.value.ReplaceSymbols(
          [&](int id) { return id == a ? std::optional(Expr::Symbol(b)) : std::nullopt; });
    };
    for (const int b : symbols) {
      if (b < a && examples[a] == examples[b] && to_b(b) == 0) return std::pair(a, b);
    }
  }
  return std::nullopt;
}

// Gives one symbol to sizes that `guards` equate, and a constant to those that they fix. First axes
// that are equal in the example get one symbol too: that is the batch, and the proof about its rows
// needs to know so even if no node compares them.
InputShapes MergeSymbols(const InputShapes& inputs, std::span<const Guard> guards) {
  // Disjoint sets. The extra member stands for the constants.
  const int fixed = static_cast<int>(inputs.examples.size());
  Axes parents = AxisRange(0, fixed + 1);
  const auto root = [&](int symbol) {
    while (parents[symbol] != symbol) symbol = parents[symbol] = parents[parents[symbol]];
    return symbol;
  };
  const auto unite = [&](int a, int b) {
    const auto [low, high] = std::minmax({root(a), root(b)});
    parents[low] = high;
  };
  absl::flat_hash_map<int64_t, int> first_axes;  // By their examples.
  for (const Shape& shape : inputs.shapes) {
    if (shape.empty() || shape[0].AsConstant()) continue;
    const int symbol = shape[0].terms()[0].factors[0].id;
    unite(symbol, first_axes.emplace(inputs.examples[symbol], symbol).first->second);
  }
  for (const Guard& guard : guards) {
    const std::vector<int> symbols = LinearSymbols(guard);
    if (symbols.size() == 1 && symbols[0] < fixed) unite(symbols[0], fixed);
    if (const auto pair = InterchangedSymbols(guard, inputs.examples)) {
      unite(pair->first, pair->second);
    }
  }

  InputShapes merged = {.shapes = inputs.shapes};
  absl::flat_hash_map<int, Expr> renumbered;
  const auto replace = [&](int symbol) -> std::optional<Expr> {
    if (root(symbol) == fixed) return inputs.examples[symbol];
    const auto [entry, is_new] =
        renumbered.emplace(root(symbol), Expr::Symbol(static_cast<int>(merged.examples.size())));
    if (is_new) merged.examples.push_back(inputs.examples[symbol]);
    return entry->second;
  };
  for (Shape& shape : merged.shapes) {
    for (Expr& size : shape) size = size.ReplaceSymbols(replace);
  }
  return merged;
}

std::vector<Value> CheckOutputs(const Signature& signature, std::span<const Item> outputs,
                                GraphBuilder& builder) {
  std::vector<Value> values;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorSpec& spec = signature.outputs[i];
    const Array& output = outputs[i].tensor;
    if (output && output.dtype() == spec.dtype) {
      values.push_back(output.value());
      continue;
    }
    builder.Fail(absl::InvalidArgumentError(
        absl::StrCat("output ", Quote(spec.name), " is declared as ", DTypeName(spec.dtype),
                     " but is ", output ? output.ToString() : "no tensor")));
  }
  return values;
}

Lowered LowerOnce(const ModelDef& model, const InputShapes& shapes,
                  std::span<const int64_t> read_sizes) {
  Sizes sizes;
  for (const int64_t example : shapes.examples) sizes.NewSymbol(example);
  GraphBuilder builder(&sizes);
  std::vector<Item> inputs;
  for (size_t i = 0; i < shapes.shapes.size(); ++i) {
    inputs.emplace_back(
        Array(builder, builder.Input(model.signature.inputs[i].dtype, shapes.shapes[i])));
  }
  Lowering lowering = {model, SizeReader(&builder, read_sizes)};
  std::vector<Value> outputs =
      CheckOutputs(model.signature, Scope(&lowering, &builder).Run(model.graph, inputs), builder);

  Lowered lowered = {.reads = lowering.reader.reads()};
  if (absl::Status error = builder.TakeError(); !error.ok()) {
    lowered.guards = sizes.guards;
    lowered.failed_node_guards = std::min(lowering.guards_before_node, sizes.guards.size());
    lowered.emptied_by_guard = lowering.emptied_by_guard;
    if (!lowering.reader.guessed()) {
      lowered.graph = std::move(error);
      return lowered;
    }
    lowered.is_partial = true;
    lowering.reader.StopAtLastRead();
    outputs.clear();
    for (const TensorSpec& spec : model.signature.outputs) {
      outputs.push_back(builder.Constant(Tensor::FromBytes(spec.dtype, {0}, {})));
    }
  }
  lowered.graph = builder.Finish(std::move(outputs));
  return lowered;
}

}  // namespace

bool EquatesSymbols(const Guard& guard) {
  const std::span<const Term> terms = guard.value.terms();
  return LinearSymbols(guard).size() == 2 && guard.value.constant() == 0 &&
         terms[0].coefficient == -terms[1].coefficient;
}

Lowered Lower(const ModelDef& model, const Example& example) {
  absl::StatusOr<InputShapes> shapes = SeparateSymbols(model.signature, example.input_dims);
  if (!shapes.ok()) return {.graph = shapes.status()};
  Lowered lowered = LowerOnce(model, *shapes, example.read_sizes);
  for (int round = 0; round < kMaxMergeRounds && lowered.graph.ok(); ++round) {
    InputShapes merged = MergeSymbols(*shapes, lowered.graph->guards);
    if (merged.examples.size() == shapes->examples.size()) break;
    Lowered again = LowerOnce(model, merged, example.read_sizes);
    // Example::read_sizes goes by position, so merging must leave the reads as they are.
    if (!again.graph.ok() || again.reads != lowered.reads) break;
    lowered.graph = std::move(again.graph);
    lowered.is_partial = again.is_partial;
    shapes = std::move(merged);
  }
  return lowered;
}

}  // namespace inferd::importer
