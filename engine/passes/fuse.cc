// Decides what is stored and in which type, groups the rest into kernels, and orders the steps.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/graph/views.h"
#include "engine/passes/attention_pattern.h"
#include "engine/passes/grouping.h"
#include "engine/passes/half_precision.h"
#include "engine/passes/operands.h"
#include "engine/passes/rows.h"
#include "engine/passes/schedule.h"

namespace inferd {
namespace {

Value BeneathViews(Value node) {
  while (node->Is<op::View>()) node = node->inputs[0];
  return node;
}

Step::Kind KindOf(Value anchor) {
  if (anchor->Is<op::MatMul>()) return Step::kMatMul;
  if (anchor->Is<op::Reduce>()) return Step::kReduce;
  if (anchor->Is<op::Scan>()) return Step::kScan;
  if (anchor->Is<op::ArgSort>()) return Step::kSort;
  if (anchor->Is<op::Scatter>()) return Step::kScatter;
  return IsAnchor(anchor) ? Step::kRuntime : Step::kElementwise;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const FuseOptions& options)
      : graph_(graph),
        options_(options),
        users_(Users(graph)),
        stored_(graph.nodes.size()),
        exact_(graph.nodes.size()),
        biased_(graph.nodes.size()),
        index_arithmetic_(options.tf32 ? FindIndexArithmetic(graph) : std::vector<bool>()),
        may_be_half_(options.fp16 ? FindHalfPrecisionValues(graph)
                                  : std::vector<bool>(graph.nodes.size())) {}

  Schedule Run() {
    FindAttentions();
    patterns_.read_in_parts = FindConcatsReadInParts(graph_, users_);
    for (const auto& node : graph_.nodes) {
      StoreInputsOf(node.get());
      if (node->Is(Fn::kCopy)) Store(node.get());
    }
    Schedule schedule;
    for (Value output : graph_.outputs) {
      while (IsReshape(output)) output = output->inputs[0];
      StoreExactly(output);
      schedule.outputs.push_back({output, output->dtype});
    }

    if (options_.row_sums) FindBlockSums();
    anchors_ = GroupNodes(graph_, users_, patterns_, options_.max_buffers, stored_);
    if (StoreRepeatedWork(graph_, patterns_, anchors_, stored_)) {
      anchors_ = GroupNodes(graph_, users_, patterns_, options_.max_buffers, stored_);
    }
    MakeSteps(schedule.outputs);
    schedule.steps = OrderSteps();
    return schedule;
  }

 private:
  void FindAttentions() {
    // The smallest tiling keeps 8 rows each of the queries, keys and values, in fp32.
    const int max_head_size = std::min(options_.max_shared_bytes / 256, 128);
    for (const auto& node : graph_.nodes) {
      if (!node->Is<op::MatMul>()) continue;
      std::optional<AttentionPattern> pattern =
          MatchAttention(graph_, users_, node.get(), max_head_size);
      if (!pattern || absorbed_.contains(pattern->attention.logits) ||
          patterns_.attentions.contains(pattern->attention.logits)) {
        continue;
      }
      const auto is_tensor = [](Value side) { return AsUniform(side) == nullptr; };
      if (std::ranges::count_if(pattern->side_inputs, is_tensor) + 5 > options_.max_buffers)
        continue;
      absorbed_.insert(pattern->inner.begin(), pattern->inner.end());
      for (const Value side : pattern->side_inputs) Store(BeneathViews(side));
      patterns_.attentions.emplace(node.get(), *std::move(pattern));
    }
  }

  void FindBlockSums() {
    for (const auto& node : graph_.nodes) {
      if (!stored_[node->id] && IsBlockSum(node.get(), users_[node->id])) {
        patterns_.block_sums.insert(node.get());
      }
    }
  }

  void Store(Value node) {
    // A kernel computes these from nothing.
    if (!node->Is<op::Iota>() && !node->Is<op::Constant>()) stored_[node->id] = true;
  }
  void StoreExactly(Value node) { stored_[node->id] = exact_[node->id] = true; }

  void StoreInputsOf(Value node) {
    if (KindOf(node) == Step::kRuntime) {
      for (const Value input : node->inputs) StoreExactly(input);
    } else if (node->Is<op::Scatter>()) {
      StoreExactly(node->inputs[0]);
      StoreExactly(node);
    } else if (node->Is<op::ArgSort>()) {
      Store(BeneathViews(node->inputs[0]));
    }
    for (const Value input : node->inputs) {
      if (absorbed_.contains(input)) continue;
      if (node->Is<op::MatMul>()) StoreOperand(input, TakesTf32(node));
      if (input->is_constant && !node->is_constant) Store(BeneathViews(input));
    }
  }

  // A product reads each operand many times, and copies it fastest as it is.
  void StoreOperand(Value operand, bool biased) {
    const Value source = BeneathViews(operand);
    if (patterns_.read_in_parts.contains(source)) {
      for (const Value part : source->inputs) StoreOperand(part, biased);
    } else {
      Store(source);
    }
    if (biased) biased_[source->id] = true;
  }

  bool TakesTf32(Value product) const {
    return options_.tf32 && product->inputs[0]->dtype == DType::kF32 && !product->is_constant &&
           !index_arithmetic_[product->id];
  }

  DType StoredType(Value node) const {
    if (exact_[node->id] || IsGiven(node)) return node->dtype;
    return may_be_half_[node->id] ? DType::kF16 : biased_[node->id] ? kBiasedF32 : node->dtype;
  }

  DType OperandType(const Step& step) const {
    if (TakesTf32(step.anchor)) return kBiasedF32;
    std::vector<Value> operands = step.anchor->inputs;
    if (step.kind == Step::kAttention) {
      operands[0] = step.attention.logits->inputs[0];
      operands.push_back(step.attention.logits->inputs[1]);
    }
    // The graph's inputs and outputs keep their type in memory, but are as safe to round as any.
    const auto may_round = [&](Value operand) {
      const Value source = BeneathViews(operand);
      return may_be_half_[source->id] || source->Is<op::Input>() || source->Is<op::Result>() ||
             std::ranges::contains(graph_.outputs, source);
    };
    const DType type = operands[0]->dtype;
    return options_.fp16 && type == DType::kF32 && !step.at_load &&
                   std::ranges::all_of(operands, may_round)
               ? DType::kF16
               : type;
  }

  // The anchor of the step that stores `node`, or null if it is given.
  Value Producer(Value node) const {
    if (node->Is<op::Result>()) return node->inputs[0];
    if (node->Is<op::Input>() || node->Is<op::Constant>()) return nullptr;
    return anchors_[node->id] != nullptr ? anchors_[node->id] : node;
  }

  Step& StepOf(Value anchor) {
    const auto [entry, is_new] = steps_.try_emplace(anchor);
    Step& step = entry->second;
    if (!is_new) return step;
    step.anchor = anchor;
    step.kind = KindOf(anchor);
    step.at_load = anchor->is_constant;
    if (const auto found = patterns_.attentions.find(anchor); found != patterns_.attentions.end()) {
      step.kind = Step::kAttention;
      step.attention = found->second.attention;
    }
    if (anchor->Is<op::MatMul>()) step.operand_type = OperandType(step);
    return step;
  }

  void FindInputs(Step& step) const {
    if (step.kind == Step::kRuntime) {
      for (const Value input : step.anchor->inputs) step.inputs.push_back({input, input->dtype});
      return;
    }
    absl::flat_hash_set<Value> seen;
    std::vector<Value> pending;
    for (const Stored& output : step.outputs) pending.push_back(output.node);
    if (step.kind == Step::kScatter) pending.push_back(step.anchor->inputs[0]);
    while (!pending.empty()) {
      const Value node = pending.back();
      pending.pop_back();
      if (!seen.insert(node).second) continue;
      const bool is_scatter_data = step.kind == Step::kScatter && step.inputs.empty();
      const bool in_memory = (stored_[node->id] && !node->Is<op::Constant>()) || IsGiven(node) ||
                             (anchors_[node->id] != nullptr && !node->Is<op::View>());
      if (is_scatter_data || (in_memory && Producer(node) != step.anchor)) {
        step.inputs.push_back({node, StoredType(node)});
      } else {
        pending.insert(pending.end(), node->inputs.rbegin(), node->inputs.rend());
      }
    }
  }

  // Works back from the outputs. A step's inputs follow from its outputs, which later steps may
  // add to, so a step is looked at again whenever it gains one.
  void MakeSteps(const std::vector<Stored>& outputs) {
    std::vector<Value> pending;
    const auto demand = [&](const Stored& value) {
      const Value anchor = Producer(value.node);
      if (anchor == nullptr) return;
      std::vector<Stored>& made = StepOf(anchor).outputs;
      if (std::ranges::contains(made, value.node, &Stored::node)) return;
      made.push_back(value);
      pending.push_back(anchor);
    };
    std::ranges::for_each(outputs, demand);
    for (const auto& node : graph_.nodes) {
      if (node->Is<op::ReadSize>()) pending.push_back(node.get());
    }
    while (!pending.empty()) {
      Step& step = StepOf(pending.back());
      pending.pop_back();
      step.inputs.clear();
      std::ranges::sort(step.outputs, {}, [](const Stored& value) { return value.node->id; });
      FindInputs(step);
      std::ranges::for_each(std::vector(step.inputs), demand);
    }
  }

  // In the graph's order, except that a step waits for what it reads.
  std::vector<Step> OrderSteps() {
    std::vector<Step> ordered;
    for (const auto& node : graph_.nodes) {
      std::vector<Value> stack = {node.get()};
      while (!stack.empty()) {
        const auto step = steps_.find(stack.back());
        const size_t depth = stack.size();
        if (step != steps_.end()) {
          for (const Stored& input : step->second.inputs) {
            if (steps_.contains(Producer(input.node))) stack.push_back(Producer(input.node));
          }
          if (stack.size() > depth) continue;
          ordered.push_back(std::move(step->second));
          steps_.erase(step);
        }
        stack.pop_back();
      }
    }
    return ordered;
  }

  const Graph& graph_;
  const FuseOptions options_;
  const std::vector<std::vector<Value>> users_;
  Patterns patterns_;
  absl::flat_hash_set<Value> absorbed_;  // The inner nodes of attentions.

  // By node id.
  std::vector<bool> stored_;
  std::vector<bool> exact_;   // Stored in its own type.
  std::vector<bool> biased_;  // Read by a product in tf32.
  const std::vector<bool> index_arithmetic_;
  const std::vector<bool> may_be_half_;
  std::vector<Value> anchors_;

  absl::flat_hash_map<Value, Step> steps_;  // By anchor.
};

}  // namespace

Schedule Fuse(const Graph& graph, const FuseOptions& options) {
  return Fuser(graph, options).Run();
}

}  // namespace inferd
