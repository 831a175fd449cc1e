// Runs a bare graph on the test device, through the pipeline that serves models.

#ifndef INFERD_TESTS_SUPPORT_RUN_GRAPH_H_
#define INFERD_TESTS_SUPPORT_RUN_GRAPH_H_

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"
#include "engine/kernels/generate.h"

namespace inferd {

// What RunGraph() compiled, apart from the steps that run at load.
struct RunReport {
  std::vector<std::string> kernels;  // The name of each step's kernel, in order.
  int most_tilings = 0;              // The longest list that ProposeTilings() gave.
};

struct RunOptions {
  MatrixUnit unit = MatrixUnit::kFma;
  bool fp16 = false;
  bool tf32 = false;
  std::optional<bool> split_fp32_products;  // Unset: as a model would, on this unit.

  // Each step takes this one of the tilings proposed for the inputs' sizes, or else its last.
  int tiling = 0;

  bool chains = false;  // Link small kernels into one, as on a GPU whose launches are slow.

  // Lowers the limits that the compiler and the memory plan see.
  std::function<void(DeviceInfo&)> shrink;

  RunReport* report = nullptr;
};

const DeviceInfo& RunGraphDevice();

// FailedPrecondition if the inputs break a guard, InvalidArgument for an index out of range, and
// OutOfRange if a value overflows under `fp16`. The outputs own their bytes.
absl::StatusOr<std::vector<Tensor>> RunGraph(const Graph& graph, std::span<const Tensor> inputs,
                                             const RunOptions& options = {});

}  // namespace inferd

#endif  // INFERD_TESTS_SUPPORT_RUN_GRAPH_H_
