#include "engine/onnx/operators.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/onnx/model_def.h"

namespace inferd::importer {
namespace {

std::vector<Family> Families() {
  return {ElementwiseOperators(),
          ActivationOperators(),
          ShapeOperators(),
          SlicingOperators(),
          IndexingOperators(),
          GeneratorOperators(),
          ReductionOperators(),
          LinearAlgebraOperators(),
          ConvolutionOperators(),
          PoolingOperators(),
          NormalizationOperators(),
          AttentionOperators(),
          MicrosoftAttentionOperators(),
          ResizeOperators(),
          SamplingOperators(),
          SignalOperators(),
          RecurrentOperators(),
          ControlFlowOperators(),
          SequenceOperators(),
          SelectionOperators(),
          QuantizationOperators(),
          TextOperators(),
          StandardFunctionOperators(),
          RetiredOperators()};
}

}  // namespace

const Operator* FindOperator(std::string_view name) {
  static const absl::NoDestructor by_name([] {
    absl::flat_hash_map<std::string_view, const Operator*> table;
    for (const Family& family : Families()) {
      for (const Operator& op : family.operators) table[op.name] = &op;
    }
    return table;
  }());
  const auto found = by_name->find(name);
  return found == by_name->end() ? nullptr : found->second;
}

std::string OperatorsPage() {
  std::string page = absl::StrCat(
      "# Operators\n\n"
      "<!-- Generated from engine/onnx by `build/release/test/operators_page`. -->\n\n"
      "inferd runs the operators below, each with the meaning of the model's opset, up to opset ",
      kLatestOpset,
      ".\nA model may also define its own functions. Any other operator is refused at load, and "
      "the error\nlists them all. [Models](models.md) has the element types, file formats and "
      "limits.\n");
  for (const Family& family : Families()) {
    std::vector<Operator> operators(family.operators.begin(), family.operators.end());
    std::ranges::sort(operators, {}, &Operator::name);
    const auto name = [](std::string* out, const Operator& op) { out->append(op.name); };
    absl::StrAppend(&page, "\n## ", family.title, "\n\n", absl::StrJoin(operators, ", ", name),
                    "\n");
    std::string notes;
    for (const Operator& op : operators) {
      if (!op.note.empty()) absl::StrAppend(&notes, "- **", op.name, "**: ", op.note, "\n");
    }
    if (!notes.empty()) absl::StrAppend(&page, "\n", notes);
  }
  return page;
}

}  // namespace inferd::importer
