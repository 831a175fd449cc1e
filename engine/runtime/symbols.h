// The values of a program's symbols during one run, and the guards on them.

#ifndef INFERD_ENGINE_RUNTIME_SYMBOLS_H_
#define INFERD_ENGINE_RUNTIME_SYMBOLS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"
#include "engine/runtime/program.h"

namespace inferd {

class Symbols {
 public:
  // Nothing if the program is not for inputs of these sizes. It must outlive the result.
  static std::optional<Symbols> Bind(const Program& program, std::span<const Dims> dims);

  // As Bind(), then reads what sizes the host can from `inputs`, which may be empty. The result may
  // need another program.
  static std::optional<Symbols> Foresee(const Program& program, std::span<const Dims> dims,
                                        std::span<const Tensor> inputs = {});

  // Those not yet known have their examples.
  std::span<const int64_t> values() const { return values_; }

  // Gives a value to a loop's counter or to the symbol of a ReadSize, and checks the guards that
  // this decides. If one breaks, the result is FailedPrecondition where lowering again with reads()
  // would help, and Unimplemented inside a loop.
  absl::Status Define(int symbol, int64_t value);

  // Whether the guards hold if the program's first reads, where not yet made, give these values.
  bool Assume(std::span<const int64_t> reads);

  // What the outermost program has read so far, and whether the last of them broke a guard.
  const std::vector<int64_t>& reads() const { return reads_; }
  bool needs_other_program() const { return needs_other_program_; }

  // Evaluates a stage's host nodes into `values`, which holds those of earlier stages.
  // NotFound if they need more `inputs` than are given.
  using HostValues = absl::flat_hash_map<Value, Tensor>;
  absl::Status ReadOnHost(const Stage& stage, std::span<const Tensor> inputs, HostValues& values);

 private:
  explicit Symbols(const Program* program) : program_(program), values_(program->graph.examples) {}

  const Program* program_;
  std::vector<int64_t> values_;
  std::vector<int64_t> reads_;
  bool needs_other_program_ = false;
};

Dims EvaluateShape(const Shape& shape, std::span<const int64_t> symbols);

// The sizes of the graph's inputs.
std::vector<Dims> InputDims(const Graph& graph, std::span<const int64_t> symbols);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_SYMBOLS_H_
