// If, Loop and Scan.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/loop_builder.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxTrips = 100'000;
constexpr int64_t kMaxUnrolledTrips = 1024;

Outputs If(Call& c) {
  const bool taken = c.read().Bool(c.input(0), true);
  if (c.failed()) return c.input(0);
  return c.scope().RunSubgraph(c.Subgraph(taken ? "then_branch" : "else_branch"), {});
}

bool AllTensors(std::span<const Item> items) {
  return std::ranges::all_of(items,
                             [](const Item& item) { return static_cast<bool>(item.tensor); });
}

std::vector<Array> Tensors(std::span<const Item> items) {
  std::vector<Array> tensors;
  for (const Item& item : items) tensors.push_back(item.tensor);
  return tensors;
}

bool IsAlwaysTrue(const Array& condition) {
  const std::optional<Tensor> value = condition.builder().Known(condition.value());
  return value && value->size() == 1 && value->IntAt(0) != 0;
}

// A state that each trip appended to, as one concatenation. Otherwise every length of it would be
// stored.
Array JoinAppended(const Array& state, int64_t trips) {
  const auto* last = state.value()->As<op::Concat>();
  std::vector<Array> parts;
  Value rest = state.value();
  for (; last != nullptr && trips > 0 && rest->Is<op::Concat>() &&
         rest->As<op::Concat>()->axis == last->axis;
       --trips, rest = rest->inputs[0]) {
    for (size_t i = rest->inputs.size(); i-- > 1;)
      parts.emplace_back(state.builder(), rest->inputs[i]);
  }
  if (parts.empty()) return state;
  parts.emplace_back(state.builder(), rest);
  std::ranges::reverse(parts);
  return Concat(parts, last->axis);
}

// What Loop and Scan have in common. Results are the last state, then the stacked values.
struct Iteration {
  Call& c;
  std::optional<Expr> trips;  // At most.
  Array condition;            // Null if it never stops early.
  std::vector<Item> state;

  // One trip, in `loop` if that is not null. Gives the condition if there is one, the next state,
  // and the values to stack.
  std::function<std::vector<Item>(LoopBuilder* loop, const Expr& trip, std::span<const Item> state)>
      body;

  std::vector<Item> Run() {
    if (c.failed()) return {};
    if (trips && c.sizes().Less(kMaxTrips, *trips)) trips.reset();
    if (!trips && !condition) return {c.Fail("takes more than ", kMaxTrips, " trips")};
    std::optional<std::vector<Item>> results = trips == Expr(1) ? std::nullopt : AsLoop();
    return results ? *std::move(results) : Unrolled();
  }

 private:
  // Nullopt if the body is not the same for every trip.
  std::optional<std::vector<Item>> AsLoop() {
    if (!AllTensors(state)) return std::nullopt;
    // With a condition, the loop carries that first, and last the number of trips that ran.
    std::vector<Array> initial = Tensors(state);
    if (condition) {
      initial.insert(initial.begin(), condition);
      initial.push_back(Iota(c.builder(), {}, 0));
    }
    LoopBuilder loop(&c.builder(), initial);
    const auto carried = std::span(loop.carried()).subspan(condition ? 1 : 0, state.size());
    const std::vector<Item> outputs =
        body(&loop, loop.counter(), std::vector<Item>(carried.begin(), carried.end()));
    const size_t kept = state.size() + (condition ? 1 : 0);
    std::vector<Array> next = Tensors(std::span(outputs).first(kept));
    const std::vector<Array> stacked = Tensors(std::span(outputs).subspan(kept));
    // Without a bound there is no knowing how much room the stacked values need.
    if (!AllTensors(outputs) || (!trips && !stacked.empty())) {
      loop.Abandon();
      return std::nullopt;
    }
    const bool stops = condition && !(IsAlwaysTrue(condition) && IsAlwaysTrue(next[0]));
    if (condition) {
      next[0] = next[0].Reshape({});
      next.push_back(Iota(loop.body(), {}, loop.counter() + 1));
    }
    absl::StatusOr<std::vector<Array>> results =
        loop.Finish(trips.value_or(kMaxTrips), next, stacked, stops);
    if (!results.ok()) return std::nullopt;
    if (condition) Conclude(stops, *results);
    return std::vector<Item>(results->begin(), results->end());
  }

  // Takes the condition and the count out of a loop's results, and acts on them.
  void Conclude(bool stops, std::vector<Array>& results) const {
    if (!trips && (!stops || c.read().Bool(results[0], false)))
      c.Fail("takes more than ", kMaxTrips, " trips");
    const Array count = results[state.size() + 1];
    results.erase(results.begin() + std::ssize(state) + 1);
    results.erase(results.begin());
    for (size_t i = state.size(); stops && i < results.size(); ++i) {
      results[i] =
          results[i].Slice(0, 0, c.read().Count(count, c.sizes().Example(results[i].dim(0))));
    }
  }

  std::vector<Item> Unrolled() {
    std::vector<std::vector<Array>> stacked;
    const auto run = [&](int64_t trip) {
      std::vector<Item> outputs = body(nullptr, trip, state);
      if (condition) {
        condition = outputs[0].tensor ? outputs[0].tensor : c.Fail("its condition is no tensor");
        outputs.erase(outputs.begin());
      }
      stacked.resize(outputs.size() - state.size());
      for (size_t i = 0; i < stacked.size(); ++i) {
        const Array value = outputs[state.size() + i].tensor;
        stacked[i].push_back(value ? value : c.Fail("can stack only tensors"));
      }
      outputs.resize(state.size());
      return outputs;
    };
    int64_t trip = 0;
    while (!c.failed() && (!trips || c.sizes().Less(trip, *trips)) &&
           (!condition || c.read().Bool(condition, trip == 0))) {
      if (trip == kMaxUnrolledTrips) {
        return {c.Fail("its trips differ in shape, and there are more than ", kMaxUnrolledTrips)};
      }
      state = run(trip++);
    }
    for (Item& item : state) {
      if (item.tensor) item.tensor = JoinAppended(item.tensor, trip);
    }
    // Only the body can tell the types and shapes of values that were never stacked.
    if (trip == 0 && std::ssize(state) < c.output_count()) run(0);
    for (const std::vector<Array>& values : stacked)
      state.emplace_back(Stack(values, 0).Slice(0, 0, trip));
    return state;
  }
};

Outputs Loop(Call& c) {
  const GraphDef& graph = c.Subgraph("body");
  const size_t inputs = std::max<size_t>(c.items().size(), 2);
  if (graph.inputs.size() != inputs || graph.outputs.size() + 1 < inputs) {
    return c.Fail("its body does not fit its inputs");
  }
  const auto yes = [](GraphBuilder& builder) { return Iota(builder, {}, 1, DType::kBool); };
  Iteration iteration = {.c = c,
                         .condition = c.optional(1) ? c.input(1).Reshape({}) : yes(c.builder())};
  if (c.optional(0)) iteration.trips = c.read().Count(Max(c.input(0), 0), 2);
  for (int i = 2; i < std::ssize(c.items()); ++i) iteration.state.push_back(c.item(i));
  iteration.body = [&](LoopBuilder* loop, const Expr& trip, std::span<const Item> state) {
    GraphBuilder& builder = loop != nullptr ? loop->body() : c.builder();
    std::vector<Item> arguments = {Iota(builder, {}, trip), yes(builder)};
    arguments.insert(arguments.end(), state.begin(), state.end());
    return c.scope().RunSubgraph(graph, arguments, loop);
  };
  return iteration.Run();
}

// Element `i` of a list attribute whose default is all zeros.
int64_t Listed(Call& c, std::string_view name, size_t i) {
  const std::vector<int64_t> values = c.Ints(name);
  return i < values.size() ? values[i] : 0;
}

std::vector<Item> ScanOver(Call& c, std::span<const Array> inputs) {
  const GraphDef& graph = c.Subgraph("body");
  const size_t scanned = c.Positive("num_scan_inputs");
  if (scanned > inputs.size() || graph.inputs.size() != inputs.size() ||
      graph.outputs.size() + scanned < inputs.size()) {
    return {c.Fail("its body does not fit its inputs")};
  }
  const size_t states = inputs.size() - scanned;
  std::vector<Array> sequences;
  for (size_t i = 0; i < scanned; ++i) {
    const Array x = inputs[states + i];
    const Array moved = x.MoveAxis(x.Axis(Listed(c, "scan_input_axes", i)).value_or(0), 0);
    const bool reverse = Listed(c, c.opset() < 9 ? "directions" : "scan_input_directions", i) != 0;
    sequences.push_back(reverse ? moved.Flip(0) : moved);
    if (!c.sizes().Equal(moved.dim(0), sequences[0].dim(0))) c.Fail("its inputs differ in length");
  }
  Iteration iteration = {
      .c = c,
      .trips = sequences[0].dim(0),
      .state = {inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(states)}};
  iteration.body = [&](LoopBuilder* loop, const Expr& trip, std::span<const Item> state) {
    std::vector<Item> arguments(state.begin(), state.end());
    for (const Array& x : sequences)
      arguments.emplace_back((loop != nullptr ? loop->Capture(x) : x).At(0, trip));
    return c.scope().RunSubgraph(graph, arguments, loop);
  };
  std::vector<Item> results = iteration.Run();
  for (size_t i = 0; !c.failed() && states + i < results.size(); ++i) {
    Array& y = results[states + i].tensor;
    if (Listed(c, "scan_output_directions", i) != 0) y = y.Flip(0);
    y = y.MoveAxis(0, y.Axis(Listed(c, "scan_output_axes", i)).value_or(0));
  }
  return results;
}

Outputs Scan(Call& c) {
  if (c.opset() >= 9) return ScanOver(c, c.inputs());
  // In opset 8 everything has a batch axis in front.
  if (c.optional(0)) return c.Unsupported("sequence_lens");
  const int64_t rows = c.sizes().Pin(c.input(1).dim(0));
  if (rows < 1 || rows > kMaxUnrolledTrips)
    return c.Fail("takes 1 to ", kMaxUnrolledTrips, " rows");
  std::vector<std::vector<Array>> columns(c.output_count());
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<Array> inputs;
    for (int i = 1; i < std::ssize(c.items()); ++i) {
      inputs.push_back(c.input(i).Broadcast(c.input(i).ShapeWith(0, rows)).At(0, row));
    }
    const std::vector<Item> results = ScanOver(c, inputs);
    if (c.failed() || results.size() < columns.size() || !AllTensors(results))
      return c.Fail("its body does not fit its outputs");
    for (size_t i = 0; i < columns.size(); ++i) columns[i].push_back(results[i].tensor);
  }
  std::vector<Array> outputs;
  for (const std::vector<Array>& column : columns) outputs.push_back(Stack(column, 0));
  return outputs;
}

constexpr Operator kOperators[] = {
    {"If", If, "Each branch is compiled when a request first takes it."},
    {"Loop", Loop,
     "At most 100,000 trips. A loop is unrolled, up to 1,024 trips, if its shapes or branches "
     "differ between trips or depend on data, if it carries a sequence, or if it stacks outputs "
     "and has no trip count."},
    {"Scan", Scan, "As Loop. In opset 8, not with sequence_lens."},
};

}  // namespace

Family ControlFlowOperators() { return {"Control flow", kOperators}; }

}  // namespace inferd::importer
