#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace inferd {
namespace {

constexpr int64_t kMaxGrowth = 256;

// About how many times larger an address gets on its way through `node`. Reshapes and views
// without division mostly cancel or merge.
int64_t Growth(Value node) {
  const auto* view = node->As<op::View>();
  if (view == nullptr || !std::ranges::any_of(view->index, HasQuotient) || IsReshape(node))
    return 1;
  return std::ranges::max(view->index, {}, &Expr::complexity).complexity();
}

}  // namespace

absl::StatusOr<Graph> LimitShuffles(const Graph& graph) {
  Rewriter rewriter(graph);
  GraphBuilder& b = rewriter.builder();
  std::vector<int64_t> growth(graph.nodes.size(), 1);  // Since the last tensor in memory.
  return rewriter.Run([&](Value node) -> Value {
    if (!node->Is<op::View>() && !node->Is<op::Map>() && !node->Is<op::Concat>() &&
        !node->Is<op::Gather>()) {
      return nullptr;
    }
    int64_t before = 1;
    for (const Value input : node->inputs) before = std::max(before, growth[input->id]);
    const int64_t own = Growth(node);
    if (own == 1 || before == 1 || before * own <= kMaxGrowth) {
      growth[node->id] = before * own;
      return nullptr;
    }
    growth[node->id] = own;
    std::vector<Value> inputs = rewriter.NewInputs(node);
    inputs[0] = b.Map(Fn::kCopy, {inputs[0]});
    return b.Add(node->op, inputs, node->dtype, node->shape);
  });
}

}  // namespace inferd
