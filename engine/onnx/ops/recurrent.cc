// LSTM, GRU and RNN. The input's share of the gates is one product over all steps; the rest is a
// loop, so that one compiled program takes every length.

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/loop_builder.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/activation.h"
#include "engine/onnx/ops/quantization.h"

namespace inferd::importer {
namespace {

// What one step of one direction works with.
struct Step {
  Call& c;
  std::span<const Activation> activations;
  Array projected;  // [batch, gates * hidden]: the input times its weights, plus its bias.
  Array weights;    // [gates * hidden, hidden]
  Array bias;       // [gates * hidden], or null.
  Array peepholes;  // [3 * hidden], or null.
  std::vector<Array> state;
  bool quantized = false;  // Whether the hidden state is rounded to bytes for its product.

  Expr hidden() const { return weights.dim(1); }
  Array Gate(const Array& all, int gate) const { return all.Slice(-1, gate * hidden(), hidden()); }

  // The share that `h` has in `count` gates from `first` on.
  Array Recur(const Array& h, int first, int count) const {
    const Array y = Contract(quantized ? RoundToBytes(h) : h,
                             weights.Slice(0, first * hidden(), count * hidden()), {});
    return bias ? y + bias.Slice(0, first * hidden(), count * hidden()) : y;
  }

  Array Activate(int which, const Array& x) const {
    return activations[which](c.Has("clip") ? Clamp(x, -c.Float("clip"), c.Float("clip")) : x);
  }
};

std::vector<Array> RnnStep(const Step& s) {
  return {s.Activate(0, s.projected + s.Recur(s.state[0], 0, 1))};
}

std::vector<Array> GruStep(const Step& s) {
  const Array h = s.state[0];
  const bool linear_first = s.c.Flag("linear_before_reset");
  const Array recurrent = s.Recur(h, 0, linear_first ? 3 : 2);
  const Array update = s.Activate(0, s.Gate(s.projected, 0) + s.Gate(recurrent, 0));
  const Array reset = s.Activate(0, s.Gate(s.projected, 1) + s.Gate(recurrent, 1));
  const Array memory = linear_first ? reset * s.Gate(recurrent, 2) : s.Recur(reset * h, 2, 1);
  return {(1 - update) * s.Activate(1, s.Gate(s.projected, 2) + memory) + update * h};
}

std::vector<Array> LstmStep(const Step& s) {
  enum { kInput, kOutput, kForget, kCell };
  const Array gates = s.projected + s.Recur(s.state[0], 0, 4);
  const auto gate = [&](int which, const Array& cell) {
    const Array x = s.Gate(gates, which);
    return s.Activate(0, s.peepholes ? x + s.Gate(s.peepholes, which) * cell : x);
  };
  const Array input = gate(kInput, s.state[1]);
  const Array forget = s.c.Flag("input_forget") ? 1 - input : gate(kForget, s.state[1]);
  const Array cell = forget * s.state[1] + input * s.Activate(1, s.Gate(gates, kCell));
  return {gate(kOutput, cell) * s.activations[2](cell), cell};
}

struct Cell {
  int gates;
  int states;
  std::vector<std::string> activations;  // The defaults.
  std::vector<Array> (*step)(const Step&);
  bool quantized = false;
};

// Those of all directions, or none after an error.
std::vector<Activation> ReadActivations(Call& c, const Cell& cell, int directions) {
  std::vector<std::string> names = c.Strings("activations");
  if (names.empty()) names = cell.activations;
  const std::vector<double> alphas = c.Floats("activation_alpha");
  const std::vector<double> betas = c.Floats("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> activations;
  for (size_t i = 0; i < cell.activations.size() * directions; ++i) {
    const Activation* found = FindActivation(names[i % names.size()]);
    if (found == nullptr) {
      c.Fail("there is no activation ", Quote(names[i % names.size()]));
      return {};
    }
    Activation& activation = activations.emplace_back(*found);
    if (activation.parameters > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.parameters > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

// Runs one direction. `step` has the projections of all steps and the initial state. Returns the
// last state, and then every step's output.
std::vector<Array> Sweep(Step step, const Cell& cell, bool reverse) {
  Call& c = step.c;
  const Expr length = step.projected.dim(0);
  Array lengths = c.optional(4) ? c.input(4).Reshape({step.projected.dim(1), 1}) : Array();
  const auto advance = [&](const Expr& time) {
    step.projected = step.projected.At(0, time);
    std::vector<Array> next = cell.step(step);
    next.push_back(next[0]);
    // Past a row's length, its state stands still and its output is zero.
    for (int i = 0; lengths && i <= cell.states; ++i) {
      next[i] = Where(lengths > time, next[i], i < cell.states ? step.state[i] : next[i].Scalar(0));
    }
    return next;
  };
  if (length == 1) {
    std::vector<Array> results = advance(0);
    results.back() = results.back().Unsqueeze(0);
    return results;
  }

  LoopBuilder loop(&c.builder(), step.state);
  step.state = loop.carried();
  for (Array* x : {&step.projected, &step.weights, &step.bias, &step.peepholes, &lengths})
    *x = loop.Capture(*x);
  const std::vector<Array> next = advance(reverse ? length - 1 - loop.counter() : loop.counter());
  absl::StatusOr<std::vector<Array>> results = loop.Finish(length, next, {&next.back(), 1});
  if (!results.ok()) return std::vector<Array>(next.size(), c.Refuse(results.status()));
  if (reverse) results->back() = results->back().Flip(0);
  return *results;
}

Outputs Recurrence(Call& c, const Cell& cell) {
  const std::string_view direction = c.Choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = c.Flag("layout");
  const auto time_first = [&](const Array& x) { return batch_first ? x.MoveAxis(0, 1) : x; };
  const Array x = time_first(c.input(0));
  if (x.rank() != 3) return c.Fail("needs three axes, not ", x.ToString());
  const Expr hidden = c.input(2).dim(-1);
  const Expr width = cell.gates * hidden;
  const Array w = c.input(1).Reshape({directions * width, x.dim(2)});
  const Array r = c.input(2).Reshape({directions, width, hidden});
  const Array biases = c.optional(3) ? c.input(3).Reshape({directions, 2, width}) : Array();
  const std::vector<Activation> activations = ReadActivations(c, cell, directions);
  const Array projected = Contract(x, w, {.m = 2});
  if (c.failed()) return x;

  std::vector<std::vector<Array>> results(cell.states + 1);
  for (int d = 0; d < directions; ++d) {
    Step step = {.c = c,
                 .activations = std::span(activations).subspan(d * cell.activations.size()),
                 .projected = projected.Slice(2, d * width, width),
                 .weights = r.At(0, d),
                 .quantized = cell.quantized};
    if (biases) {
      step.projected = step.projected + biases.At(0, d).At(0, 0);
      step.bias = biases.At(0, d).At(0, 1);
    }
    if (c.optional(7)) step.peepholes = c.input(7).Reshape({directions, 3 * hidden}).At(0, d);
    for (int i = 0; i < cell.states; ++i) {
      const Array initial = c.optional(5 + i) ? time_first(c.input(5 + i)) : x.Scalar(0);
      step.state.push_back(initial.Broadcast({directions, x.dim(1), hidden}).At(0, d));
    }
    const std::vector<Array> swept = Sweep(step, cell, direction == "reverse" || d == 1);
    for (int i = 0; i <= cell.states; ++i) results[i].push_back(swept[i]);
  }

  const Array y = Stack(results.back(), 1);
  std::vector<Array> outputs = {batch_first ? y.MoveAxis(2, 0) : y};
  for (int i = 0; i < cell.states; ++i) outputs.push_back(Stack(results[i], batch_first ? 1 : 0));
  return outputs;
}

Outputs Rnn(Call& c) { return Recurrence(c, {1, 1, {"Tanh"}, RnnStep}); }
Outputs Gru(Call& c) { return Recurrence(c, {3, 1, {"Sigmoid", "Tanh"}, GruStep}); }

Cell LstmCell(bool quantized) { return {4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmStep, quantized}; }
Outputs Lstm(Call& c) { return Recurrence(c, LstmCell(false)); }

// Its weights are transposed, and have a scale for each direction or for each gate's every column.
Outputs DynamicQuantizeLstm(Call& c) {
  std::vector<Item> inputs = {RoundToBytes(c.input(0))};
  for (int i = 1; i < 8; ++i) inputs.push_back(c.item(i));
  for (int i = 1; i <= 2; ++i) {
    const auto parameter = [&](int input) {
      return c.input(input).Trailing(3 - c.input(input).rank());
    };
    inputs[i] = Dequantize(c.input(i).MoveAxis(1, 2), parameter(6 + 2 * i), parameter(7 + 2 * i));
  }
  Call plain(c.node(), inputs, &c.scope());
  return Recurrence(plain, LstmCell(true));
}

constexpr Operator kOperators[] = {{"GRU", Gru},
                                   {"LSTM", Lstm},
                                   {"RNN", Rnn},
                                   {"com.microsoft.DynamicQuantizeLSTM", DynamicQuantizeLstm}};

}  // namespace

Family RecurrentOperators() { return {"Recurrences", kOperators}; }

}  // namespace inferd::importer
