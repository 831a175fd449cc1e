#include "engine/passes/pack_operands.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/operands.h"
#include "engine/passes/rewriter.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

// With more columns than this, several tiles read each row of the left operand.
constexpr int kManyColumns = 256;

Value Copy(GraphBuilder& b, Value node) { return b.Map(Fn::kCopy, {node}); }

// Merges the last `axes` axes, and pads them with zeros to `length`.
Value PadTerms(GraphBuilder& b, Value operand, int axes, const Expr& length) {
  const std::span<const Expr> terms = std::span(operand->shape).last(axes);
  Shape shape(operand->shape.begin(), operand->shape.end() - axes);
  shape.push_back(length);
  std::vector<Expr> index = Coords(shape);
  const Expr term = index.back();
  index.pop_back();
  for (const Expr& e : Unflatten(term, terms)) index.push_back(e);
  return b.View(operand, shape, index, {Product(terms) - 1 - term});
}

// Orders the terms as the left operand has them in memory. A convolution that must gather its
// windows then reads each row of one as a run, which a long row is padded to fill.
void FollowMemoryOrder(GraphBuilder& b, std::vector<Value>& operands, int axes) {
  const Value left = operands[0];
  const std::vector<int64_t> strides = SourceStrides(left, b.sizes().examples);
  const auto stride = [&](int term) { return strides[left->rank() - axes + term]; };
  std::vector<int> terms(axes);
  std::iota(terms.begin(), terms.end(), 0);
  std::ranges::stable_sort(terms, std::greater(),
                           [&](int term) { return stride(term) == 0 ? INT64_MAX : stride(term); });
  if (stride(terms.back()) != 1) return;
  for (Value& operand : operands) {
    std::vector<int> order(operand->rank() - axes);
    std::iota(order.begin(), order.end(), 0);
    for (const int term : terms) order.push_back(operand->rank() - axes + term);
    operand = b.Transpose(operand, order);
    const int64_t run = operand->shape.back().AsConstant().value_or(0);
    if (run % kOperandVector > kOperandVector / 2)
      operand = PadTerms(b, operand, 1, CeilDiv(run, kOperandVector) * kOperandVector);
  }
}

class Packer {
 public:
  Packer(const Graph& graph, const OptimizeOptions& options)
      : rewriter_(graph), b_(rewriter_.builder()), options_(options) {}

  absl::StatusOr<Graph> Run() {
    return rewriter_.Run([&](Value node) -> Value {
      if (node->is_constant) return nullptr;
      if (node->Is<op::MatMul>()) return PackProduct(node);
      return node->Is<op::Reduce>() ? PackWindowWeights(node) : nullptr;
    });
  }

 private:
  bool NeedsCopy(Value operand) const {
    const bool rounds = options_.fp16 || options_.tf32;
    const bool given = Source(operand)->Is<op::Constant>() || Source(operand)->Is<op::Input>();
    return !IsContiguous(operand) || (rounds && given && operand->dtype == DType::kF32);
  }

  Value PackProduct(Value node) {
    std::vector<Value> operands = rewriter_.NewInputs(node);
    op::MatMul axes = *node->As<op::MatMul>();
    if (!operands[0]->is_constant && !operands[1]->is_constant) return nullptr;

    if (!IsContiguous(operands[0]) && operands[1]->is_constant)
      FollowMemoryOrder(b_, operands, axes.k);
    const Expr terms = Product(std::span(operands[0]->shape).last(axes.k));
    if (terms.AsConstant().value_or(0) > 4 * kOperandVector && !ExactDiv(terms, kOperandVector)) {
      for (Value& operand : operands) {
        operand = PadTerms(b_, operand, axes.k, CeilDiv(terms, kOperandVector) * kOperandVector);
      }
      axes.k = 1;
    }

    const int64_t columns = b_.sizes().Example(ProductSizes(node).n);
    for (Value& operand : operands) {
      const bool grows =
          b_.sizes().Example(operand->size()) / 2 >= b_.sizes().Example(Source(operand)->size());
      const bool reread = operand->is_constant || (columns > kManyColumns && !options_.in_loop);
      if (reread && !grows && NeedsCopy(operand)) operand = Copy(b_, operand);
    }
    return b_.Add(axes, operands, node->dtype, node->shape);
  }

  // A depthwise convolution's threads run along the channels, which its weights have outermost.
  Value PackWindowWeights(Value node) {
    const Value product = rewriter_.New(node->inputs[0]);
    if (!product->Is(Fn::kMul) || node->shape.empty()) return nullptr;
    std::vector<Value> factors = product->inputs;
    const auto weights = std::ranges::find_if(factors, [](Value factor) {
      return factor->Is<op::View>() && factor->inputs.size() == 1 && Source(factor)->is_constant;
    });
    if (weights == factors.end()) return nullptr;

    // The axes on which the weights vary, the reduced ones first.
    const Expr offset = SourceOffset(*weights);
    std::vector<int> order(product->rank());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::rotate(order, order.begin() + node->rank());
    std::erase_if(order, [&](int axis) { return !offset.HasVariable(axis); });
    if (order.size() < 2 || order.back() != node->rank() - 1) return nullptr;

    const std::vector<Expr> coords = Coords(product->shape);
    Shape packed_shape;
    std::vector<Expr> packed_index;
    std::vector<Expr> index(product->rank());
    for (const int axis : order) {
      index[axis] = Expr::Variable(static_cast<int>(packed_shape.size()), product->shape[axis]);
      packed_shape.push_back(product->shape[axis]);
      packed_index.push_back(coords[axis]);
    }
    Value packed = b_.View(*weights, packed_shape, index);
    if (!packed->is_constant) return nullptr;
    if (packed->Is<op::View>()) packed = Copy(b_, packed);
    *weights = b_.View(packed, product->shape, packed_index);
    return b_.Add(node->op, {b_.Map(Fn::kMul, factors)}, node->dtype, node->shape);
  }

  Rewriter rewriter_;
  GraphBuilder& b_;
  const OptimizeOptions options_;
};

}  // namespace

absl::StatusOr<Graph> PackOperands(const Graph& graph, const OptimizeOptions& options) {
  return Packer(graph, options).Run();
}

}  // namespace inferd
