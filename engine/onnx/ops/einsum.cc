#include "engine/onnx/ops/einsum.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/onnx/model_def.h"

namespace inferd::importer {
namespace {

// The axes under an ellipsis get the labels 1, 2, ... from the right, which no letter has.
constexpr int kMaxEllipsisAxes = 32;

// An array with a label for each axis.
struct Labelled {
  Array array;
  std::string labels;
};

// `term` with its ellipsis written out for `count` axes.
std::optional<std::string> Expand(std::string_view term, int count) {
  const std::pair<std::string_view, std::string_view> around =
      absl::StrSplit(term, absl::MaxSplits("...", 1));
  if (count < 0 || count > kMaxEllipsisAxes ||
      !std::ranges::all_of(around.first, absl::ascii_isalpha) ||
      !std::ranges::all_of(around.second, absl::ascii_isalpha)) {
    return std::nullopt;
  }
  std::string labels(around.first);
  for (int label = absl::StrContains(term, "...") ? count : 0; label > 0; --label) {
    labels += static_cast<char>(label);
  }
  return labels.append(around.second);
}

// The labels of `labels` that `others` has (or lacks), each once.
std::string Select(std::string_view labels, std::string_view others, bool has = true) {
  std::string selected;
  for (const char label : labels) {
    if (absl::StrContains(others, label) == has && !absl::StrContains(selected, label))
      selected += label;
  }
  return selected;
}

class Contraction {
 public:
  // Learns the sizes of an operand's labels.
  void Measure(const Labelled& x) {
    for (int axis = 0; axis < x.array.rank(); ++axis) {
      Expr& size = sizes_.try_emplace(x.labels[axis], 1).first->second;
      size = BroadcastShapes(x.array.builder(), {size}, {x.array.dim(axis)})[0];
    }
  }

  // Transposes, broadcasts and takes diagonals. `labels` must have all of x's.
  Array Arrange(const Labelled& x, std::string_view labels) const {
    const Shape shape = ShapeOf(labels);
    const Index coords = Coords(shape);
    Index index;
    for (int axis = 0; axis < std::ssize(x.labels); ++axis) {
      const size_t at = labels.find(x.labels[axis]);
      index.push_back(x.array.builder().sizes().Equal(x.array.dim(axis), shape[at]) ? coords[at]
                                                                                    : 0);
    }
    return x.array.View(shape, index);
  }

  // Sums over the labels that are not `needed`.
  Labelled Keep(const Labelled& x, std::string_view needed) const {
    const std::string kept = Select(x.labels, needed);
    const std::string all = kept + Select(x.labels, needed, false);
    return {Arrange(x, all).Sum(AxisRange(std::ssize(kept), std::ssize(all))), kept};
  }

  Labelled Multiply(Labelled a, Labelled b, const std::string& needed) const {
    a = Keep(a, needed + b.labels);
    b = Keep(b, needed + a.labels);
    const std::string shared = Select(a.labels, b.labels);
    const std::string batch = Select(shared, needed);
    const std::string k = Select(shared, needed, false);
    const std::string m = Select(a.labels, shared, false);
    const std::string n = Select(b.labels, shared, false);
    const std::string result = batch + m + n;
    if (k.empty()) return {Arrange(a, result) * Arrange(b, result), result};

    // A product needs at least one axis of each kind.
    const std::string rows = m.empty() ? "_" : m;
    const std::string columns = n.empty() ? "_" : n;
    const auto count = [](const std::string& labels) { return static_cast<int>(labels.size()); };
    const Array product = Contract(Arrange(a, batch + rows + k), Arrange(b, batch + columns + k),
                                   {count(batch), count(rows), count(columns), count(k)});
    return {product.Reshape(ShapeOf(result)), result};
  }

 private:
  Shape ShapeOf(std::string_view labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.contains(label) ? sizes_.at(label) : 1);
    return shape;
  }

  std::map<char, Expr> sizes_;
};

}  // namespace

Array Einsum(std::string_view equation, std::span<const Array> operands) {
  const auto invalid = [&] {
    return operands[0].Fail(
        absl::StrCat("the equation ", Quote(equation), " does not fit the inputs"));
  };
  const std::string text = absl::StrReplaceAll(equation, {{" ", ""}});
  const std::vector<std::string> sides = absl::StrSplit(text, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (sides.size() > 2 || terms.size() != operands.size()) return invalid();

  Contraction contraction;
  std::vector<Labelled> inputs;
  std::string all;
  int ellipsis_axes = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int unnamed =
        operands[i].rank() - static_cast<int>(std::ranges::count_if(terms[i], absl::ascii_isalpha));
    const std::optional<std::string> labels = Expand(terms[i], unnamed);
    if (!labels || std::ssize(*labels) != operands[i].rank()) return invalid();
    contraction.Measure(inputs.emplace_back(operands[i], *labels));
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    all += *labels;
  }

  std::string implied;
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) implied += label;
  }
  const std::optional<std::string> output =
      Expand(sides.size() == 2 ? sides[1] : "..." + implied, ellipsis_axes);
  if (!output || Select(*output, all) != *output) return invalid();

  Labelled result = inputs[0];
  all.erase(0, result.labels.size());
  for (size_t i = 1; i < inputs.size(); ++i) {
    all.erase(0, inputs[i].labels.size());
    result = contraction.Multiply(result, inputs[i], *output + all);
  }
  return contraction.Arrange(contraction.Keep(result, *output), *output);
}

}  // namespace inferd::importer
