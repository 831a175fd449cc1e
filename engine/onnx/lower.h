#ifndef INFERD_ENGINE_ONNX_LOWER_H_
#define INFERD_ENGINE_ONNX_LOWER_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/onnx/model_def.h"
#include "engine/onnx/onnx_model.h"

namespace inferd::importer {

struct Lowered {
  absl::StatusOr<Graph> graph = Graph();
  bool is_partial = false;  // The graph ends at a guessed read.
  int reads = 0;

  // After an error or a partial graph, the guards on the way to the failure. Those from
  // `failed_node_guards` on are the last node's. Their first symbols are the varying sizes of the
  // inputs, in order and leaving out zeros.
  std::vector<Guard> guards;
  size_t failed_node_guards = 0;
  bool emptied_by_guard = false;  // As when a slice starts past the end of its axis.
};

// As OnnxModel::Lower().
Lowered Lower(const ModelDef& model, const Example& example);

// Whether `guard` says no more than that two symbols are equal.
bool EquatesSymbols(const Guard& guard);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_LOWER_H_
