#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/columns.h"
#include "engine/passes/half_precision.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace inferd {
namespace {

// Each slice of the merged result must start where vector loads can.
constexpr int64_t kColumnAlignment = 8;

// More would keep the projections of many layers in memory at once.
constexpr size_t kMaxSiblings = 4;

class SiblingPass {
 public:
  explicit SiblingPass(const Graph& graph)
      : rewriter_(graph),
        users_(Users(graph)),
        sole_users_(SoleUsers(graph)),
        may_be_half_(FindHalfPrecisionValues(graph)) {
    for (const Value output : graph.outputs) users_[output->id].push_back(nullptr);
  }

  absl::StatusOr<Graph> Run() {
    return rewriter_.Run([this](Value node) -> Value {
      if (!node->is_constant && node->Is<op::MatMul>() && visited_.insert(node->inputs[0]).second) {
        MergeUsersOf(node->inputs[0]);
      }
      const auto merged = merged_.find(node);
      return merged != merged_.end() ? merged->second : nullptr;
    });
  }

 private:
  struct Projection {
    Value product;
    Value result;          // The product, or its sum with the bias.
    Value bias = nullptr;  // In the new graph.
  };

  // Whether `node` would be stored as it is, because only products read it.
  bool FeedsOnlyProducts(Value node) const {
    const auto is_product = [](Value user) { return user != nullptr && user->Is<op::MatMul>(); };
    return std::ranges::all_of(users_[node->id], [&](Value user) {
      return is_product(user) || (user != nullptr && user->Is<op::View>() &&
                                  std::ranges::all_of(users_[user->id], is_product));
    });
  }

  std::optional<Projection> AsProjection(Value node, Value a) {
    const auto* axes = node != nullptr ? node->As<op::MatMul>() : nullptr;
    if (axes == nullptr || axes->n != 1 || node->inputs[0] != a || !node->inputs[1]->is_constant ||
        node->shape.back().constant() % kColumnAlignment != 0) {
      return std::nullopt;
    }
    const auto [result, bias] = WithBias(node, sole_users_[node->id], rewriter_);
    if (!FeedsOnlyProducts(result)) return std::nullopt;
    return Projection{node, result, bias};
  }

  void MergeUsersOf(Value a) {
    std::vector<Projection> group;
    for (const Value user : users_[a->id]) {
      const std::optional<Projection> projection = AsProjection(user, a);
      if (!projection) continue;
      if (group.size() == kMaxSiblings || (!group.empty() && !AreAlike(group[0].product, user))) {
        Merge(std::exchange(group, {}));
      }
      group.push_back(*projection);
    }
    Merge(group);
  }

  bool AreAlike(Value x, Value y) const {
    const op::MatMul& p = *x->As<op::MatMul>();
    const op::MatMul& q = *y->As<op::MatMul>();
    return x->dtype == y->dtype && p.batch == q.batch && p.m == q.m &&
           may_be_half_[x->inputs[1]->id] == may_be_half_[y->inputs[1]->id];
  }

  void Merge(const std::vector<Projection>& group) {
    if (group.size() < 2) return;
    const Value first = group[0].product;
    const op::MatMul& axes = *first->As<op::MatMul>();
    std::vector<Value> weights;
    std::vector<Value> biases;
    for (const auto& [product, result, bias] : group) {
      weights.push_back(rewriter_.New(product->inputs[1]));
      Shape row = product->shape;
      std::fill_n(row.begin() + axes.batch, axes.m, 1);
      biases.push_back(b_.Broadcast(bias != nullptr ? bias : b_.Scalar(first->dtype, -0.0), row));
    }
    const Value all_weights = b_.Concat(std::move(weights), axes.batch);
    Shape shape = first->shape;
    shape.back() = all_weights->shape[axes.batch];
    Value all = b_.Add(axes, {rewriter_.New(first->inputs[0]), all_weights}, first->dtype, shape);
    if (std::ranges::any_of(group, &Projection::bias)) {
      all = b_.Map(Fn::kAdd, {all, b_.Concat(std::move(biases), -1)});
    }
    Expr start;
    for (const Projection& projection : group) {
      const Expr& width = projection.result->shape.back();
      merged_[projection.result] = b_.Slice(all, -1, start, width);
      start = start + width;
    }
  }

  Rewriter rewriter_;
  GraphBuilder& b_ = rewriter_.builder();
  std::vector<std::vector<Value>> users_;  // With a null for the graph's caller.
  std::vector<Value> sole_users_;
  const std::vector<bool> may_be_half_;
  absl::flat_hash_set<Value> visited_;
  absl::flat_hash_map<Value, Value> merged_;
};

}  // namespace

absl::StatusOr<Graph> MergeSiblingProducts(const Graph& graph) { return SiblingPass(graph).Run(); }

}  // namespace inferd
