#include "engine/runtime/launch_cache.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"

namespace inferd {
namespace {

// Every struct is taken apart by a structured binding, so that a new field fails to compile here
// instead of going unnoticed.
class Description {
 public:
  static std::vector<Expr> Of(const Step& step) {
    const auto& [kind, anchor, inputs, outputs, operand_type, attention, at_load] = step;
    Description text;
    absl::flat_hash_set<Value> given;
    for (const Stored& input : inputs) given.insert(input.node);
    text.FindNodes(step, given);
    text.Add(kind, anchor, inputs, outputs, operand_type, attention, at_load);
    for (const Value node : text.nodes_) {
      text.Add(node->dtype, node->shape, node->is_constant, node->op.index());
      std::visit([&](const auto& op) { text.AddFields(op); }, node->op);
      const Tensor* uniform = AsUniform(node);
      text.Add(uniform != nullptr);
      if (uniform != nullptr) text.Add(std::vector(uniform->bytes.begin(), uniform->bytes.end()));
      if (!given.contains(node)) text.Add(node->inputs);
    }
    return std::move(text.words_);
  }

 private:
  // In the graph's order, which decides that of some of a kernel's lines.
  void FindNodes(const Step& step, const absl::flat_hash_set<Value>& given) {
    absl::flat_hash_set<Value> seen = given;
    std::vector<Value> pending = {step.anchor, step.attention.logits, step.attention.scores};
    for (const Stored& output : step.outputs) pending.push_back(output.node);
    while (!pending.empty()) {
      const Value node = pending.back();
      pending.pop_back();
      if (node == nullptr || !seen.insert(node).second) continue;
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    }
    nodes_.assign(seen.begin(), seen.end());
    std::ranges::sort(nodes_, {}, &Node::id);
  }

  template <typename... Fields>
  void Add(const Fields&... fields) {
    (AddOne(fields), ...);
  }

  template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void AddOne(Number number) {
    words_.emplace_back(static_cast<int64_t>(number));
  }
  void AddOne(const Expr& e) { words_.push_back(e); }
  void AddOne(Value node) {
    Add(node == nullptr
            ? -1
            : std::ranges::lower_bound(nodes_, node->id, {}, &Node::id) - nodes_.begin());
  }
  void AddOne(const Stored& stored) {
    const auto& [node, dtype] = stored;
    Add(node, dtype);
  }
  void AddOne(const Attention& attention) {
    const auto& [logits, scores, zero_nan] = attention;
    Add(logits, scores, zero_nan);
  }
  template <typename T>
  void AddOne(const std::optional<T>& value) {
    Add(value.has_value());
    if (value) Add(*value);
  }
  template <typename T>
  void AddOne(const std::vector<T>& list) {
    Add(list.size());
    for (const T& item : list) Add(item);
  }

  // These reach a kernel only as buffers or as uniform values.
  template <typename Primitive>
  static constexpr bool kIsOpaque =
      std::is_same_v<Primitive, op::Input> || std::is_same_v<Primitive, op::Constant> ||
      std::is_same_v<Primitive, op::ReadSize> || std::is_same_v<Primitive, op::Loop> ||
      std::is_same_v<Primitive, op::Host> || std::is_same_v<Primitive, op::Result>;

  template <typename Primitive>
  void AddFields(const Primitive& primitive) {
    if constexpr (std::is_same_v<Primitive, op::MatMul>) {
      const auto& [batch, m, n, k] = primitive;
      Add(batch, m, n, k);
    } else if constexpr (std::is_same_v<Primitive, op::View> ||
                         std::is_same_v<Primitive, op::Scatter> ||
                         std::is_same_v<Primitive, op::Reduce>) {
      const auto& [first, second] = primitive;
      Add(first, second);
    } else if constexpr (!kIsOpaque<Primitive>) {
      const auto& [only] = primitive;
      Add(only);
    }
  }

  std::vector<Value> nodes_;
  std::vector<Expr> words_;
};

}  // namespace

std::vector<Expr> WorkOf(const Step& step) { return Description::Of(step); }

absl::StatusOr<Launch> LaunchCache::Get(const Step& step, const Tiling& tiling) {
  std::vector<Expr> work = WorkOf(step);
  std::unique_lock table_lock(mutex_);
  Entry& entry = entries_[std::move(work)];
  table_lock.unlock();

  const std::lock_guard lock(entry.mutex);
  for (const auto& [known, launch] : entry.launches) {
    if (known == tiling) return launch;
  }
  ABSL_ASSIGN_OR_RETURN(Launch launch, Generate(step, tiling, *target_));
  return entry.launches.emplace_back(tiling, std::move(launch)).second;
}

}  // namespace inferd
