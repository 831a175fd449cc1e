#ifndef INFERD_ENGINE_KERNELS_COLLECTIVE_H_
#define INFERD_ENGINE_KERNELS_COLLECTIVE_H_

#include "engine/graph/dtype.h"
#include "engine/graph/fn.h"
#include "engine/kernels/emitter.h"

namespace inferd {

// The threads that share some results: `size` of them, `stride` apart. Both are powers of two.
struct Team {
  int size = 1;
  int stride = 1;
};

// Folds variables across teams, leaving the result in every member. All threads of the workgroup
// must reach each fold. Folds of one Collective share their memory.
class Collective {
 public:
  Collective(Emitter* emitter, Team team) : emitter_(*emitter), team_(team) {}

  void Fold(Fn fn, DType type, const Lanes& variables);

  // An upper bound on what folds of `count` variables of one type take.
  static int SharedBytes(const DeviceInfo& device, Team team, int threads, DType type, int count);

 private:
  void FoldInMemory(Fn fn, DType type, const Lanes& variables, Team rest);

  Emitter& emitter_;
  Team team_;
  absl::flat_hash_map<std::string, std::string> arrays_;  // By type and length.
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_COLLECTIVE_H_
