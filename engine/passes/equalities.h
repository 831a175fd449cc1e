// Symbols that the guards fix: sizes that two inputs must share, and sizes that are pinned.

#ifndef INFERD_ENGINE_PASSES_EQUALITIES_H_
#define INFERD_ENGINE_PASSES_EQUALITIES_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"

namespace inferd {

class Equalities {
 public:
  explicit Equalities(const Graph& graph);

  // Takes `difference` to be zero, if that gives one symbol in terms of the inputs' other sizes.
  void AssumeZero(const Expr& difference);

  bool empty() const { return values_.empty(); }

  // `e` without the symbols that were solved for.
  Expr Apply(const Expr& e) const;
  Shape Apply(Shape shape) const;

 private:
  std::vector<bool> is_input_size_;  // By symbol.
  absl::flat_hash_map<int, Expr> values_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_EQUALITIES_H_
