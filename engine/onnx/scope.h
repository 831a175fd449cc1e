// Walks ONNX graphs, lowering node by node.

#ifndef INFERD_ENGINE_ONNX_SCOPE_H_
#define INFERD_ENGINE_ONNX_SCOPE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/builder.h"
#include "engine/onnx/array.h"
#include "engine/onnx/model_def.h"
#include "engine/onnx/size_reader.h"

namespace inferd::importer {

class LoopBuilder;

// An ONNX value: a tensor, a sequence, or neither if it is left out.
struct Item {
  Item() = default;
  Item(Array array) : tensor(array) {}  // NOLINT(google-explicit-constructor)

  Array tensor;
  std::shared_ptr<const std::vector<Array>> sequence;
  bool is_4_bit = false;  // The tensor holds 4-bit integers, widened to 8.
};

// What all the scopes of one lowering share.
struct Lowering {
  const ModelDef& model;
  SizeReader reader;
  int64_t nodes = 0;              // Lowered so far, with every call and unrolled trip.
  size_t guards_before_node = 0;  // How many there were when the latest node began.
  bool emptied_by_guard = false;  // A tensor is empty that at other sizes may not be.
};

// The named values of one run through a graph.
class Scope {
 public:
  Scope(Lowering* lowering, GraphBuilder* builder) : lowering_(*lowering), builder_(*builder) {}

  Lowering& lowering() const { return lowering_; }
  GraphBuilder& builder() const { return builder_; }
  bool in_loop_body() const { return in_loop_body_; }

  // These return one item for each of the graph's outputs, even after an error.
  std::vector<Item> Run(const GraphDef& graph, std::span<const Item> inputs);

  // The subgraph sees this scope's values. It becomes the body of `loop`, if that is given.
  std::vector<Item> RunSubgraph(const GraphDef& graph, std::span<const Item> inputs,
                                LoopBuilder* loop = nullptr);
  std::vector<Item> RunFunction(const FunctionDef& function, const NodeDef& call,
                                std::span<const Item> inputs);

  // An attribute of one of this scope's nodes, with references followed. Null if it has none.
  const Attribute* FindAttribute(const NodeDef& node, std::string_view name) const;

  Item Constant(const TensorDef& def) const;

 private:
  Scope Inner(GraphBuilder& builder) const;
  Item Find(std::string_view name);
  void Lower(const NodeDef& node);

  Lowering& lowering_;
  GraphBuilder& builder_;
  int depth_ = 0;
  bool in_loop_body_ = false;
  Scope* enclosing_ = nullptr;
  LoopBuilder* loop_ = nullptr;  // Values of `enclosing_` enter through it.

  // The function that this scope is part of, if any.
  struct Caller {
    const Scope* scope = nullptr;
    const NodeDef* node = nullptr;
    const FunctionDef* function = nullptr;
  } caller_;

  absl::flat_hash_map<std::string_view, Item> values_;
};

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_SCOPE_H_
