#include "engine/passes/grouping.h"

#include <algorithm>
#include <optional>
#include <span>

#include "engine/graph/views.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

// These bound the text of a kernel, and the depth to which its generator recurses.
constexpr int kMaxFloatingCost = 160;
constexpr int kMaxGroupSize = 96;

// Work this light is not worth a trip through memory, however often it repeats.
constexpr int kFreeCost = 3;

int OwnCost(Value node) {
  if (const auto* map = node->As<op::Map>()) {
    const bool transcendental =
        (map->fn >= Fn::kExp && map->fn <= Fn::kErfc) || map->fn == Fn::kPow;
    return transcendental ? 4 : 1;
  }
  return node->Is<op::Gather>() || node->Is<op::Concat>() ? 4 : 0;
}

void AddAll(std::vector<Value>& set, std::span<const Value> values) {
  for (const Value value : values) {
    if (!std::ranges::contains(set, value)) set.push_back(value);
  }
}

// Whether `node` reads the elements of `input` more than once.
bool Expands(Value node, Value input, std::span<const int64_t> symbols) {
  return (node->Is<op::View>() || node->Is<op::Gather>()) &&
         input->size().Evaluate(symbols) <= node->size().Evaluate(symbols) / 2;
}

class Grouper {
 public:
  Grouper(const Graph& graph, const std::vector<std::vector<Value>>& users,
          const Patterns& patterns, int max_buffers, std::vector<bool>& stored)
      : graph_(graph),
        users_(users),
        patterns_(patterns),
        max_tensors_(max_buffers - 1),  // One is the fault word.
        stored_(stored),
        nodes_(graph.nodes.size()),
        anchors_(graph.nodes.size()) {
    for (const auto& [product, pattern] : patterns.attentions) {
      for (const Value node : pattern.inner) anchors_[node->id] = product;
    }
  }

  std::vector<Value> Run() {
    for (const auto& node : graph_.nodes) {
      if (node->Is<op::ReadSize>()) first_open_group_ = static_cast<int>(groups_.size());
      if (anchors_[node->id] != nullptr || IsGiven(node.get())) {
        for (const Value input : node->inputs) Follow(node.get(), input);
      } else {
        Place(node.get());
      }
    }
    return std::move(anchors_);
  }

 private:
  // What a member of a group has one element for.
  enum class Grain {
    kElement,  // Each result of the product, or each term of the reduction.
    kGates,    // Each few neighbouring results.
    kBlock,
    kRow,
  };

  struct NodeState {
    int group = -1;
    int latest = -1;  // The last group that it depends on.
    Grain grain = Grain::kElement;
    int outside_users = 0;     // That have not joined its group.
    int cost = 0;              // Of computing it, if it floats.
    std::vector<Value> reads;  // The buffers that that takes.
  };

  struct Group {
    Value anchor = nullptr;
    std::vector<Value> reads;
    int outputs = 0;  // At most.
    int size = 0;
    std::optional<Expr> blocks;  // In each row that it adds up for an earlier group.
  };

  NodeState& State(Value node) { return nodes_[node->id]; }

  // A view of a group's member can be had outside the group, from the member.
  bool IsInMemory(Value node) {
    return stored_[node->id] || IsGiven(node) || (State(node).group >= 0 && !node->Is<op::View>());
  }

  void Follow(Value node, Value input) {
    // What is constant is computed at load, before every other group.
    if (input->is_constant && !node->is_constant) return;
    State(node).latest = std::max(State(node).latest, State(input).latest);
  }

  // The buffers and the work that it takes to compute these inputs, but for members of `group`.
  NodeState Gather(std::span<const Value> inputs, int group = -1) {
    NodeState total;
    for (const Value input : inputs) {
      if (group >= 0 && State(input).group == group) continue;
      AddAll(total.reads, IsInMemory(input) ? std::span(&input, 1) : State(input).reads);
      total.cost += IsInMemory(input) ? 0 : State(input).cost;
    }
    return total;
  }

  // Stores inputs, the heaviest first, until one kernel can compute the rest.
  NodeState GatherWithinLimits(std::span<const Value> inputs) {
    for (;;) {
      NodeState total = Gather(inputs);
      if (std::ssize(total.reads) < max_tensors_ && total.cost <= kMaxFloatingCost) return total;
      Value heaviest = nullptr;
      const auto weight = [&](Value node) {
        return State(node).reads.size() * 8 + State(node).cost;
      };
      for (Value input : inputs) {
        while (!IsInMemory(input) && input->Is<op::View>()) input = input->inputs[0];
        if (IsInMemory(input) || weight(input) == 0) continue;
        if (heaviest == nullptr || weight(input) > weight(heaviest)) heaviest = input;
      }
      if (heaviest == nullptr) return total;
      stored_[heaviest->id] = true;
      for (const Value input : inputs) Refresh(input);
    }
  }

  // Brings a view up to date after its source is stored.
  void Refresh(Value node) {
    if (!node->Is<op::View>() || IsInMemory(node)) return;
    Refresh(node->inputs[0]);
    NodeState total = Gather(node->inputs);
    State(node).reads = std::move(total.reads);
    State(node).cost = total.cost;
  }

  void Place(Value node) {
    for (const Value input : node->inputs) Follow(node, input);
    if (node->Is<op::View>()) {
      // Even as a member, a view is computed again by users outside the group.
      State(node).reads = Gather(node->inputs).reads;
    }
    if (TryToJoinProduct(node) || TryToJoin(node)) return;

    std::vector<Value> inputs = node->inputs;
    if (const auto attention = patterns_.attentions.find(node);
        attention != patterns_.attentions.end()) {
      inputs = attention->second.attention.logits->inputs;
      inputs.push_back(node->inputs[1]);
      AddAll(inputs, attention->second.side_inputs);
    }
    NodeState total = GatherWithinLimits(inputs);
    if (IsAnchor(node)) {
      groups_.push_back({.anchor = node, .reads = std::move(total.reads)});
      Join(node, static_cast<int>(groups_.size()) - 1,
           node->Is<op::Reduce>() ? Grain::kRow : Grain::kElement);
    } else {
      State(node).reads = std::move(total.reads);
      State(node).cost = total.cost + OwnCost(node);
    }
  }

  // Whether the anchor is a plain product with one row for each element of `total`.
  bool IsProductWithRowsOf(Value anchor, Value total) const {
    return anchor->Is<op::MatMul>() && !patterns_.attentions.contains(anchor) &&
           anchor->dtype == DType::kF32 && anchor->is_constant == total->is_constant &&
           ProductSizes(anchor).n.AsConstant().value_or(0) > kSumBlock &&
           HasElementPerRow(total, anchor);
  }

  // The second stage of a sum joins the product before it, which need not use it.
  bool TryToJoinProduct(Value total) {
    if (!total->Is<op::Reduce>() || !patterns_.block_sums.contains(total->inputs[0])) return false;
    const int index = static_cast<int>(groups_.size()) - 1;
    Group& group = groups_.back();
    if (index < first_open_group_ || State(total).latest >= index ||
        !IsProductWithRowsOf(group.anchor, total) ||
        group.blocks.value_or(RowLength(total)) != RowLength(total) ||
        std::ssize(group.reads) + group.outputs + 2 > max_tensors_) {
      return false;
    }
    group.blocks = RowLength(total);
    AddAll(group.reads, total->inputs);
    Join(total, index, Grain::kRow);
    return true;
  }

  // If `node` can take its members' values where they are computed, its grain.
  std::optional<Grain> Alignment(Value node, int group) {
    const Value anchor = groups_[group].anchor;
    std::optional<Grain> grain;
    for (const Value input : node->inputs) {
      const NodeState& state = State(input);
      if (state.group == group) {
        if (grain.value_or(state.grain) != state.grain) return std::nullopt;
        grain = state.grain;
      } else if (state.latest >= group && input->is_constant == node->is_constant) {
        return std::nullopt;
      }
    }
    if (!grain || node->Is<op::Map>()) return grain;
    if (patterns_.block_sums.contains(node) && grain == Grain::kElement &&
        IsProductWithRowsOf(anchor, users_[node->id][0])) {
      return Grain::kBlock;
    }
    if (node->Is<op::Reduce>()) {
      const bool same_rows = anchor->Is<op::Reduce>() && grain == Grain::kElement &&
                             node->size() == anchor->size() && RowLength(node) == RowLength(anchor);
      return same_rows ? std::optional(Grain::kRow) : std::nullopt;
    }
    if (!node->Is<op::View>() || node->inputs.size() > 1 || stored_[node->id]) return std::nullopt;
    if (IsReshape(node)) return grain;
    if (GateIndex(node) && !patterns_.attentions.contains(anchor)) return Grain::kGates;
    const Expr length = anchor->Is<op::Reduce>() ? RowLength(anchor) : ProductSizes(anchor).n;
    return grain == Grain::kRow && SpreadsOverRows(node, length) ? std::optional(Grain::kElement)
                                                                 : std::nullopt;
  }

  // As with the squares under a norm: their operand is stored anyway, so they need not be.
  bool IsCheaperInItsReduction(Value node) {
    const auto is_reduce = [&](Value user) {
      return user->Is<op::Reduce>() && !patterns_.block_sums.contains(user);
    };
    return !stored_[node->id] && !node->Is<op::Reduce>() &&
           std::ranges::all_of(users_[node->id], is_reduce) &&
           State(node->inputs[0]).outside_users > 1;
  }

  bool TryToJoin(Value node) {
    const int index = State(node).latest;
    if (index < first_open_group_) return false;
    Group& group = groups_[index];
    if (!(group.anchor->Is<op::MatMul>() || group.anchor->Is<op::Reduce>()) ||
        group.anchor->is_constant != node->is_constant || group.size >= kMaxGroupSize) {
      return false;
    }
    const std::optional<Grain> grain = Alignment(node, index);
    if (!grain || (group.anchor->Is<op::MatMul>() && IsCheaperInItsReduction(node))) return false;

    NodeState total = Gather(node->inputs, index);
    AddAll(total.reads, group.reads);
    std::vector<Value> members;
    AddAll(members, node->inputs);
    std::erase_if(members, [&](Value input) { return State(input).group != index; });
    const int64_t closed = std::ranges::count_if(
        members, [&](Value member) { return State(member).outside_users == 1; });
    if (std::ssize(total.reads) + group.outputs - closed + 1 > max_tensors_ ||
        total.cost > kMaxFloatingCost) {
      return false;
    }
    for (const Value member : members) --State(member).outside_users;
    group.outputs -= static_cast<int>(closed);
    group.reads = std::move(total.reads);
    Join(node, index, *grain);
    return true;
  }

  void Join(Value node, int index, Grain grain) {
    NodeState& state = State(node);
    state.group = state.latest = index;
    state.grain = grain;
    state.outside_users = static_cast<int>(users_[node->id].size()) + (stored_[node->id] ? 1 : 0);
    ++groups_[index].outputs;
    ++groups_[index].size;
    anchors_[node->id] = groups_[index].anchor;
  }

  const Graph& graph_;
  const std::vector<std::vector<Value>>& users_;
  const Patterns& patterns_;
  const int max_tensors_;
  std::vector<bool>& stored_;
  std::vector<NodeState> nodes_;
  std::vector<Value> anchors_;
  std::vector<Group> groups_;
  int first_open_group_ = 0;  // Earlier groups run before a size is known that later nodes may use.
};

}  // namespace

bool IsAnchor(Value node) {
  return node->Is<op::MatMul>() || node->Is<op::Reduce>() || node->Is<op::Scan>() ||
         node->Is<op::ArgSort>() || node->Is<op::Scatter>() || node->Is<op::ReadSize>() ||
         node->Is<op::Loop>() || node->Is<op::Host>();
}

bool IsGiven(Value node) {
  const auto* constant = node->As<op::Constant>();
  return node->Is<op::Input>() || node->Is<op::Result>() ||
         (constant != nullptr && constant->tensor.size() > 1);
}

std::vector<Value> GroupNodes(const Graph& graph, const std::vector<std::vector<Value>>& users,
                              const Patterns& patterns, int max_buffers,
                              std::vector<bool>& stored) {
  return Grouper(graph, users, patterns, max_buffers, stored).Run();
}

bool StoreRepeatedWork(const Graph& graph, const Patterns& patterns,
                       const std::vector<Value>& anchors, std::vector<bool>& stored) {
  const auto floats = [&](Value node) {
    return !stored[node->id] && !IsGiven(node) &&
           (anchors[node->id] == nullptr || node->Is<op::View>());
  };

  // Reading a second tensor of a node's own size costs more than any arithmetic.
  std::vector<int> costs(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    if (!floats(node.get())) continue;
    int cost = OwnCost(node.get());
    int tensors = 0;
    for (const Value input : node->inputs) {
      cost += costs[input->id];
      tensors += input->is_constant || AsUniform(input) != nullptr || input->Is<op::Iota>() ? 0 : 1;
    }
    costs[node->id] = std::min(cost + (tensors > 1 ? kFreeCost : 0), kMaxFloatingCost);
  }

  struct Use {
    Value kernel = nullptr;
    bool repeated = false;
  };
  std::vector<Use> uses(graph.nodes.size());
  bool changed = false;
  for (auto it = graph.nodes.rbegin(); it != graph.nodes.rend(); ++it) {
    const Value node = it->get();
    Use use = uses[node->id];
    const bool is_address = node->Is<op::View>() || patterns.read_in_parts.contains(node);
    if (floats(node) && use.repeated && !is_address && costs[node->id] > kFreeCost) {
      stored[node->id] = changed = true;
    }
    if (!floats(node)) use = {anchors[node->id] != nullptr ? anchors[node->id] : node};
    for (const Value input : node->inputs) {
      Use& input_use = uses[input->id];
      input_use.repeated |= use.repeated || Expands(node, input, graph.examples) ||
                            (input_use.kernel != nullptr && input_use.kernel != use.kernel);
      input_use.kernel = use.kernel;
    }
  }
  return changed;
}

}  // namespace inferd
