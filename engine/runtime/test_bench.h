#ifndef INFERD_ENGINE_RUNTIME_TEST_BENCH_H_
#define INFERD_ENGINE_RUNTIME_TEST_BENCH_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/device.h"
#include "engine/kernels/generate.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"
#include "engine/runtime/program.h"
#include "engine/runtime/stream.h"

namespace inferd {

struct Candidate {
  Launch launch;
  std::shared_ptr<const Kernel> kernel;
};

absl::StatusOr<Candidate> MakeCandidate(DeviceContext& context, const Program& program,
                                        const Task& task, const Tiling& tiling);

// Times kernels apart from their model, on made-up data.
class TestBench {
 public:
  static absl::StatusOr<std::unique_ptr<TestBench>> Create(DeviceContext* context);

  // The device time of each way to do the task at these sizes.
  absl::StatusOr<std::vector<absl::Duration>> Time(const Program& program, const Task& task,
                                                   std::span<const int64_t> symbols,
                                                   std::span<const Candidate* const> candidates);

 private:
  TestBench(DeviceContext* context, std::unique_ptr<Stream> stream);

  absl::Status ReserveNoise(Arena& arena, const Layout& layout);
  BufferOffset NextColdPlace(int64_t bytes);
  absl::StatusOr<absl::Duration> TimeReplays();  // Of the stream's pending commands.

  std::shared_ptr<Buffer> noise_;  // Pinned.
  std::shared_ptr<Buffer> fixture_memory_;
  Arena cold_;  // Weights come from all over this, since in a model they are not in the cache.
  int64_t cold_offset_ = 0;
  Arena inputs_;
  Arena outputs_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_TEST_BENCH_H_
