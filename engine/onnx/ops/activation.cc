#include "engine/onnx/ops/activation.h"

#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

// log(1 + exp(x)), which as written overflows from x = 89 on.
Array Softplus(const Array& x) { return Max(x, 0) + Apply(Fn::kLog1p, Exp(-Abs(x))); }

Array Elu(const Array& x, double alpha) { return Where(x < 0, Apply(Fn::kExpm1, x) * alpha, x); }

Array HardSigmoid(const Array& x, double alpha, double beta) {
  return Clamp(x * alpha + beta, 0, 1);
}

using X = const Array&;
constexpr Activation kActivations[] = {
    {"Affine", [](X x, double a, double b) { return x * a + b; }, 2, 1},
    {"Celu", [](X x, double a, double) { return Where(x < 0, Apply(Fn::kExpm1, x / a) * a, x); }, 1,
     1},
    {"Elu", [](X x, double a, double) { return Elu(x, a); }, 1, 1},
    {"HardSigmoid", HardSigmoid, 2, 0.2, 0.5},
    {"HardSwish", [](X x, double, double) { return x * HardSigmoid(x, 1.0 / 6, 0.5); }},
    {"LeakyRelu", [](X x, double a, double) { return Where(x < 0, x * a, x); }, 1, 0.01},
    {"Mish", [](X x, double, double) { return x * Tanh(Softplus(x)); }},
    {"QuickGelu", [](X x, double a, double) { return x * Sigmoid(x * a); }, 1, 1.702},
    {"Relu", [](X x, double, double) { return Max(x, 0); }},
    {"ScaledTanh", [](X x, double a, double b) { return Tanh(x * b) * a; }, 2, 1, 1},
    {"Sigmoid", [](X x, double, double) { return Sigmoid(x); }},
    {"Softplus", [](X x, double, double) { return Softplus(x); }},
    {"Softsign", [](X x, double, double) { return x / (Abs(x) + 1); }},
    {"Swish", [](X x, double a, double) { return x * Sigmoid(x * a); }, 1, 1},
    {"Tanh", [](X x, double, double) { return Tanh(x); }},
    {"ThresholdedRelu", [](X x, double a, double) { return Where(x > a, x, 0); }, 1, 1},
};

// What onnxruntime makes of Conv or Gemm and the activation after it.
Array ActivateFused(Call& c, const Array& x, std::span<const double> parameters) {
  const std::string_view name = c.String("activation");
  if (name == "Clip" && parameters.size() == 2) return Clamp(x, parameters[0], parameters[1]);
  const Activation* found = FindActivation(name);
  if (found == nullptr) return name.empty() ? x : c.Unsupported(Quote(name));
  Activation activation = *found;
  activation.alpha = parameters.empty() ? c.Float("activation_alpha", found->alpha) : parameters[0];
  activation.beta = parameters.size() < 2 ? c.Float("activation_beta", found->beta) : parameters[1];
  return activation(x);
}

Outputs FusedConv(Call& c) {
  return ActivateFused(c, AddIfGiven(c.LowerOn("Conv", c.items()), c.optional(3)),
                       c.Floats("activation_params"));
}

Outputs FusedGemm(Call& c) { return ActivateFused(c, c.LowerOn("Gemm", c.items()), {}); }

Outputs Selu(Call& c) {
  const Array x = c.input(0);
  const Array y = Elu(x.Wide(), c.Float("alpha", 1.67326319217681884765625));
  return (y * c.Float("gamma", 1.05070102214813232421875)).Cast(x.dtype());
}

Outputs PRelu(Call& c) {
  const Array x = c.input(0);
  const Array slope = c.input(1);
  const bool by_channel = c.opset() < 7 && slope.rank() == 1;
  return Where(x < 0, x * (by_channel ? slope.Trailing(x.rank() - 2) : slope), x);
}

Outputs Shrink(Call& c) {
  const Array x = c.input(0).Wide();
  const double limit = c.Float("lambd", 0.5);
  const double bias = c.Float("bias", 0);
  return Where(x < -limit, x + bias, Where(x > limit, x - bias, 0)).Cast(c.input(0).dtype());
}

Array Gelu(const Array& input, bool approximate) {
  const Array x = input.Wide();
  const Array odd = approximate
                        ? Tanh((x + x * x * x * 0.044715) * std::sqrt(2 * std::numbers::inv_pi))
                        : Apply(Fn::kErf, x * (1 / std::numbers::sqrt2));
  return (x * 0.5 * (odd + 1)).Cast(input.dtype());
}

Outputs StandardGelu(Call& c) {
  return Gelu(c.input(0), c.Choice("approximate", {"none", "tanh"}) == "tanh");
}

template <bool kApproximate>
Outputs BiasGelu(Call& c) {
  return Gelu(AddIfGiven(c.input(0), c.optional(1)), kApproximate);
}

Outputs GemmFastGelu(Call& c) {
  return Gelu(AddIfGiven(MatMul(c.input(0), c.input(1)), c.optional(2)), true);
}

Outputs BiasSplitGelu(Call& c) {
  const Array x = c.input(0) + c.input(1);
  const Array halves = x.Reshape(Join({x.dims(0, -1), {2, FloorDiv(x.dim(-1), 2)}}));
  return halves.At(-2, 0) * Gelu(halves.At(-2, 1), false);
}

// Applies `rows`, which works on the last axis. Before opset 13 a row spans all axes from `axis`
// on.
Array OverRows(Call& c, int64_t opset, Array (*rows)(const Array&)) {
  const Array x = c.input(0);
  const std::optional<int> axis = x.Axis(c.Int("axis", opset < 13 ? 1 : -1));
  if (!axis) return x;
  if (opset >= 13) return rows(x.MoveAxis(*axis, -1)).MoveAxis(-1, *axis);
  return rows(x.Reshape(Join({x.dims(0, *axis), {Product(x.dims(*axis))}}))).Reshape(x.shape());
}

Outputs Softmax(Call& c) {
  // QLinearSoftmax, which comes here too, names its opset.
  return OverRows(c, c.Int("opset", c.opset()), [](X x) { return x.Softmax(); });
}

Outputs LogSoftmax(Call& c) {
  return OverRows(c, c.opset(), [](X x) {
    const Array shifted = x.Wide() - x.Wide().Reduce(Fn::kMax, {-1}, true);
    return (shifted - Log(Exp(shifted).Sum({-1}, true))).Cast(x.dtype());
  });
}

Outputs Hardmax(Call& c) {
  return OverRows(c, c.opset(), [](X x) {
    return Equal(x.Positions(-1, DType::kI32), x.ArgExtreme(Fn::kMax, -1, true)).Cast(x.dtype());
  });
}

constexpr Operator kOperators[] = {
    {"Celu", NamedActivation},
    {"Elu", NamedActivation},
    {"Gelu", StandardGelu},
    {"HardSigmoid", NamedActivation},
    {"HardSwish", NamedActivation},
    {"Hardmax", Hardmax},
    {"LeakyRelu", NamedActivation},
    {"LogSoftmax", LogSoftmax},
    {"Mish", NamedActivation},
    {"PRelu", PRelu},
    {"Relu", NamedActivation},
    {"Selu", Selu},
    {"Shrink", Shrink},
    {"Sigmoid", NamedActivation},
    {"Softmax", Softmax},
    {"Softplus", NamedActivation},
    {"Softsign", NamedActivation},
    {"Swish", NamedActivation},
    {"Tanh", NamedActivation},
    {"ThresholdedRelu", NamedActivation},
    {"com.microsoft.BiasGelu", BiasGelu<false>},
    {"com.microsoft.BiasSplitGelu", BiasSplitGelu},
    {"com.microsoft.FastGelu", BiasGelu<true>},
    {"com.microsoft.FusedConv", FusedConv},
    {"com.microsoft.FusedGemm", FusedGemm},
    {"com.microsoft.Gelu", BiasGelu<false>},
    {"com.microsoft.GemmFastGelu", GemmFastGelu},
    {"com.microsoft.QuickGelu", NamedActivation},
};

}  // namespace

Array Activation::operator()(const Array& x) const {
  // Narrow floats would round the parameters.
  return function(parameters > 0 ? x.WideIfFloat() : x, alpha, beta).Cast(x.dtype());
}

const Activation* FindActivation(std::string_view name) {
  for (const Activation& activation : kActivations) {
    if (absl::EqualsIgnoreCase(activation.name, name)) return &activation;
  }
  return nullptr;
}

Outputs NamedActivation(Call& c) {
  const std::string_view op = absl::StripPrefix(c.node().op, "com.microsoft.");
  Activation activation = *FindActivation(absl::StripPrefix(op, "QLinear"));
  activation.alpha = c.Float("alpha", activation.alpha);
  activation.beta = c.Float("beta", activation.beta);
  return activation(c.input(0));
}

Family ActivationOperators() { return {"Activations", kOperators}; }

}  // namespace inferd::importer
