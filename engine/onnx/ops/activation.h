#ifndef INFERD_ENGINE_ONNX_OPS_ACTIVATION_H_
#define INFERD_ENGINE_ONNX_OPS_ACTIVATION_H_

#include <string_view>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"

namespace inferd::importer {

// A function of one tensor and up to two numbers, which recurrences and fused operators name.
struct Activation {
  std::string_view name;
  Array (*function)(const Array& x, double alpha, double beta);
  int parameters = 0;
  double alpha = 0;
  double beta = 0;

  Array operator()(const Array& x) const;
};

// With its default parameters. Ignores case. Null if there is none.
const Activation* FindActivation(std::string_view name);

// Lowers a node that is named for an activation, as "Sigmoid" or "com.microsoft.QLinearSigmoid" is.
Outputs NamedActivation(Call& c);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_ACTIVATION_H_
