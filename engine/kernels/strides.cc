#include "engine/kernels/strides.h"

#include "absl/container/flat_hash_set.h"
#include "engine/passes/analysis.h"

namespace inferd {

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
