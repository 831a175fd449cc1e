#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

// Which of the equal parts of its input's last axis `node` is.
std::optional<int64_t> PartOfLastAxis(Value node) {
  const auto* view = node->As<op::View>();
  if (view == nullptr || !view->conditions.empty() || node->rank() != node->inputs[0]->rank()) {
    return std::nullopt;
  }
  const Shape& whole = node->inputs[0]->shape;
  const int64_t width = node->shape.back().AsConstant().value_or(0);
  if (width < kOperandVector || whole.back().constant() % width != 0 ||
      !std::equal(whole.begin(), whole.end() - 1, node->shape.begin())) {
    return std::nullopt;
  }
  const int64_t start =
      (SourceOffset(node) - Flatten(Coords(node->shape), whole)).AsConstant().value_or(-1);
  const bool is_part = start >= 0 && start % width == 0 && start < whole.back().constant();
  return is_part ? std::optional(start / width) : std::nullopt;
}

class GatePass {
 public:
  explicit GatePass(const Graph& graph)
      : graph_(graph), rewriter_(graph), users_(Users(graph)), sole_users_(SoleUsers(graph)) {}

  absl::StatusOr<Graph> Run() {
    for (const auto& node : graph_.nodes) Match(node.get());
    return rewriter_.Run([this](Value node) -> Value {
      const auto path = paths_.find(node);
      return path != paths_.end() ? Gate(path->second, node) : nullptr;
    });
  }

 private:
  // A product, and the element-wise nodes that follow it up to the one that is cut into gates.
  using Path = std::vector<Value>;

  bool OnlyFeedsMaps(Value node) const {
    return !std::ranges::contains(graph_.outputs, node) &&
           std::ranges::all_of(users_[node->id], [](Value user) { return user->Is<op::Map>(); });
  }

  void Match(Value product) {
    const auto* axes = product->As<op::MatMul>();
    if (axes == nullptr || axes->batch != 0 || axes->n != 1 || product->dtype != DType::kF32 ||
        product->is_constant || !product->inputs[1]->is_constant) {
      return;
    }
    Path path = {product};
    while (sole_users_[path.back()->id] != nullptr && sole_users_[path.back()->id]->Is<op::Map>()) {
      path.push_back(sole_users_[path.back()->id]);
    }
    const std::vector<Value>& gates = users_[path.back()->id];
    const auto is_gate = [&](Value node) {
      return PartOfLastAxis(node) && node->size() * std::ssize(gates) == product->size() &&
             OnlyFeedsMaps(node);
    };
    if (gates.size() < 2 || gates.size() > kMaxGates || !std::ranges::all_of(gates, is_gate) ||
        std::ranges::contains(graph_.outputs, path.back())) {
      return;
    }
    for (const Value gate : gates) paths_[gate] = path;
  }

  // The builder makes the product once, however often it is asked to.
  Value Interleaved(Value product, const Expr& width) {
    const Value weights = rewriter_.New(product->inputs[1]);
    const int64_t gates = product->shape.back().constant() / width.constant();
    Shape part = weights->shape;
    part[0] = 1;
    part.insert(part.begin(), width);
    std::vector<Value> parts(std::bit_ceil(static_cast<uint64_t>(gates)));
    for (int64_t i = 0; i < std::ssize(parts); ++i) {
      parts[i] = b_.Reshape(b_.Slice(weights, 0, i % gates * width, width), part);
    }
    op::MatMul axes = *product->As<op::MatMul>();
    axes.n = 2;
    Shape shape = product->shape;
    shape.back() = width;
    shape.emplace_back(std::ssize(parts));
    return b_.Add(axes, {rewriter_.New(product->inputs[0]), b_.Concat(parts, 1)}, product->dtype,
                  shape);
  }

  Value Gate(const Path& path, Value slice) {
    std::vector<Expr> index = Coords(slice->shape);
    index.emplace_back(PartOfLastAxis(slice).value_or(0));
    Value gate = b_.View(Interleaved(path[0], slice->shape.back()), slice->shape, index);
    for (size_t i = 1; i < path.size(); ++i) {
      std::vector<Value> inputs;
      for (const Value input : path[i]->inputs) {
        inputs.push_back(input == path[i - 1] ? gate
                                              : b_.Add(slice->op, {rewriter_.New(input)},
                                                       input->dtype, slice->shape));
      }
      gate = b_.Add(path[i]->op, inputs, path[i]->dtype, slice->shape);
    }
    return gate;
  }

  const Graph& graph_;
  Rewriter rewriter_;
  GraphBuilder& b_ = rewriter_.builder();
  const std::vector<std::vector<Value>> users_;
  const std::vector<Value> sole_users_;
  absl::flat_hash_map<Value, Path> paths_;  // By gate.
};

}  // namespace

absl::StatusOr<Graph> InterleaveGates(const Graph& graph) { return GatePass(graph).Run(); }

}  // namespace inferd
