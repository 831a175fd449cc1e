// What an operator sees of the node that it lowers.

#ifndef INFERD_ENGINE_ONNX_CALL_H_
#define INFERD_ENGINE_ONNX_CALL_H_

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/builder.h"
#include "engine/graph/dtype.h"
#include "engine/graph/expr.h"
#include "engine/onnx/array.h"
#include "engine/onnx/model_def.h"
#include "engine/onnx/scope.h"
#include "engine/onnx/size_reader.h"

namespace inferd::importer {

// An operator's results, in order. After an error they are ignored.
struct Outputs {
  // NOLINTBEGIN(google-explicit-constructor)
  Outputs(const Array& only) : items{Item(only)} {}
  Outputs(std::initializer_list<Item> all) : items(all) {}
  Outputs(std::vector<Item> all) : items(std::move(all)) {}
  Outputs(const std::vector<Array>& all) : items(all.begin(), all.end()) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Item> items;
};

// Asking for something that the node lacks, or has in another type, records a sticky error and
// returns a harmless value.
class Call {
 public:
  Call(const NodeDef& node, std::vector<Item> inputs, Scope* scope)
      : node_(node), inputs_(std::move(inputs)), scope_(*scope) {}

  const NodeDef& node() const { return node_; }
  int opset() const { return node_.opset; }
  Scope& scope() const { return scope_; }
  GraphBuilder& builder() const { return scope_.builder(); }
  Sizes& sizes() const { return builder().sizes(); }
  SizeReader& read() const { return scope_.lowering().reader; }
  bool failed() const { return !builder().status().ok(); }

  // The node is wrong, or cannot take these inputs.
  template <typename... Parts>
  Array Fail(const Parts&... parts) const {
    return Refuse(absl::InvalidArgumentError(absl::StrCat(parts...)));
  }
  // The node is right, but inferd lacks `feature`.
  Array Unsupported(std::string_view feature) const;
  Array Refuse(const absl::Status& error) const;

  const std::vector<Item>& items() const { return inputs_; }
  const Item& item(int i) const;
  Array input(int i) const;
  Array optional(int i) const { return item(i).tensor; }  // Null if left out.
  std::vector<Array> inputs() const;                      // At least one.
  const std::vector<Array>& sequence(int i) const;

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool Wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }

  // Attributes. Those that have no `otherwise` are required, except that a list is then empty.
  bool Has(std::string_view name) const;
  int64_t Int(std::string_view name, std::optional<int64_t> otherwise = std::nullopt) const;
  bool Flag(std::string_view name, bool otherwise = false) const;
  int64_t Positive(std::string_view name, std::optional<int64_t> otherwise = std::nullopt) const;
  double Float(std::string_view name, std::optional<double> otherwise = std::nullopt) const;
  std::string_view String(std::string_view name, std::string_view otherwise = "") const;
  std::vector<int64_t> Ints(std::string_view name) const;
  std::vector<double> Floats(std::string_view name) const;
  std::vector<std::string> Strings(std::string_view name) const;
  DType Type(std::string_view name, std::optional<DType> otherwise = std::nullopt) const;
  Item Constant(std::string_view name) const;
  const GraphDef& Subgraph(std::string_view name) const;

  // A string attribute that must be one of `choices`, and is the first by default.
  std::string_view Choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;

  // A list that old opsets give as an attribute and newer ones as an input. Empty if it is neither.
  std::vector<Expr> SizeList(std::string_view name, int input) const;
  std::vector<int64_t> IntList(std::string_view name, int input) const;

  // Each made to lie in [0, rank). Empty after an error, as when one is out of range or repeats.
  Axes CheckAxes(std::span<const int64_t> axes, int rank) const;

  // Lowers this node as the operator `op`.
  Outputs Lower(std::string_view op);

  // The first result of `op` on other inputs, with this node's attributes.
  Array LowerOn(std::string_view op, std::vector<Item> inputs) const;

 private:
  template <typename T>
  const T* Find(std::string_view name, bool required) const;

  const NodeDef& node_;
  std::vector<Item> inputs_;
  Scope& scope_;
};

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_CALL_H_
