#include "engine/onnx/scope.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/onnx/call.h"
#include "engine/onnx/loop_builder.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxNodes = 500'000;

const Attribute* Named(const std::vector<Attribute>& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

void CheckSize(const Array& x) {
  Dims dims;
  for (const Expr& size : x.shape()) dims.push_back(x.builder().sizes().Example(size));
  const auto absurd = [](int64_t size) { return size < 0 || size > kMaxModelElements; };
  if (x.rank() > kMaxAxes || std::ranges::any_of(dims, absurd) || absurd(ElementCount(dims))) {
    x.Fail(absl::StrCat("its result has the absurd shape ", Escape(x.ToString())));
  }
}

}  // namespace

Item Scope::Constant(const TensorDef& def) const {
  Item item(Array(builder_, builder_.Constant(def.tensor)));
  if (!def.nibbles) return item;
  const Shape shape(def.nibbles->dims.begin(), def.nibbles->dims.end());
  item.tensor = UnpackBits(item.tensor, 4).Slice(0, 0, Product(shape)).Reshape(shape);
  if (def.nibbles->is_signed) item.tensor = Apply(Fn::kXor, item.tensor, 8).Cast(DType::kI8) - 8;
  item.is_4_bit = true;
  return item;
}

const Attribute* Scope::FindAttribute(const NodeDef& node, std::string_view name) const {
  const Attribute* attribute = Named(node.attributes, name);
  const auto* reference =
      attribute == nullptr ? nullptr : std::get_if<Attribute::Reference>(&attribute->value);
  if (reference == nullptr || caller_.node == nullptr) return attribute;
  const Attribute* given = caller_.scope->FindAttribute(*caller_.node, reference->name);
  return given != nullptr ? given : Named(caller_.function->defaults, reference->name);
}

Item Scope::Find(std::string_view name) {
  if (name.empty()) return {};
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (enclosing_ == nullptr) {
    builder_.Fail(absl::InvalidArgumentError(absl::StrCat("value ", Quote(name), " is undefined")));
    return {};
  }
  Item item = enclosing_->Find(name);
  if (loop_ == nullptr) return item;
  item.tensor = loop_->Capture(item.tensor);
  if (item.sequence != nullptr) {
    std::vector<Array> captured;
    for (const Array& element : *item.sequence) captured.push_back(loop_->Capture(element));
    item.sequence = std::make_shared<const std::vector<Array>>(std::move(captured));
  }
  return values_[name] = item;
}

void Scope::Lower(const NodeDef& node) {
  Sizes& sizes = builder_.sizes();
  sizes.origin = node.label;
  lowering_.guards_before_node = sizes.guards.size();
  std::vector<Item> inputs;
  for (const std::string& name : node.inputs) inputs.push_back(Find(name));
  Call call(node, std::move(inputs), this);
  if (++lowering_.nodes > kMaxNodes || depth_ > kMaxNesting) {
    call.Fail("with its functions and loops written out, the model has more than ", kMaxNodes,
              " nodes or ", kMaxNesting, " levels");
    return;
  }

  const auto function = lowering_.model.functions.find(node.op);
  std::vector<Item> outputs = function != lowering_.model.functions.end()
                                  ? RunFunction(function->second, node, call.items())
                                  : call.Lower(node.op).items;
  for (size_t i = 0; i < node.outputs.size() && builder_.status().ok(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= outputs.size()) {
      call.Fail("has no output number ", i);
      return;
    }
    if (const Array& tensor = outputs[i].tensor) {
      CheckSize(tensor);
      lowering_.emptied_by_guard |= sizes.guards.size() > lowering_.guards_before_node &&
                                    std::ranges::contains(tensor.shape(), Expr(0));
    }
    values_[node.outputs[i]] = std::move(outputs[i]);
  }
}

std::vector<Item> Scope::Run(const GraphDef& graph, std::span<const Item> inputs) {
  for (const auto& [name, tensor] : graph.initializers) values_[name] = Constant(tensor);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    values_[graph.inputs[i]] = i < inputs.size() ? inputs[i] : Item();
  }
  const std::string origin = builder_.sizes().origin;
  for (const NodeDef& node : graph.nodes) {
    if (!builder_.status().ok()) break;
    Lower(node);
    if (const absl::Status error = builder_.TakeError(); !error.ok()) {
      builder_.Fail({error.code(), absl::StrCat(node.label, ": ", error.message())});
    }
  }
  builder_.sizes().origin = origin;

  // A loop is unrolled if its body fails, so a missing result must not fail the enclosing graph.
  if (!builder_.status().ok()) return std::vector<Item>(graph.outputs.size());
  std::vector<Item> outputs;
  for (const std::string& name : graph.outputs) outputs.push_back(Find(name));
  return outputs;
}

Scope Scope::Inner(GraphBuilder& builder) const {
  Scope inner(&lowering_, &builder);
  inner.depth_ = depth_ + 1;
  inner.in_loop_body_ = in_loop_body_ || &builder != &builder_;
  return inner;
}

std::vector<Item> Scope::RunSubgraph(const GraphDef& graph, std::span<const Item> inputs,
                                     LoopBuilder* loop) {
  Scope inner = Inner(loop != nullptr ? loop->body() : builder_);
  inner.enclosing_ = this;
  inner.loop_ = loop;
  inner.caller_ = caller_;
  return inner.Run(graph, inputs);
}

std::vector<Item> Scope::RunFunction(const FunctionDef& function, const NodeDef& call,
                                     std::span<const Item> inputs) {
  Scope inner = Inner(builder_);
  inner.caller_ = {this, &call, &function};
  return inner.Run(function.body, inputs);
}

}  // namespace inferd::importer
