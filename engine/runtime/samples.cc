#include "engine/runtime/samples.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/symbols.h"

namespace inferd {
namespace {

constexpr std::array<int64_t, 3> kBatchSizes = {1, 32, 8};
constexpr int kNoSymbol = -1;

int BatchSymbol(const Graph& graph) {
  for (const Value input : graph.inputs) {
    if (input->rank() > 0 && AsSymbol(input->shape[0]) != nullptr) {
      return AsSymbol(input->shape[0])->id;
    }
  }
  return kNoSymbol;
}

std::set<int> OtherInputSymbols(const Graph& graph) {
  std::set<int> symbols;
  for (const Value input : graph.inputs) {
    for (const Expr& size : input->shape) {
      if (const Atom* symbol = AsSymbol(size)) symbols.insert(symbol->id);
    }
  }
  symbols.erase(BatchSymbol(graph));
  return symbols;
}

bool GuardsHold(const Graph& graph, std::span<const int64_t> symbols) {
  return std::ranges::all_of(graph.guards, [&](const Guard& g) { return g.Holds(symbols); });
}

std::optional<std::vector<int64_t>> SymbolsFor(const Program& program, std::span<const Dims> dims) {
  const std::optional<Symbols> symbols = Symbols::Foresee(program, dims);
  if (!symbols || !GuardsHold(program.graph, symbols->values())) return std::nullopt;
  return std::vector(symbols->values().begin(), symbols->values().end());
}

// The example at another batch size, with its other sizes multiplied by about `factor`.
std::optional<std::vector<int64_t>> Vary(const Program& program, int64_t batch, double factor) {
  const Graph& graph = program.graph;
  std::vector<int64_t> symbols = graph.examples;
  if (const int id = BatchSymbol(graph); id != kNoSymbol) symbols[id] = batch;
  // Models that halve their images several times take only round sizes.
  for (const int64_t multiple : {1, 32}) {
    for (const int id : OtherInputSymbols(graph)) {
      const double size = static_cast<double>(graph.examples[id]) * factor;
      symbols[id] = multiple * std::llround(std::ceil(size / static_cast<double>(multiple)));
    }
    if (auto found = SymbolsFor(program, InputDims(graph, symbols))) return found;
  }
  return std::nullopt;
}

}  // namespace

absl::flat_hash_set<const Task*> FindLaunchBoundTasks(Program& program, const Sample& sample) {
  constexpr double kBytesPerLaunch = 9e6;  // Four microseconds of a large GPU.
  absl::flat_hash_set<const Task*> found;
  ForEachProgram(program, [&](Program& each) {
    Binding binding(each, sample.symbols);
    std::vector<const Task*> all;
    double total = 0;
    for (const Task& task : each.tasks) {
      if (!task.has_kernel()) continue;
      total += binding.EstimateCost(task);
      all.push_back(&task);
    }
    const bool launches_often = all.size() > 2 || &each != &program;
    if (launches_often && total < static_cast<double>(all.size()) * kBytesPerLaunch) {
      found.insert(all.begin(), all.end());
    }
  });
  return found;
}

Sample ExampleSample(const Program& program) {
  return {program.graph.examples, GuardsHold(program.graph, program.graph.examples) ? 1.0 : 0.0};
}

std::vector<Sample> ChooseSamples(const Program& program,
                                  std::span<const std::vector<Dims>> requested, bool spread) {
  std::vector<Sample> samples;
  const auto add = [&](std::optional<std::vector<int64_t>> symbols, double importance) {
    if (symbols && std::ranges::find(samples, *symbols, &Sample::symbols) == samples.end()) {
      samples.push_back({*std::move(symbols), importance});
    }
  };
  for (const std::vector<Dims>& dims : requested) add(SymbolsFor(program, dims), 4);
  if (spread) {
    // A step of about four in the work, whether one length varies or a height and a width.
    const double step = OtherInputSymbols(program.graph).size() > 1 ? 2 : 4;
    for (const double factor : {1.0, step, 1 / step}) {
      for (const int64_t batch : kBatchSizes) {
        add(Vary(program, batch, factor), factor == 1 && batch != 8 ? 1 : 0.25);
      }
    }
    // Where items are small, as with rows of a table, batches run to thousands.
    const int64_t most_bytes =
        std::min(int64_t{1} << 30, program.options.target.device.memory_bytes / 16);
    for (int64_t batch = 256; batch <= kMaxElements; batch *= 16) {
      std::optional<std::vector<int64_t>> symbols = Vary(program, batch, 1);
      if (!symbols || RunBytes(program, *symbols).value_or(most_bytes) >= most_bytes) break;
      add(std::move(symbols), 0.1);
    }
  }
  if (samples.empty()) samples.push_back(ExampleSample(program));
  return samples;
}

std::vector<Dims> DimsAtBatch(const Graph& graph, int64_t batch) {
  std::vector<int64_t> symbols = graph.examples;
  if (const int id = BatchSymbol(graph); id != kNoSymbol) symbols[id] = batch;
  return InputDims(graph, symbols);
}

}  // namespace inferd
