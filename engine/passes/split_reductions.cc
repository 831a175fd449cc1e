#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/evaluate_map.h"
#include "engine/graph/graph.h"
#include "engine/passes/analysis.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"

namespace inferd {
namespace {

constexpr int64_t kMaxResults = 256;  // More than this fill a device by themselves.
constexpr int64_t kMinLength = 8192;  // Less than this takes no longer than a second launch.
constexpr int64_t kMinPiece = 1024;
constexpr int64_t kMaxPieces = 256;

// How many pieces to cut each row into; 1 to leave the reduction whole.
int64_t CountPieces(const Expr& results, const Expr& length, const Graph& graph) {
  const std::optional<int64_t> count = results.AsConstant();
  if (!count || *count > kMaxResults) return 1;
  // With one result, a length that is unknown may well be a whole recording or image.
  if (*count == 1 && length.HasSymbols()) return kMaxPieces;
  const int64_t typical = TypicalSize(length, graph);
  if (typical < std::max(kMinLength, kMaxResults * *count)) return 1;
  return std::min(kMaxPieces, typical / kMinPiece);
}

}  // namespace

absl::StatusOr<Graph> SplitLongReductions(const Graph& graph) {
  Rewriter rewriter(graph);
  GraphBuilder& b = rewriter.builder();
  return rewriter.Run([&](Value node) -> Value {
    const auto* reduce = node->As<op::Reduce>();
    if (reduce == nullptr) return nullptr;
    const Value x = rewriter.New(node->inputs[0]);
    const std::span<const Expr> folded = std::span(x->shape).last(reduce->axes);
    const Expr length = Product(folded);
    const int64_t pieces = CountPieces(node->size(), length, graph);
    if (pieces == 1) return nullptr;

    // [piece, kept axes..., position in the piece]
    Shape shape = node->shape;
    shape.insert(shape.begin(), pieces);
    shape.push_back(CeilDiv(length, pieces));
    const std::vector<Expr> coords = Coords(shape);
    const Expr position = coords.front() * shape.back() + coords.back();
    std::vector<Expr> index(coords.begin() + 1, coords.end() - 1);
    for (const Expr& coord : Unflatten(position, folded)) index.push_back(coord);
    const Value rows = b.View(x, shape, index, {length - 1 - position},
                              b.Constant(FoldIdentity(reduce->fn, x->dtype)));

    const DType sum_type = IsFloat(x->dtype) && SizeOf(x->dtype) < 4 ? DType::kF32 : x->dtype;
    const Value partial = b.Reduce(reduce->fn, b.Cast(rows, sum_type), std::vector{-1}, false);
    return b.Cast(b.Reduce(reduce->fn, partial, std::vector{0}, false), node->dtype);
  });
}

}  // namespace inferd
