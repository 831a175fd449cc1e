// How a node gets into the graph, and the primitives that fold along axes.

#include "engine/graph/builder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/builder_state.h"
#include "engine/graph/check.h"
#include "engine/graph/evaluate_map.h"
#include "engine/graph/evaluator.h"
#include "engine/graph/fingerprint.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"

namespace inferd {
namespace {

bool IsEmpty(const Shape& shape) { return std::ranges::find(shape, Expr(0)) != shape.end(); }

// Whether the node takes its value from outside, or has an effect, and so must stay as it is.
bool IsOpaque(const Node& node) {
  return node.Is<op::Input>() || node.Is<op::ReadSize>() || node.Is<op::Loop>() ||
         node.Is<op::Host>() || node.Is<op::Result>();
}

bool IsConstant(Node& node) {
  bool constant = !IsOpaque(node) && std::ranges::all_of(node.inputs, &Node::is_constant) &&
                  std::ranges::none_of(node.shape, &Expr::HasSymbols);
  ForEachExpr(node.op, [&](const Expr& e) { constant &= !e.HasSymbols(); });
  return constant;
}

bool IsSmall(const Node& node) { return node.size().constant() <= kMaxFoldedElements; }

}  // namespace

GraphBuilder::GraphBuilder(Sizes* sizes) : state_(std::make_unique<State>(this, sizes)) {}
GraphBuilder::~GraphBuilder() = default;

Sizes& GraphBuilder::sizes() { return state_->sizes; }
const absl::Status& GraphBuilder::status() const { return state_->status; }

Value GraphBuilder::Fail(absl::Status error) {
  state_->status.Update(std::move(error));
  return state_->StandIn(DType::kF32, {});
}

absl::Status GraphBuilder::TakeError() { return std::exchange(state_->status, absl::OkStatus()); }

Value GraphBuilder::State::Reject(const std::string& message, DType dtype, Shape shape) {
  status.Update(absl::InvalidArgumentError(message));
  return StandIn(dtype, std::move(shape));
}

Value GraphBuilder::State::StandIn(DType dtype, Shape shape) {
  const int id = static_cast<int>(nodes.size());
  has_elements.push_back(false);
  nodes.push_back(std::make_unique<Node>(
      Node{.op = op::Input{-1}, .dtype = dtype, .shape = std::move(shape), .id = id}));
  return nodes.back().get();
}

absl::StatusOr<Graph> GraphBuilder::Finish(std::vector<Value> outputs) {
  if (!status().ok()) return status();
  std::vector<std::unique_ptr<Node>>& nodes = state_->nodes;
  std::vector<bool> live(nodes.size());
  for (const Value output : outputs) live[output->id] = true;
  for (const Value input : state_->inputs) live[input->id] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    if (nodes[id]->Is<op::ReadSize>()) live[id] = true;
    if (!live[id]) continue;
    if (const auto* input = nodes[id]->As<op::Input>(); input != nullptr && input->index < 0) {
      return absl::InternalError("the graph uses the result of a failed call");
    }
    for (const Value input : nodes[id]->inputs) live[input->id] = true;
  }
  Graph graph{.inputs = std::move(state_->inputs),
              .outputs = std::move(outputs),
              .examples = sizes().examples,
              .guards = sizes().guards};
  for (std::unique_ptr<Node>& node : nodes) {
    if (!live[node->id]) continue;
    node->id = static_cast<int>(graph.nodes.size());
    graph.nodes.push_back(std::move(node));
  }
  state_->status = absl::InternalError("the builder is spent");
  return graph;
}

Value GraphBuilder::Add(Op op, std::vector<Value> inputs, DType dtype, Shape shape) {
  State& state = *state_;
  Node node{
      .op = std::move(op), .inputs = std::move(inputs), .dtype = dtype, .shape = std::move(shape)};
  const auto is_ours = [&](Value input) {
    return input != nullptr && std::cmp_less(input->id, state.nodes.size()) &&
           state.nodes[input->id].get() == input;
  };
  if (state.status.ok() && !std::ranges::all_of(node.inputs, is_ours)) {
    state.status = absl::InternalError("an operand is missing, or belongs to another graph");
  }
  if (state.status.ok()) state.status = CheckShape(node.shape, state.sizes.examples);
  if (state.status.ok()) state.status = CheckOperands(node);
  if (!state.status.ok()) return state.StandIn(dtype, std::move(node.shape));

  if (const Value simpler = state.Simplify(node)) return simpler;
  node.is_constant = IsConstant(node);
  if (const Value folded = state.FoldConstant(node)) return folded;
  return state.Intern(std::move(node));
}

Value GraphBuilder::State::Simplify(Node& node) {
  if (IsOpaque(node) || node.Is<op::Constant>()) return nullptr;
  if (IsEmpty(node.shape)) {
    if (AsUniform(&node) != nullptr && std::ranges::any_of(node.shape, &Expr::HasSymbols))
      return nullptr;
    return Zeros(node.dtype, node.shape);
  }
  if (const auto* iota = node.As<op::Iota>()) {
    const std::optional<int64_t> value = iota->value.AsConstant();
    return value ? Uniform(Tensor::FromInts(node.dtype, {}, {&*value, 1}), node.shape) : nullptr;
  }
  if (node.Is<op::View>()) return SimplifyView(node);
  if (node.Is<op::Map>()) return SimplifyMap(node);
  if (node.Is<op::Gather>()) return SimplifyGather(node);
  if (node.Is<op::Scatter>()) return IsEmpty(node.inputs[1]->shape) ? node.inputs[0] : nullptr;
  if (const auto* concat = node.As<op::Concat>()) {
    std::erase_if(node.inputs, [&](Value part) { return part->shape[concat->axis] == 0; });
    return node.inputs.size() == 1 ? node.inputs[0] : nullptr;
  }
  return SimplifyFold(node);
}

Value GraphBuilder::State::SimplifyFold(const Node& node) {
  const Value x = node.inputs[0];
  if (node.Is<op::MatMul>()) return IsEmpty(x->shape) ? Zeros(node.dtype, node.shape) : nullptr;
  if (const auto* reduce = node.As<op::Reduce>()) {
    const Expr length = Product(std::span(x->shape).last(reduce->axes));
    if (length == 0) return Uniform(FoldIdentity(reduce->fn, node.dtype), node.shape);
    return length == 1 ? builder.Reshape(x, node.shape) : nullptr;
  }
  if (node.shape.back() != 1) return nullptr;
  return node.Is<op::Scan>() ? x : Zeros(node.dtype, node.shape);
}

Value GraphBuilder::State::FoldConstant(const Node& node) {
  if (!node.is_constant || node.inputs.empty() || !IsSmall(node)) return nullptr;
  if (node.Is(Fn::kCopy)) return nullptr;  // On the device it may be stored narrower.
  // Only these read no more of an input than they write.
  const bool picks = node.Is<op::View>() || node.Is<op::Gather>();
  if (!picks && !std::ranges::all_of(node.inputs, [](Value x) { return IsSmall(*x); }))
    return nullptr;
  // A broadcast stays one, since that is cheaper to read and tells passes more.
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (node.shape[axis] != 1 && IsBroadcastAlong(&node, axis)) return nullptr;
  }
  std::vector<Tensor> operands;
  for (const Value input : node.inputs) {
    std::optional<Tensor> value = builder.Known(input);
    if (!value) return nullptr;
    operands.push_back(*std::move(value));
  }
  absl::StatusOr<Tensor> value = EvaluateNode(node, operands, sizes.examples);
  if (value.ok()) return builder.Constant(*std::move(value));
  status.Update(value.status());
  return StandIn(node.dtype, node.shape);
}

std::optional<Tensor> GraphBuilder::Known(Value x) {
  if (const auto* constant = x->As<op::Constant>()) return constant->tensor;
  if (!x->is_constant || !IsSmall(*x) || !(x->Is<op::View>() || x->Is<op::Iota>()))
    return std::nullopt;
  std::vector<Tensor> operands;
  for (const Value input : x->inputs) {
    if (!input->Is<op::Constant>()) return std::nullopt;
    operands.push_back(input->As<op::Constant>()->tensor);
  }
  absl::StatusOr<Tensor> value = EvaluateNode(*x, operands, sizes().examples);
  return value.ok() ? std::optional(*std::move(value)) : std::nullopt;
}

Value GraphBuilder::State::Intern(Node node) {
  if (node.Is<op::Input>()) node.op = op::Input{static_cast<int>(inputs.size())};
  node.fingerprint = Fingerprint(node);
  Value& known = by_fingerprint[node.fingerprint];
  if (known != nullptr && known->inputs == node.inputs && known->shape == node.shape) return known;

  node.id = static_cast<int>(nodes.size());
  node.origin = sizes.origin;
  has_elements.push_back(
      std::ranges::all_of(node.inputs,
                          [&](Value input) -> bool { return has_elements[input->id]; }) &&
      HasElements(node));
  known = nodes.emplace_back(std::make_unique<Node>(std::move(node))).get();
  if (known->Is<op::Input>()) inputs.push_back(known);
  return known;
}

Value GraphBuilder::State::Uniform(const Tensor& scalar, Shape shape) {
  const Value value = builder.Constant({scalar.dtype, {}, scalar.bytes, scalar.owner});
  return builder.Add(op::View{}, {value}, scalar.dtype, std::move(shape));
}

Value GraphBuilder::State::Zeros(DType dtype, Shape shape) {
  if (IsEmpty(shape) && std::ranges::none_of(shape, &Expr::HasSymbols)) {
    Tensor empty{.dtype = dtype};
    for (const Expr& size : shape) empty.dims.push_back(size.constant());
    return builder.Constant(std::move(empty));
  }
  return Uniform(FoldIdentity(Fn::kAdd, dtype), std::move(shape));
}

bool GraphBuilder::State::NormalizeAxis(Value x, int& axis) {
  if (axis < -x->rank() || axis >= x->rank()) {
    status.Update(absl::InvalidArgumentError(
        absl::StrCat("axis ", axis, " is out of range for rank ", x->rank())));
    return false;
  }
  if (axis < 0) axis += x->rank();
  return true;
}

Value GraphBuilder::Input(DType dtype, Shape shape) {
  return Add(op::Input{}, {}, dtype, std::move(shape));
}

Value GraphBuilder::Constant(Tensor tensor) {
  const DType dtype = tensor.dtype;
  Shape shape(tensor.dims.begin(), tensor.dims.end());
  return Add(op::Constant{std::move(tensor)}, {}, dtype, std::move(shape));
}

Value GraphBuilder::Scalar(DType dtype, double value) {
  return Constant(Tensor::FromDoubles(dtype, {}, {&value, 1}));
}

Value GraphBuilder::Iota(Shape shape, Expr value) {
  state_->RequireSizes(shape);
  return Add(op::Iota{std::move(value)}, {}, DType::kI64, std::move(shape));
}

Value GraphBuilder::SizeVector(std::span<const Expr> values) {
  if (values.empty()) return state_->Zeros(DType::kI64, {0});
  std::vector<Value> parts;
  for (const Expr& value : values) parts.push_back(Iota({1}, value));
  return Concat(std::move(parts), 0);
}

Value GraphBuilder::Reduce(Fn fn, Value x, std::span<const int> axes, bool keep_dims) {
  std::vector<bool> folded(x->rank());
  for (int axis : axes) {
    if (!state_->NormalizeAxis(x, axis)) return x;
    folded[axis] = true;
  }
  std::vector<int> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int axis) { return !folded[axis]; });
  const Value rows = Transpose(x, order);

  const auto count = static_cast<int>(std::ranges::count(folded, true));
  const Value result = Add(op::Reduce{fn, count}, {rows}, x->dtype,
                           Shape(rows->shape.begin(), rows->shape.end() - count));
  if (!keep_dims) return result;
  Shape shape = x->shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (folded[axis]) shape[axis] = 1;
  }
  return Reshape(result, std::move(shape));
}

Value GraphBuilder::State::AlongAxis(Op op, Value x, int axis, DType dtype) {
  if (!NormalizeAxis(x, axis)) return StandIn(dtype, x->shape);
  std::vector<int> there(x->rank());
  std::iota(there.begin(), there.end(), 0);
  std::vector<int> back = there;
  std::rotate(there.begin() + axis, there.begin() + axis + 1, there.end());
  std::rotate(back.begin() + axis, back.end() - 1, back.end());
  const Value rows = builder.Transpose(x, there);
  return builder.Transpose(builder.Add(std::move(op), {rows}, dtype, rows->shape), back);
}

Value GraphBuilder::Scan(Fn fn, Value x, int axis) {
  return state_->AlongAxis(op::Scan{fn}, x, axis, x->dtype);
}

Value GraphBuilder::ArgSort(Value x, int axis, bool descending) {
  return state_->AlongAxis(op::ArgSort{descending}, x, axis, DType::kI64);
}

Value GraphBuilder::MatMul(Value a, Value b, op::MatMul axes) {
  const auto reject = [&] {
    return state_->Reject(absl::StrCat("cannot multiply ", ExampleShape(sizes(), a->shape), " by ",
                                       ExampleShape(sizes(), b->shape), " over the last axes"),
                          a->dtype, Shape(std::clamp(axes.batch + axes.m + axes.n, 0, 64), 1));
  };
  if (std::min({axes.batch, axes.m, axes.n, axes.k}) < 0 ||
      a->rank() != axes.batch + axes.m + axes.k || b->rank() != axes.batch + axes.n + axes.k) {
    return reject();
  }
  Shape left = a->shape;
  Shape right = b->shape;
  for (int axis = 0; axis < axes.batch; ++axis) {
    const std::optional<Expr> size = state_->BroadcastSize(left[axis], right[axis]);
    if (!size) return reject();
    left[axis] = right[axis] = *size;
  }
  for (int i = 1; i <= axes.k; ++i) {
    Expr& x = left[left.size() - i];
    Expr& y = right[right.size() - i];
    if (!sizes().Equal(x, y)) return reject();
    x = y = y.AsConstant() ? y : x;
  }
  Shape shape(left.begin(), left.end() - axes.k);
  shape.insert(shape.end(), right.begin() + axes.batch, right.end() - axes.k);
  return Add(axes, {Broadcast(a, std::move(left)), Broadcast(b, std::move(right))}, a->dtype,
             std::move(shape));
}

Value GraphBuilder::Softmax(Value x) {
  const int last = -1;
  const Value e = Map(Fn::kExp, {Map(Fn::kSub, {x, Reduce(Fn::kMax, x, {&last, 1}, true)})});
  return Map(Fn::kDiv, {e, Reduce(Fn::kAdd, e, {&last, 1}, true)});
}

Expr GraphBuilder::ReadSize(Value x, int64_t example, std::optional<int64_t> min) {
  const Value scalar = Reshape(x, {});
  const int symbol = static_cast<int>(sizes().examples.size());
  Expr size = sizes().NewSymbol(example, min);
  Add(op::ReadSize{symbol}, {scalar}, DType::kI64, {});
  return size;
}

}  // namespace inferd
