#ifndef INFERD_ENGINE_RUNTIME_PARALLEL_H_
#define INFERD_ENGINE_RUNTIME_PARALLEL_H_

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace inferd {

// How many threads ParallelFor() uses at most.
int ParallelThreads();

// Calls work(0) to work(count - 1), starting them in order, and returns when all have.
void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_PARALLEL_H_
