#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/columns.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace inferd {
namespace {

// Whether all of `tensor` is at most `limit` in magnitude and, unless `allow_small`, at least its
// inverse.
bool IsModerate(const std::optional<Tensor>& tensor, double limit, bool allow_small) {
  if (!tensor) return false;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    const double magnitude = std::abs(tensor->DoubleAt(i));
    if (!(magnitude <= limit) || (magnitude < 1 / limit && !allow_small)) return false;
  }
  return true;
}

class ScalePass {
 public:
  explicit ScalePass(const Graph& graph)
      : rewriter_(graph), sole_users_(SoleUsers(graph)), sensitivity_(FindSensitivities(graph)) {}

  absl::StatusOr<Graph> Run() {
    return rewriter_.Run([this](Value node) -> Value {
      if (node->is_constant || !IsFloat(node->dtype) ||
          sensitivity_[node->id] == Sensitivity::kRounded) {
        return nullptr;
      }
      if (node->Is<op::MatMul>()) return RewriteProduct(node);
      if (const Value result = ExtendChain(node)) return result;
      return node->Is(Fn::kDiv) ? MultiplyInstead(node) : nullptr;
    });
  }

 private:
  // a x (weights * scale) + bias, where a null scale or bias is absent.
  struct Chain {
    Value old_product;
    Value a;
    Value weights;
    Value scale = nullptr;
    Value bias = nullptr;
  };

  // The new `operand` without a uniform factor, which is multiplied into `scale`.
  Value Unscaled(Value operand, double& scale) {
    const Value map = Source(operand);
    const bool divides = map->Is(Fn::kDiv);
    if ((!divides && !map->Is(Fn::kMul)) || map->is_constant || sole_users_[map->id] == nullptr ||
        sole_users_[operand->id] == nullptr || (operand != map && operand->inputs.size() != 1)) {
      return rewriter_.New(operand);
    }
    const int side = divides || AsUniform(map->inputs[1]) != nullptr ? 1 : 0;
    const Tensor* factor = AsUniform(map->inputs[side]);
    if (factor == nullptr || !IsModerate(*factor, 1e4, false)) return rewriter_.New(operand);
    const double multiplier = divides ? 1 / factor->DoubleAt(0) : factor->DoubleAt(0);
    // A model that scales values up may have some too small for an fp16 operand.
    if (std::abs(multiplier) > 1) return rewriter_.New(operand);
    scale *= multiplier;
    const Value plain = rewriter_.New(map->inputs[1 - side]);
    return operand == map ? plain : b_.Add(operand->op, {plain}, operand->dtype, operand->shape);
  }

  Value RewriteProduct(Value node) {
    double scale = 1;
    const std::vector<Value> operands = {Unscaled(node->inputs[0], scale),
                                         Unscaled(node->inputs[1], scale)};
    if (operands == rewriter_.NewInputs(node)) {
      // Weights narrower than fp32 would be rounded a second time.
      if (SizeOf(operands[1]->dtype) >= 4 && operands[1]->is_constant) {
        chains_[node] = {.old_product = node, .a = operands[0], .weights = operands[1]};
      }
      return nullptr;
    }
    // The unscaled product may be beyond the range of fp16.
    const DType wide = SizeOf(node->dtype) < 4 ? DType::kF32 : node->dtype;
    const Value product = b_.Add(node->op, operands, wide, node->shape);
    return b_.Cast(b_.Map(Fn::kMul, {product, b_.Scalar(wide, scale)}), node->dtype);
  }

  Value ExtendChain(Value node) {
    const auto link = std::ranges::find_if(node->inputs, [&](Value input) {
      return sole_users_[input->id] == node && chains_.contains(input);
    });
    if (link == node->inputs.end()) return nullptr;
    Chain chain = chains_.at(*link);
    if (IsReshape(node)) {
      chains_[node] = chain;
      return nullptr;
    }
    const bool is_first = link == node->inputs.begin();
    const bool adds = node->Is(Fn::kAdd) || (node->Is(Fn::kSub) && is_first);
    const bool scales = node->Is(Fn::kMul) || (node->Is(Fn::kDiv) && is_first);
    if (!adds && !scales) return nullptr;
    const Value other = node->inputs[is_first ? 1 : 0];
    const Value columns = PerColumnConstant(other, chain.old_product, rewriter_);
    if (columns == nullptr) return nullptr;

    const Fn fn = node->As<op::Map>()->fn;
    if (adds && chain.bias == nullptr) {
      chain.bias = fn == Fn::kSub ? b_.Map(Fn::kNeg, {columns}) : columns;
    } else if (adds) {
      chain.bias = b_.Map(fn, {chain.bias, columns});
    } else {
      // A uniform scale is as good as free, and not worth a copy of weights that may be shared.
      if (chain.scale == nullptr && AsUniform(other) != nullptr) return nullptr;
      // Weights that shrank further could underflow in fp16.
      constexpr double kMostShrinking = 1e3;
      const std::optional<Tensor> known = b_.Known(columns);
      if (fn == Fn::kMul
              ? !IsModerate(known, 1e6, true) || IsModerate(known, 1 / kMostShrinking, true)
              : !IsModerate(known, kMostShrinking, false)) {
        return nullptr;
      }
      chain.scale = b_.Map(fn, {chain.scale ? chain.scale : b_.Scalar(node->dtype, 1), columns});
      if (chain.bias != nullptr) chain.bias = b_.Map(fn, {chain.bias, columns});
    }
    chains_[node] = chain;
    return b_.Reshape(Emit(chain), node->shape);
  }

  Value Emit(const Chain& chain) {
    const Value old = chain.old_product;
    Value weights = chain.weights;
    if (chain.scale != nullptr) {
      const op::MatMul& axes = *old->As<op::MatMul>();
      Shape shape = chain.scale->shape;
      shape.erase(shape.begin() + axes.batch, shape.begin() + axes.batch + axes.m);
      shape.insert(shape.end(), axes.k, 1);
      weights = b_.Map(Fn::kMul, {weights, b_.Reshape(chain.scale, std::move(shape))});
    }
    const Value product = b_.Add(old->op, {chain.a, weights}, old->dtype, old->shape);
    return chain.bias != nullptr ? b_.Map(Fn::kAdd, {product, chain.bias}) : product;
  }

  Value MultiplyInstead(Value node) {
    const Value divisor = rewriter_.New(node->inputs[1]);
    const Value constant = Source(divisor);
    if (node->dtype != DType::kF32 || sensitivity_[node->id] != Sensitivity::kNone ||
        divisor->inputs.size() > 1 || !IsModerate(b_.Known(constant), 1e30, false)) {
      return nullptr;
    }
    Value inverse = b_.Map(Fn::kDiv, {b_.Scalar(node->dtype, 1), constant});
    if (divisor != constant) inverse = b_.Add(divisor->op, {inverse}, node->dtype, node->shape);
    return b_.Map(Fn::kMul, {rewriter_.New(node->inputs[0]), inverse});
  }

  Rewriter rewriter_;
  GraphBuilder& b_ = rewriter_.builder();
  std::vector<Value> sole_users_;
  std::vector<Sensitivity> sensitivity_;
  absl::flat_hash_map<Value, Chain> chains_;  // By the old node that each equals, but for shape.
};

}  // namespace

absl::StatusOr<Graph> FoldScales(const Graph& graph) { return ScalePass(graph).Run(); }

}  // namespace inferd
