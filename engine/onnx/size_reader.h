#ifndef INFERD_ENGINE_ONNX_SIZE_READER_H_
#define INFERD_ENGINE_ONNX_SIZE_READER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/builder.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"
#include "engine/onnx/array.h"

namespace inferd::importer {

// Gets at the contents of small tensors while lowering: shapes, axes, scales and conditions.
//
// What can be written in the symbols costs nothing. Anything else is read back at run time into a
// new symbol. Its example is computed if it depends on symbols alone, else taken from an earlier
// run, else guessed. A loop's body cannot read back, and fails if it tries.
class SizeReader {
 public:
  // `known` is Example::read_sizes. Both must outlive the reader.
  SizeReader(GraphBuilder* outermost, std::span<const int64_t> known)
      : builder_(*outermost), known_(known) {}

  // The elements of an integer or bool tensor of any rank.
  std::vector<Expr> Sizes(const Array& x, int64_t guess = 1);
  std::vector<int64_t> Ints(const Array& x, int64_t guess = 1);  // Pinned.

  // For a tensor of one element.
  Expr Size(const Array& x, int64_t guess = 1);
  int64_t Int(const Array& x, int64_t guess = 1);
  Expr Count(const Array& x, int64_t guess);  // Which the caller knows is not negative.
  bool Bool(const Array& x, bool guess);

  // The elements of a tensor of any type, pinned.
  std::vector<double> Numbers(const Array& x, double guess = 1);
  double Number(const Array& x, double guess = 1);

  // Whether `e` mentions a symbol that was read back.
  bool DependsOnData(const Expr& e) const;

  int reads() const { return static_cast<int>(symbols_.size()); }
  bool guessed() const { return guessed_; }

  // Takes back the guards since the last read, and adds guards on it that no run can pass.
  void StopAtLastRead();

 private:
  Array Single(const Array& x);
  Expr ReadTerms(const Array& scalar, int64_t guess, int depth);
  Expr Read(const Array& scalar, int64_t guess, std::optional<int64_t> min);
  std::optional<Tensor> OnExamples(Value value, int depth);

  GraphBuilder& builder_;
  std::span<const int64_t> known_;
  std::vector<int> symbols_;
  Expr last_read_;
  size_t guards_at_last_read_ = 0;
  bool guessed_ = false;
  absl::flat_hash_map<Value, Expr> read_;
  absl::flat_hash_map<Value, std::optional<Tensor>> on_examples_;
};

// The elements of a small integer or bool tensor, if no read-back is needed to know them.
std::optional<std::vector<Expr>> KnownElements(const Array& x);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_SIZE_READER_H_
