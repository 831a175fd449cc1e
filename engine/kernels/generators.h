// One generator for each kind of step. See generate.h for the contracts.

#ifndef INFERD_ENGINE_KERNELS_GENERATORS_H_
#define INFERD_ENGINE_KERNELS_GENERATORS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/kernels/generate.h"

namespace inferd {

using Symbols = std::span<const int64_t>;

// How many threads it takes to keep the device busy.
inline int64_t ResidentThreads(const Target& target) {
  const DeviceInfo& device = target.device;
  const int per_unit = target.chained ? kChainGroupsPerUnit * device.max_threads : 1024;
  return int64_t{device.compute_units} * (device.is_cpu ? 16 : per_unit);
}

// `columns` elements a lane vector, and `rows` vectors a thread. A step that transposes has in
// `depth` one more than the axis along which it reads.
std::vector<Tiling> ProposeElementwise(const Step& step, const Target& target, Symbols symbols);
Launch GenerateElementwise(const Step& step, const Tiling& tiling, const Target& target);

// `splits` threads share a result. A thread takes `depth` reduced elements at once, or has
// `columns` neighbouring results in each of `rows` neighbouring rows.
std::vector<Tiling> ProposeReduce(const Step& step, const Target& target, Symbols symbols);
Launch GenerateReduce(const Step& step, const Tiling& tiling, const Target& target);

// A workgroup computes `rows` x `columns` results, `depth` terms at a time, with `stages` tiles in
// flight. `splits` workgroups share the terms of each result. In a chain, `early_stages` tiles of
// weights are fetched before earlier steps have ended.
std::vector<Tiling> ProposeMatMul(const Step& step, const Target& target, Symbols symbols);
Launch GenerateMatMul(const Step& step, const Tiling& tiling, const Target& target);

// A workgroup takes `rows` queries through all keys, `columns` keys at a time.
std::vector<Tiling> ProposeAttention(const Step& step, const Target& target, Symbols symbols);
Launch GenerateAttention(const Step& step, const Tiling& tiling, const Target& target);

// These read only `threads`.
Launch GenerateScan(const Step& step, const Tiling& tiling, const Target& target);
Launch GenerateSort(const Step& step, const Tiling& tiling, const Target& target);
Launch GenerateScatter(const Step& step, const Tiling& tiling, const Target& target);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_GENERATORS_H_
