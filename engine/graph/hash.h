#ifndef INFERD_ENGINE_GRAPH_HASH_H_
#define INFERD_ENGINE_GRAPH_HASH_H_

#include <cstdint>

namespace inferd {

// Folds `value` into `state`. Unlike absl::Hash it is the same in every process, which keeps the
// order of terms, and so the text of kernels, the same too.
inline uint64_t MixHash(uint64_t state, uint64_t value) {
  uint64_t x = (state ^ (state >> 29)) * 0x9e3779b97f4a7c15 + value + 0x632be59bd9b4e019;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_HASH_H_
