// The sizes that a program's kernels are chosen for.

#ifndef INFERD_ENGINE_RUNTIME_SAMPLES_H_
#define INFERD_ENGINE_RUNTIME_SAMPLES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/tensor.h"
#include "engine/runtime/program.h"

namespace inferd {

struct Sample {
  std::vector<int64_t> symbols;

  // How much its speed matters beside the others'. 0 if it breaks a guard, and so must not run.
  double importance = 1;

  absl::flat_hash_set<const Task*> chained;  // Those whose kernels are linked into one.
};

// The tasks of the program, and of each loop's body, if at these sizes they take less time on
// average than launching them does.
absl::flat_hash_set<const Task*> FindLaunchBoundTasks(Program& program, const Sample& sample);

// The graph's example.
Sample ExampleSample(const Program& program);

// Those of `requested` that the program takes, and with `spread` some batch sizes crossed with the
// example, a smaller and a larger value of the other sizes. Failing all these, the example.
std::vector<Sample> ChooseSamples(const Program& program,
                                  std::span<const std::vector<Dims>> requested, bool spread);

// The example's input sizes with another batch size. They may break the guards.
std::vector<Dims> DimsAtBatch(const Graph& graph, int64_t batch);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_SAMPLES_H_
