// The passes of Optimize(), in the order that they run. Each returns an equivalent graph.

#ifndef INFERD_ENGINE_PASSES_PASSES_H_
#define INFERD_ENGINE_PASSES_PASSES_H_

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace inferd {

// Writes sizes that the guards make equal in one way, so that the views between them vanish.
absl::StatusOr<Graph> UnifySizes(const Graph& graph);

// Computes each Map, Concat, Gather and Reduce in the axis order of the tensor that it mainly
// reads, and transposes afterwards. Transposes so sink until they meet a product, whose loads
// absorb them, and a convolutional network stays channels-last throughout.
absl::StatusOr<Graph> ChooseAxisOrders(const Graph& graph);

// Folds constant scales after a product into its weights, merges the constants added to it, moves
// uniform scales from its operands to its result, and turns division by a constant into a product.
absl::StatusOr<Graph> FoldScales(const Graph& graph);

// Joins products of one tensor with several weights, such as attention's three projections.
absl::StatusOr<Graph> MergeSiblingProducts(const Graph& graph);

// Moves a layer norm or a root-mean-square norm behind the product that reads it. Accurate only to
// fp16, and so done only where the norm's input may be stored as that.
absl::StatusOr<Graph> FoldNorms(const Graph& graph);

// Where a product's result is cut into a few parts that then meet element by element, as in an LSTM
// cell or a gated unit, orders its columns so that one thread holds all that meet.
absl::StatusOr<Graph> InterleaveGates(const Graph& graph);

// Replaces a large fp32 product by one of three times the depth in bf16, good to about 16 bits.
absl::StatusOr<Graph> SplitFp32Products(const Graph& graph);

// Joins two products that are added, such as a residual block's last convolution and its shortcut.
// Runs only in place of SplitFp32Products().
absl::StatusOr<Graph> MergeSummedProducts(const Graph& graph);

// Gives a long reduction with few results a first stage that can fill the device.
absl::StatusOr<Graph> SplitLongReductions(const Graph& graph);

// Puts a tensor into memory in the midst of a long run of shuffles, since one kernel's addresses
// would double in length with each.
absl::StatusOr<Graph> LimitShuffles(const Graph& graph);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_PASSES_H_
