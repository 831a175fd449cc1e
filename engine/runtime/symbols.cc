#include "engine/runtime/symbols.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/evaluator.h"

namespace inferd {

std::optional<Symbols> Symbols::Bind(const Program& program, std::span<const Dims> dims) {
  const std::vector<Value>& inputs = program.graph.inputs;
  if (dims.size() != inputs.size()) return std::nullopt;
  Symbols symbols(&program);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (dims[i].size() != inputs[i]->shape.size()) return std::nullopt;
    for (size_t axis = 0; axis < dims[i].size(); ++axis) {
      const Atom* symbol = AsSymbol(inputs[i]->shape[axis]);
      if (symbol == nullptr) continue;
      if (dims[i][axis] < symbol->a.constant()) return std::nullopt;
      symbols.values_[symbol->id] = dims[i][axis];
    }
  }
  // Catches wrong constants, and sizes that share a symbol but differ.
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < dims[i].size(); ++axis) {
      if (inputs[i]->shape[axis].Evaluate(symbols.values_) != dims[i][axis]) return std::nullopt;
    }
  }
  for (const Guard* guard : program.input_guards) {
    if (!guard->Holds(symbols.values_)) return std::nullopt;
  }
  return symbols;
}

std::optional<Symbols> Symbols::Foresee(const Program& program, std::span<const Dims> dims,
                                        std::span<const Tensor> inputs) {
  std::optional<Symbols> symbols = Bind(program, dims);
  HostValues values;
  // What goes wrong here goes wrong again in the run, which reports it.
  if (symbols) symbols->ReadOnHost(program.stages.front(), inputs, values).IgnoreError();
  return symbols;
}

absl::Status Symbols::Define(int symbol, int64_t value) {
  values_[symbol] = value;
  const std::vector<int>& order = program_->reads;
  const bool outermost = reads_.size() < order.size() && order[reads_.size()] == symbol;
  if (outermost) reads_.push_back(value);
  for (const Guard* guard : program_->guards[symbol]) {
    if (guard->Holds(values_)) continue;
    if (!outermost) {
      return absl::UnimplementedError(absl::StrCat(
          "node ", guard->origin, " would have to be compiled anew for each trip of its loop"));
    }
    needs_other_program_ = true;
    return absl::FailedPreconditionError(
        absl::StrCat("a size of ", value, " breaks a guard of node ", guard->origin));
  }
  return absl::OkStatus();
}

bool Symbols::Assume(std::span<const int64_t> reads) {
  if (needs_other_program_) return false;
  for (size_t i = reads_.size(); i < reads.size() && i < program_->reads.size(); ++i) {
    if (!Define(program_->reads[i], reads[i]).ok()) return false;
  }
  return true;
}

absl::Status Symbols::ReadOnHost(const Stage& stage, std::span<const Tensor> inputs,
                                 HostValues& values) {
  std::vector<Tensor> operands;
  for (const Value node : stage.host_nodes) {
    operands.clear();
    for (const Value input : node->inputs) operands.push_back(values.at(input));
    if (const auto* read = node->As<op::ReadSize>()) {
      ABSL_RETURN_IF_ERROR(Define(read->symbol, operands[0].IntAt(0)));
    } else if (const auto* input = node->As<op::Input>()) {
      if (input->index >= std::ssize(inputs)) return absl::NotFoundError("an input is not known");
      values[node] = inputs[input->index];
    } else if (const auto* constant = node->As<op::Constant>()) {
      values[node] = constant->tensor;
    } else {
      ABSL_ASSIGN_OR_RETURN(Tensor value, EvaluateNode(*node, operands, values_));
      values[node] = std::move(value);
    }
  }
  return absl::OkStatus();
}

Dims EvaluateShape(const Shape& shape, std::span<const int64_t> symbols) {
  Dims dims;
  dims.reserve(shape.size());
  for (const Expr& size : shape) dims.push_back(size.Evaluate(symbols));
  return dims;
}

std::vector<Dims> InputDims(const Graph& graph, std::span<const int64_t> symbols) {
  std::vector<Dims> dims;
  dims.reserve(graph.inputs.size());
  for (const Value input : graph.inputs) dims.push_back(EvaluateShape(input->shape, symbols));
  return dims;
}

}  // namespace inferd
