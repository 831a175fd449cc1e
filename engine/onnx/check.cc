#include "engine/onnx/check.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

using Names = std::vector<std::string>;

// For each value that a graph defines, the index of its node, or kGiven.
using Producers = absl::flat_hash_map<std::string_view, int>;
constexpr int kGiven = -1;

absl::StatusOr<Producers> FindProducers(const GraphDef& graph) {
  Producers producers;
  const auto define = [&](std::string_view name, int node) {
    if (name.empty() || producers.emplace(name, node).second) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("value ", Quote(name), " is defined twice"));
  };
  for (const std::string& name : graph.inputs) ABSL_RETURN_IF_ERROR(define(name, kGiven));
  for (const auto& [name, tensor] : graph.initializers) producers.emplace(name, kGiven);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      ABSL_RETURN_IF_ERROR(define(name, static_cast<int>(i)));
    }
  }
  return producers;
}

// Depth first, so that nodes that are in order stay so; without recursion, as chains can be long.
absl::StatusOr<std::vector<int>> Sort(const GraphDef& graph, const Producers& producers,
                                      const std::vector<Names>& needs) {
  enum State : uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(needs.size(), kNew);
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> stack;  // A node, and how many of its needs are met.
  for (size_t root = 0; root < needs.size(); ++root) {
    if (states[root] == kNew) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [node, met] = stack.back();
      states[node] = kOpen;
      if (met == needs[node].size()) {
        states[node] = kDone;
        order.push_back(node);
        stack.pop_back();
        continue;
      }
      const auto producer = producers.find(needs[node][met++]);
      if (producer == producers.end() || producer->second == kGiven) continue;
      if (states[producer->second] == kOpen) {
        return absl::InvalidArgumentError(
            absl::StrCat("the graph has a cycle through ", graph.nodes[node].label));
      }
      if (states[producer->second] == kNew) stack.emplace_back(producer->second, 0);
    }
  }
  return order;
}

class Checker {
 public:
  explicit Checker(ModelDef& model) : model_(model) {}

  const std::set<std::string>& missing_operators() const { return missing_operators_; }

  // For a graph that has none around it.
  absl::Status CheckClosed(GraphDef& graph, int depth) {
    ABSL_ASSIGN_OR_RETURN(const Names undefined, Check(graph, depth));
    if (undefined.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("value ", Quote(undefined[0]), " is used but never defined"));
  }

 private:
  // Returns the names that the graph takes from those around it.
  absl::StatusOr<Names> Check(GraphDef& graph, int depth) {
    if (depth > kMaxNesting) {
      return absl::InvalidArgumentError(
          absl::StrCat("subgraphs and functions are nested more than ", kMaxNesting, " deep"));
    }
    std::vector<Names> needs;
    for (NodeDef& node : graph.nodes) {
      ABSL_ASSIGN_OR_RETURN(needs.emplace_back(), Check(node, depth));
    }
    ABSL_ASSIGN_OR_RETURN(const Producers producers, FindProducers(graph));
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> order, Sort(graph, producers, needs));

    absl::flat_hash_set<std::string_view> live(graph.outputs.begin(), graph.outputs.end());
    const auto is_live = [&](const std::string& name) { return live.contains(name); };
    std::vector<int> kept;
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      if (std::ranges::none_of(graph.nodes[*node].outputs, is_live)) continue;
      live.insert(needs[*node].begin(), needs[*node].end());
      kept.push_back(*node);
    }
    Names outer;
    for (const std::string_view name : live) {
      if (!producers.contains(name)) outer.emplace_back(name);
    }
    std::ranges::sort(outer);

    std::erase_if(graph.initializers, [&](const auto& entry) { return !is_live(entry.first); });
    std::vector<NodeDef> nodes;
    nodes.reserve(kept.size());
    for (auto node = kept.rbegin(); node != kept.rend(); ++node) {
      nodes.push_back(std::move(graph.nodes[*node]));
    }
    graph.nodes = std::move(nodes);
    return outer;
  }

  // Returns the names that the node and its subgraphs read.
  absl::StatusOr<Names> Check(NodeDef& node, int depth) {
    ABSL_RETURN_IF_ERROR(CheckOperator(node.op, depth));
    Names needs = node.inputs;
    std::erase(needs, "");
    for (Attribute& attribute : node.attributes) {
      if (const auto* graph = std::get_if<std::shared_ptr<GraphDef>>(&attribute.value)) {
        ABSL_ASSIGN_OR_RETURN(const Names outer, Check(**graph, depth + 1));
        needs.insert(needs.end(), outer.begin(), outer.end());
      }
    }
    return needs;
  }

  absl::Status CheckOperator(const std::string& op, int depth) {
    const auto function = model_.functions.find(op);
    if (function == model_.functions.end()) {
      if (FindOperator(op) == nullptr) missing_operators_.insert(Escape(op));
      return absl::OkStatus();
    }
    if (const auto [seen, is_new] = function_done_.emplace(op, false); !is_new) {
      if (seen->second) return absl::OkStatus();
      return absl::InvalidArgumentError(
          absl::StrCat("function ", Quote(op), " is part of a cycle of calls"));
    }
    ABSL_RETURN_IF_ERROR(CheckClosed(function->second.body, depth + 1));
    function_done_[op] = true;
    return absl::OkStatus();
  }

  ModelDef& model_;
  std::set<std::string> missing_operators_;
  absl::flat_hash_map<std::string, bool> function_done_;
};

}  // namespace

absl::Status CheckAndOrder(ModelDef& model) {
  Checker checker(model);
  const absl::Status status = checker.CheckClosed(model.graph, 0);
  Names lacks;
  if (!checker.missing_operators().empty()) {
    lacks.push_back(absl::StrCat("operators ", absl::StrJoin(checker.missing_operators(), ", ")));
  }
  lacks.insert(lacks.end(), model.unsupported.begin(), model.unsupported.end());
  if (lacks.empty()) return status;
  return absl::UnimplementedError(absl::StrCat("unsupported: ", absl::StrJoin(lacks, "; ")));
}

}  // namespace inferd::importer
