#include "engine/kernels/step_queries.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "engine/kernels/memory_access.h"
#include "engine/passes/analysis.h"

namespace inferd {

std::vector<Value> NodesIn(const Step& step) {
  absl::flat_hash_set<Value> seen;
  for (const Stored& input : step.inputs) seen.insert(input.node);
  std::vector<Value> pending;
  for (const Stored& output : step.outputs) pending.push_back(output.node);
  std::vector<Value> nodes;
  while (!pending.empty()) {
    const Value node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    nodes.push_back(node);
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

std::vector<Value> ReductionsIn(const Step& step) {
  std::vector<Value> nodes = NodesIn(step);
  std::erase_if(nodes, [](Value node) { return !node->Is<op::Reduce>(); });
  return nodes;
}

int PreferredWidth(const Step& step) {
  int narrowest = 8;
  for (const auto* values : {&step.inputs, &step.outputs}) {
    for (const Stored& value : *values) narrowest = std::min(narrowest, SizeOf(value.dtype));
  }
  return std::min(kVectorBytes / narrowest, 8);
}

std::vector<int64_t> ReadStrides(const Step& step, Value node, std::span<const int64_t> symbols) {
  absl::flat_hash_set<Value> seen;
  for (const Stored& input : step.inputs) seen.insert(input.node);
  const auto source_size = [&](Value view) { return view->inputs[0]->size().Evaluate(symbols); };
  Value largest = nullptr;
  for (std::vector<Value> pending = {node}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    if (next->Is<op::Map>())
      pending.insert(pending.end(), next->inputs.begin(), next->inputs.end());
    if (next->Is<op::View>() && (largest == nullptr || source_size(next) > source_size(largest))) {
      largest = next;
    }
  }
  return largest == nullptr ? std::vector<int64_t>() : SourceStrides(largest, symbols);
}

}  // namespace inferd
