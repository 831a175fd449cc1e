#include "engine/graph/graph.h"

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace inferd {
namespace {

std::string IndexToString(const std::vector<std::optional<Expr>>& index) {
  const auto format = [](std::string* out, const std::optional<Expr>& e) {
    *out += e ? e->ToString() : "?";
  };
  return absl::StrCat("[", absl::StrJoin(index, ", ", format), "]");
}

std::string ValuesToString(const std::vector<Value>& values) {
  return absl::StrJoin(values, ", ",
                       [](std::string* out, Value value) { absl::StrAppend(out, "%", value->id); });
}

struct Describe {
  std::string operator()(const op::Input& op) const { return absl::StrCat("input ", op.index); }
  std::string operator()(const op::Constant& op) const {
    return op.tensor.size() == 1 ? absl::StrCat("constant ", op.tensor.DoubleAt(0)) : "constant";
  }
  std::string operator()(const op::Iota& op) const { return "iota " + op.value.ToString(); }
  std::string operator()(const op::Map& op) const { return std::string(FnName(op.fn)); }
  std::string operator()(const op::View& op) const {
    return absl::StrCat("view ", ShapeToString(op.index),
                        op.conditions.empty() ? "" : " if " + ShapeToString(op.conditions));
  }
  std::string operator()(const op::Concat& op) const { return absl::StrCat("concat ", op.axis); }
  std::string operator()(const op::Gather& op) const { return "gather " + IndexToString(op.index); }
  std::string operator()(const op::Scatter& op) const {
    return absl::StrCat("scatter ", IndexToString(op.index), op.combine ? " " : "",
                        op.combine ? FnName(*op.combine) : "");
  }
  std::string operator()(const op::Reduce& op) const {
    return absl::StrCat("reduce ", FnName(op.fn), " ", op.axes);
  }
  std::string operator()(const op::Scan& op) const { return absl::StrCat("scan ", FnName(op.fn)); }
  std::string operator()(const op::ArgSort& op) const {
    return op.descending ? "argsort descending" : "argsort";
  }
  std::string operator()(const op::MatMul& op) const {
    return absl::StrCat("matmul b", op.batch, " m", op.m, " n", op.n, " k", op.k);
  }
  std::string operator()(const op::ReadSize& op) const { return absl::StrCat("read s", op.symbol); }
  std::string operator()(const op::Loop& op) const {
    return absl::StrCat("loop s", op.counter, " < ", op.trips.ToString(), " carrying ", op.carried,
                        " {\n  ", absl::StrReplaceAll(op.body->ToString(), {{"\n", "\n  "}}), "}");
  }
  std::string operator()(const op::Host& op) const { return "host " + op.name; }
  std::string operator()(const op::Result& op) const { return absl::StrCat("result ", op.index); }
};

}  // namespace

void ForEachExpr(Op& op, absl::FunctionRef<void(Expr&)> change) {
  const auto change_present = [&](std::vector<std::optional<Expr>>& index) {
    for (std::optional<Expr>& e : index) {
      if (e) change(*e);
    }
  };
  if (auto* view = std::get_if<op::View>(&op)) {
    for (Expr& e : view->index) change(e);
    for (Expr& e : view->conditions) change(e);
  }
  if (auto* iota = std::get_if<op::Iota>(&op)) change(iota->value);
  if (auto* gather = std::get_if<op::Gather>(&op)) change_present(gather->index);
  if (auto* scatter = std::get_if<op::Scatter>(&op)) change_present(scatter->index);
  if (auto* loop = std::get_if<op::Loop>(&op)) change(loop->trips);
}

std::string Node::ToString() const {
  return absl::StrCat("%", id, " ", DTypeName(dtype), ShapeToString(shape), " = ",
                      std::visit(Describe(), op),
                      inputs.empty() ? "" : " (" + ValuesToString(inputs) + ")");
}

bool Guard::Holds(std::span<const int64_t> symbols) const {
  const int64_t result = value.Evaluate(symbols);
  return kind == kZero ? result == 0 : kind == kNonZero ? result != 0 : result >= 0;
}

std::string Graph::ToString() const {
  static constexpr std::array<std::string_view, 3> kRelations = {" == 0", " != 0", " >= 0"};
  std::string text;
  for (const Guard& guard : guards) {
    absl::StrAppend(&text, "guard ", guard.value.ToString(), kRelations[guard.kind], "\n");
  }
  for (const auto& node : nodes) absl::StrAppend(&text, node->ToString(), "\n");
  absl::StrAppend(&text, "return ", ValuesToString(outputs), "\n");
  return text;
}

}  // namespace inferd
