#include "engine/graph/evaluator.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"

namespace inferd {
namespace {

using Tensors = std::vector<Tensor>;

// Runs a graph and the bodies of its loops, which share its symbols and guards.
class Interpreter {
 public:
  explicit Interpreter(const Graph& graph)
      : guards_(graph.guards), symbols_(graph.examples), bound_(graph.examples.size()) {}

  absl::Status BindInput(const Node& input, const Tensor& tensor) {
    if (tensor.dtype != input.dtype || tensor.dims.size() != input.shape.size()) {
      return absl::InvalidArgumentError("an input has the wrong type or rank");
    }
    for (size_t axis = 0; axis < tensor.dims.size(); ++axis) {
      const Expr& size = input.shape[axis];
      const int64_t dim = tensor.dims[axis];
      if (!size.AsConstant()) {
        const Atom& symbol = size.terms()[0].factors[0];
        if (!bound_[symbol.id] && dim >= symbol.a.constant()) {
          ABSL_RETURN_IF_ERROR(Bind(symbol.id, dim));
          continue;
        }
      }
      if (dim != size.Evaluate(symbols_)) {
        return absl::FailedPreconditionError(
            absl::StrCat("an input of shape ", ShapeToString(input.shape), " cannot have size ",
                         dim, " on axis ", axis));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensors> Run(const Graph& graph, std::span<const Tensor> inputs) {
    std::vector<int> last_use(graph.nodes.size());
    for (const auto& node : graph.nodes) {
      for (const Value input : node->inputs) last_use[input->id] = node->id;
    }
    for (const Value output : graph.outputs) last_use[output->id] = -1;

    std::vector<Tensors> results(graph.nodes.size());
    for (const auto& node : graph.nodes) {
      if (const auto* input = node->As<op::Input>()) {
        results[node->id] = {inputs[input->index]};
      } else if (const auto* result = node->As<op::Result>()) {
        const Tensors& all = results[node->inputs[0]->id];
        if (std::cmp_greater_equal(result->index, all.size())) {
          return absl::InternalError("a host node gave too few results");
        }
        results[node->id] = {Pad(all[result->index], DimsOf(*node))};
      } else {
        Tensors operands;
        for (const Value operand : node->inputs) operands.push_back(results[operand->id][0]);
        ABSL_ASSIGN_OR_RETURN(results[node->id], Run(*node, std::move(operands)));
      }
      for (const Value input : node->inputs) {
        if (last_use[input->id] == node->id) results[input->id].clear();
      }
    }
    Tensors outputs;
    for (const Value output : graph.outputs) outputs.push_back(results[output->id][0]);
    return outputs;
  }

 private:
  // Checks each guard as soon as all its symbols have values.
  absl::Status Bind(int symbol, int64_t value) {
    symbols_[symbol] = value;
    bound_[symbol] = true;
    for (const Guard& guard : guards_) {
      if (guard.value.HasSymbol(symbol) && !guard.Holds(symbols_) &&
          std::ranges::all_of(guard.value.Symbols(), [&](int id) -> bool { return bound_[id]; })) {
        return absl::FailedPreconditionError(
            absl::StrCat("the sizes break a guard on ", guard.value.ToString()));
      }
    }
    return absl::OkStatus();
  }

  Dims DimsOf(const Node& node) const {
    Dims dims;
    for (const Expr& size : node.shape)
      dims.push_back(std::max<int64_t>(size.Evaluate(symbols_), 0));
    return dims;
  }

  static Tensor Pad(const Tensor& tensor, Dims dims) {
    std::vector<std::byte> bytes(tensor.bytes.begin(), tensor.bytes.end());
    bytes.resize(ElementCount(dims) * SizeOf(tensor.dtype));
    return Tensor::FromBytes(tensor.dtype, std::move(dims), std::move(bytes));
  }

  absl::StatusOr<Tensors> Run(const Node& node, Tensors operands) {
    if (const auto* loop = node.As<op::Loop>()) return RunLoop(*loop, std::move(operands));
    if (const auto* host = node.As<op::Host>()) return host->run(operands);
    if (const auto* read = node.As<op::ReadSize>()) {
      ABSL_RETURN_IF_ERROR(Bind(read->symbol, operands[0].IntAt(0)));
      return operands;
    }
    ABSL_ASSIGN_OR_RETURN(Tensor value, EvaluateNode(node, operands, symbols_));
    return Tensors{std::move(value)};
  }

  // The stacked results are flat; their Result nodes shape them.
  absl::StatusOr<Tensors> RunLoop(const op::Loop& loop, Tensors values) {
    const std::vector<Value>& outputs = loop.body->outputs;
    std::vector<std::vector<std::byte>> stacks(outputs.size());
    const int64_t trips = loop.trips.Evaluate(symbols_);
    for (int64_t trip = 0; trip < trips; ++trip) {
      if (loop.stop_when_false && values[0].IntAt(0) == 0) break;
      ABSL_RETURN_IF_ERROR(Bind(loop.counter, trip));
      ABSL_ASSIGN_OR_RETURN(const Tensors results, Run(*loop.body, values));
      std::copy_n(results.begin(), loop.carried, values.begin());
      for (size_t i = loop.carried; i < results.size(); ++i) {
        stacks[i].insert(stacks[i].end(), results[i].bytes.begin(), results[i].bytes.end());
      }
    }
    values.resize(loop.carried);
    for (size_t i = loop.carried; i < outputs.size(); ++i) {
      const Dims dims = {std::ssize(stacks[i]) / SizeOf(outputs[i]->dtype)};
      values.push_back(Tensor::FromBytes(outputs[i]->dtype, dims, std::move(stacks[i])));
    }
    return values;
  }

  const std::vector<Guard>& guards_;
  std::vector<int64_t> symbols_;
  std::vector<bool> bound_;
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> Evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected ", graph.inputs.size(), " inputs, got ", inputs.size()));
  }
  Interpreter interpreter(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    ABSL_RETURN_IF_ERROR(interpreter.BindInput(*graph.inputs[i], inputs[i]));
  }
  return interpreter.Run(graph, inputs);
}

}  // namespace inferd
