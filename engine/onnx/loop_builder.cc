#include "engine/onnx/loop_builder.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/onnx/size_reader.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxCopiedElements = 64;

Value CopyConstant(Value outer, GraphBuilder& body) {
  std::vector<Value> nodes = {outer};
  absl::flat_hash_map<Value, Value> copies = {{outer, nullptr}};
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value input : nodes[i]->inputs) {
      if (copies.try_emplace(input).second) nodes.push_back(input);
    }
  }
  std::ranges::sort(nodes, {}, &Node::id);
  for (const Value node : nodes) {
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(copies[input]);
    copies[node] = body.Add(node->op, std::move(inputs), node->dtype, node->shape);
  }
  return copies[outer];
}

}  // namespace

LoopBuilder::LoopBuilder(GraphBuilder* outer, std::span<const Array> initial)
    : outer_(*outer),
      body_(&outer->sizes()),
      first_guard_(outer->sizes().guards.size()),
      counter_id_(static_cast<int>(outer->sizes().examples.size())),
      counter_(outer->sizes().NewSymbol(0, 0)) {
  for (const Array& value : initial) carried_.push_back(AddInput(value));
}

Array LoopBuilder::AddInput(const Array& outer) {
  inputs_.push_back(outer.value());
  return {body_, body_.Input(outer.dtype(), outer.shape())};
}

Array LoopBuilder::Capture(const Array& outer) {
  if (!outer) return outer;
  Array& inner = captured_[outer.value()];
  if (inner) return inner;

  // Constants and sizes are made anew, so that the body can pack weights and use sizes as shapes.
  if (outer.value()->is_constant) return inner = {body_, CopyConstant(outer.value(), body_)};
  if (outer.size().AsConstant().value_or(INT64_MAX) > kMaxCopiedElements)
    return inner = AddInput(outer);
  if (std::optional<Tensor> known = outer_.Known(outer.value())) {
    return inner = {body_, body_.Constant(*std::move(known))};
  }
  if (const auto sizes = KnownElements(outer)) {
    return inner =
               Array(body_, body_.SizeVector(*sizes)).Reshape(outer.shape()).Cast(outer.dtype());
  }
  return inner = AddInput(outer);
}

void LoopBuilder::Abandon() {
  // Other guards stay: the enclosing builder may have kept answers that rest on them.
  std::vector<Guard>& guards = outer_.sizes().guards;
  const auto on_counter = [&](const Guard& guard) { return guard.value.HasSymbol(counter_id_); };
  guards.erase(std::remove_if(guards.begin() + static_cast<ptrdiff_t>(first_guard_), guards.end(),
                              on_counter),
               guards.end());
}

absl::StatusOr<Graph> LoopBuilder::FinishBody(std::span<const Array> next,
                                              std::span<const Array> stacked) {
  ABSL_RETURN_IF_ERROR(body_.status());
  Sizes& sizes = outer_.sizes();
  std::vector<Value> outputs;
  for (size_t i = 0; i < carried_.size(); ++i) {
    const auto equal = [&](const Expr& a, const Expr& b) { return sizes.Equal(a, b); };
    if (next[i].dtype() != carried_[i].dtype() ||
        !std::ranges::equal(next[i].shape(), carried_[i].shape(), equal)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a state changes from ", carried_[i].ToString(), " to ", next[i].ToString()));
    }
    outputs.push_back(next[i].Reshape(carried_[i].shape()).value());
  }
  for (const Array& value : stacked) outputs.push_back(value.value());
  ABSL_ASSIGN_OR_RETURN(Graph graph, body_.Finish(std::move(outputs)));

  const auto varies = [&](const Expr& e) { return e.HasSymbol(counter_id_); };
  const auto has_varying_shape = [&](const auto& node) {
    const auto* loop = node->template As<op::Loop>();
    return std::ranges::any_of(node->shape, varies) || (loop != nullptr && varies(loop->trips));
  };
  if (std::ranges::any_of(std::span(sizes.guards).subspan(first_guard_), varies, &Guard::value) ||
      std::ranges::any_of(graph.nodes, has_varying_shape)) {
    return absl::InvalidArgumentError("sizes depend on the iteration");
  }
  return graph;
}

absl::StatusOr<std::vector<Array>> LoopBuilder::Finish(const Expr& trips,
                                                       std::span<const Array> next,
                                                       std::span<const Array> stacked,
                                                       bool stop_when_false) {
  const int carried = static_cast<int>(carried_.size());
  absl::StatusOr<Graph> finished = FinishBody(next, stacked);
  if (!finished.ok()) {
    Abandon();
    return finished.status();
  }
  const auto body = std::make_shared<const Graph>(*std::move(finished));
  const Value loop = outer_.Add(op::Loop{body, trips, counter_id_, carried, stop_when_false},
                                inputs_, DType::kI64, {});
  std::vector<Array> results;
  for (int i = 0; i < std::ssize(body->outputs); ++i) {
    const Value output = body->outputs[i];
    const Shape shape = i < carried ? output->shape : Join({{trips}, output->shape});
    results.emplace_back(outer_, outer_.Add(op::Result{i}, {loop}, output->dtype, shape));
  }
  return results;
}

}  // namespace inferd::importer
