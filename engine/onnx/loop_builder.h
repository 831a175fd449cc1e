#ifndef INFERD_ENGINE_ONNX_LOOP_BUILDER_H_
#define INFERD_ENGINE_ONNX_LOOP_BUILDER_H_

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/onnx/array.h"

namespace inferd::importer {

// Makes one op::Loop. Arrays of the enclosing graph enter the body through Capture() alone.
class LoopBuilder {
 public:
  LoopBuilder(GraphBuilder* outer, std::span<const Array> initial);

  GraphBuilder& body() { return body_; }
  const Expr& counter() const { return counter_; }
  const std::vector<Array>& carried() const { return carried_; }

  Array Capture(const Array& outer);

  // Returns the last carried values, then each of `stacked` for all trips. If the body failed, or
  // its sizes differ between trips, abandons the loop and returns why.
  absl::StatusOr<std::vector<Array>> Finish(const Expr& trips, std::span<const Array> next,
                                            std::span<const Array> stacked,
                                            bool stop_when_false = false);

  // Instead of Finish(): takes back the guards on the counter, which no run would check.
  void Abandon();

 private:
  Array AddInput(const Array& outer);
  absl::StatusOr<Graph> FinishBody(std::span<const Array> next, std::span<const Array> stacked);

  GraphBuilder& outer_;
  GraphBuilder body_;
  size_t first_guard_;
  int counter_id_;
  Expr counter_;
  std::vector<Value> inputs_;
  std::vector<Array> carried_;
  absl::flat_hash_map<Value, Array> captured_;
};

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_LOOP_BUILDER_H_
