// The table of operators. Each family is one file under ops/.

#ifndef INFERD_ENGINE_ONNX_OPERATORS_H_
#define INFERD_ENGINE_ONNX_OPERATORS_H_

#include <span>
#include <string>
#include <string_view>

namespace inferd::importer {

class Call;
struct Outputs;

struct Operator {
  std::string_view name;  // As NodeDef::op.
  Outputs (*lower)(Call& call);
  std::string_view note;  // For docs/operators.md: what a user could not tell from the standard.
};

struct Family {
  std::string_view title;
  std::span<const Operator> operators;
};

// Null if there is none.
const Operator* FindOperator(std::string_view name);

// The text of docs/operators.md.
std::string OperatorsPage();

Family ActivationOperators();
Family AttentionOperators();
Family ControlFlowOperators();
Family ConvolutionOperators();
Family ElementwiseOperators();
Family GeneratorOperators();
Family IndexingOperators();
Family LinearAlgebraOperators();
Family MicrosoftAttentionOperators();
Family NormalizationOperators();
Family PoolingOperators();
Family QuantizationOperators();
Family RecurrentOperators();
Family ReductionOperators();
Family ResizeOperators();
Family RetiredOperators();
Family SamplingOperators();
Family SelectionOperators();
Family SequenceOperators();
Family ShapeOperators();
Family SignalOperators();
Family SlicingOperators();
Family StandardFunctionOperators();
Family TextOperators();

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPERATORS_H_
