// Joins small kernels into one, so that a backend can run a whole model in a few launches.

#ifndef INFERD_ENGINE_KERNELS_LINK_H_
#define INFERD_ENGINE_KERNELS_LINK_H_

#include <span>
#include <vector>

#include "backends/kernel_source.h"

namespace inferd {

struct Linked {
  // It takes as many buffers and scalars as any part, and then one more scalar: the part's entry.
  KernelSource source;
  std::vector<int> entries;  // For each part. Equal parts share one.
};

// The parts come from chained tilings for one target, and there is at least one.
Linked Link(std::span<const KernelSource* const> parts);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_LINK_H_
