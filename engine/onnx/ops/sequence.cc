// Sequences and optionals exist only while lowering: the graph has their tensors.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/slicing.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxLength = 4096;

Item Sequence(Call& c, std::vector<Array> elements) {
  if (std::ssize(elements) > kMaxLength)
    c.Fail("a sequence may have at most ", kMaxLength, " tensors");
  Item item;
  item.sequence = std::make_shared<const std::vector<Array>>(std::move(elements));
  return item;
}

// The position that `input` gives in the sequence, or else the last that is below `limit`.
std::optional<int64_t> Position(Call& c, int input, int64_t limit) {
  const int64_t length = std::ssize(c.sequence(0));
  const int64_t given = c.optional(input) ? c.read().Int(c.input(input), 0) : limit - 1;
  const int64_t position = given < 0 ? given + length : given;
  if (position >= 0 && position < limit) return position;
  c.Fail("a sequence of ", length, " has no position ", given);
  return std::nullopt;
}

Outputs Empty(Call& c) { return {Sequence(c, {})}; }
Outputs Construct(Call& c) { return {Sequence(c, c.inputs())}; }
Outputs Length(Call& c) { return Iota(c.builder(), {}, std::ssize(c.sequence(0))); }

Outputs At(Call& c) {
  const std::optional<int64_t> position = Position(c, 1, std::ssize(c.sequence(0)));
  return position ? c.sequence(0)[*position] : Array();
}

Outputs Insert(Call& c) {
  std::vector<Array> elements = c.sequence(0);
  if (const auto position = Position(c, 2, std::ssize(elements) + 1)) {
    elements.insert(elements.begin() + *position, c.input(1));
  }
  return {Sequence(c, std::move(elements))};
}

Outputs Erase(Call& c) {
  std::vector<Array> elements = c.sequence(0);
  if (const auto position = Position(c, 1, std::ssize(elements)))
    elements.erase(elements.begin() + *position);
  return {Sequence(c, std::move(elements))};
}

Outputs SplitToSequence(Call& c) {
  const Array x = c.input(0);
  const std::optional<int> axis = x.Axis(c.Int("axis", 0));
  if (!axis) return x;
  const Array split = c.optional(1);
  if (split && split.rank() > 0) return {Sequence(c, SplitInto(x, *axis, c.read().Sizes(split)))};

  const Expr length = split ? c.read().Size(split) : 1;
  if (c.sizes().Less(length, 1)) return c.Fail("cannot split into pieces of length 0");
  const int64_t count = c.sizes().Pin(CeilDiv(x.dim(*axis), length));
  std::vector<Array> pieces;
  for (int64_t i = 0; i < std::min(count, kMaxLength + 1); ++i) {
    pieces.push_back(split || c.Flag("keepdims", true)
                         ? x.Slice(*axis, i * length,
                                   split && i + 1 == count ? x.dim(*axis) - i * length : length)
                         : x.At(*axis, i));
  }
  return {Sequence(c, std::move(pieces))};
}

Outputs ConcatFromSequence(Call& c) {
  const std::vector<Array>& parts = c.sequence(0);
  if (parts.empty()) return c.Fail("the sequence is empty");
  const bool stack = c.Flag("new_axis");
  const Axes axis = c.CheckAxes({{c.Int("axis")}}, parts[0].rank() + (stack ? 1 : 0));
  if (axis.empty()) return parts[0];
  return stack ? Stack(parts, axis[0]) : Concat(parts, axis[0]);
}

Outputs SequenceMap(Call& c) {
  const GraphDef& body = c.Subgraph("body");
  const size_t length = c.sequence(0).size();
  std::vector<std::vector<Array>> results(body.outputs.size());
  for (size_t i = 0; i < length && !c.failed(); ++i) {
    std::vector<Item> arguments = c.items();
    for (Item& item : arguments) {
      if (item.sequence == nullptr) continue;
      if (item.sequence->size() != length) return c.Fail("its sequences differ in length");
      item = Item((*item.sequence)[i]);
    }
    const std::vector<Item> outputs = c.scope().RunSubgraph(body, arguments);
    for (size_t j = 0; j < outputs.size(); ++j) {
      results[j].push_back(outputs[j].tensor ? outputs[j].tensor
                                             : c.Fail("its body must give tensors"));
    }
  }
  std::vector<Item> sequences;
  for (std::vector<Array>& elements : results)
    sequences.push_back(Sequence(c, std::move(elements)));
  return sequences;
}

bool HasElement(Call& c) { return c.item(0).tensor || c.item(0).sequence != nullptr; }

Outputs Optional(Call& c) { return {c.item(0)}; }
Outputs OptionalHasElement(Call& c) {
  return Iota(c.builder(), {}, HasElement(c) ? 1 : 0, DType::kBool);
}
Outputs OptionalGetElement(Call& c) {
  return {HasElement(c) ? c.item(0) : c.Fail("the optional is empty")};
}

constexpr Operator kOperators[] = {
    {"ConcatFromSequence", ConcatFromSequence},
    {"Optional", Optional},
    {"OptionalGetElement", OptionalGetElement},
    {"OptionalHasElement", OptionalHasElement},
    {"SequenceAt", At},
    {"SequenceConstruct", Construct},
    {"SequenceEmpty", Empty},
    {"SequenceErase", Erase},
    {"SequenceInsert", Insert},
    {"SequenceLength", Length},
    {"SequenceMap", SequenceMap},
    {"SplitToSequence", SplitToSequence,
     "A sequence has at most 4,096 tensors. Each length is compiled anew."},
};

}  // namespace

Family SequenceOperators() { return {"Sequences and optionals, inside a graph", kOperators}; }

}  // namespace inferd::importer
