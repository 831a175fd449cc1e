// The inside of GraphBuilder, which is spread over builder*.cc and elements.cc.

#ifndef INFERD_ENGINE_GRAPH_BUILDER_STATE_H_
#define INFERD_ENGINE_GRAPH_BUILDER_STATE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"

namespace inferd {

// Constants up to this size fold on the host. Larger ones are left for the device.
inline constexpr int64_t kMaxFoldedElements = 8192;

struct GraphBuilder::State {
  State(GraphBuilder* builder, Sizes* sizes) : builder(*builder), sizes(*sizes) {}

  // Records InvalidArgument, and returns a stand-in of this type and shape.
  Value Reject(const std::string& message, DType dtype, Shape shape);
  Value StandIn(DType dtype, Shape shape);

  // Each of these returns a simpler equivalent of a checked node, or null. Some tidy the node.
  Value Simplify(Node& node);
  Value SimplifyView(Node& node);
  Value SimplifyMap(const Node& node);
  Value SimplifyGather(const Node& node);
  Value SimplifyFold(const Node& node);
  Value FoldConstant(const Node& node);

  Value Intern(Node node);

  // `scalar` at every position of `shape`.
  Value Uniform(const Tensor& scalar, Shape shape);
  Value Zeros(DType dtype, Shape shape);

  // Makes `axis` non-negative, or fails.
  bool NormalizeAxis(Value x, int& axis);

  // Guards that no size is negative.
  void RequireSizes(const Shape& shape);

  // The size that `a` and `b` broadcast to.
  std::optional<Expr> BroadcastSize(const Expr& a, const Expr& b);

  // `x` under a shape that is equal to its own by guard, which this records.
  Value Conform(Value x, Shape shape);

  // Applies `op`, which works along the last axis, along `axis`.
  Value AlongAxis(Op op, Value x, int axis, DType dtype);

  // Whether Elements() can follow `node`, given that it can follow all its inputs.
  static bool HasElements(const Node& node);

  GraphBuilder& builder;
  Sizes& sizes;
  absl::Status status;
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<Value> inputs;
  absl::flat_hash_map<uint64_t, Value> by_fingerprint;
  std::vector<bool> has_elements;  // By node id.
  absl::flat_hash_map<Value, std::vector<Expr>> elements;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_BUILDER_STATE_H_
