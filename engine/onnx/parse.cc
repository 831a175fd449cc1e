#include "engine/onnx/parse.h"

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/onnx/skeleton.h"
#include "engine/onnx/tensor_proto.h"
#include "onnx/defs/schema.h"
#include "onnx/onnx_pb.h"
#include "utf8_validity.h"

namespace inferd::importer {
namespace {

bool IsDefaultDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string OperatorName(std::string_view domain, std::string_view name,
                         std::string_view overload) {
  return absl::StrCat(IsDefaultDomain(domain) ? "" : absl::StrCat(domain, "."), name,
                      overload.empty() ? "" : ":", overload);
}

template <typename Proto>
int64_t DefaultOpset(const Proto& proto, int64_t otherwise) {
  for (const onnx::OperatorSetIdProto& import : proto.opset_import()) {
    if (IsDefaultDomain(import.domain())) return import.version();
  }
  return otherwise;
}

template <typename T, typename Repeated>
std::vector<T> ToVector(const Repeated& values) {
  return std::vector<T>(values.begin(), values.end());
}

// Converts the graphs of one model or function. What inferd lacks is noted rather than refused, so
// that the user hears of it all at once.
class Converter {
 public:
  Converter(int64_t opset, ModelFiles& files, std::set<std::string>& unsupported)
      : opset_(static_cast<int>(opset)), files_(files), unsupported_(unsupported) {
    if (opset < 1 || opset > kLatestOpset) {
      unsupported_.insert(absl::StrCat("opset ", opset, " (the latest is ", kLatestOpset, ")"));
    }
  }

  absl::StatusOr<GraphDef> Convert(const onnx::GraphProto& proto) {
    GraphDef graph;
    absl::flat_hash_set<std::string_view> initialized;
    for (const onnx::TensorProto& tensor : proto.initializer()) {
      ABSL_ASSIGN_OR_RETURN(TensorDef def, Convert(tensor));
      graph.initializers.emplace_back(tensor.name(), std::move(def));
      initialized.insert(tensor.name());
    }
    if (proto.sparse_initializer_size() > 0) unsupported_.insert("sparse tensors");
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (!initialized.contains(input.name())) graph.inputs.push_back(input.name());
    }
    for (const onnx::ValueInfoProto& output : proto.output())
      graph.outputs.push_back(output.name());
    ABSL_RETURN_IF_ERROR(ConvertAll(proto.node(), graph.nodes));
    return graph;
  }

  absl::StatusOr<FunctionDef> Convert(const onnx::FunctionProto& proto) {
    FunctionDef function;
    function.body.inputs = ToVector<std::string>(proto.input());
    function.body.outputs = ToVector<std::string>(proto.output());
    ABSL_RETURN_IF_ERROR(ConvertAll(proto.node(), function.body.nodes));
    ABSL_RETURN_IF_ERROR(ConvertAll(proto.attribute_proto(), function.defaults));
    return function;
  }

  absl::StatusOr<TensorSpec> Convert(const onnx::ValueInfoProto& proto, std::string_view role) {
    const std::string name = absl::StrCat(role, " ", Quote(proto.name()));
    if (!utf8_range::IsStructurallyValid(proto.name())) {
      return absl::InvalidArgumentError(absl::StrCat("the name of ", name, " is not UTF-8"));
    }
    TensorSpec spec = {.name = proto.name()};
    const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
    const absl::StatusOr<DType> dtype = FromOnnxType(type.elem_type());
    if (!proto.has_type()) return absl::InvalidArgumentError(absl::StrCat(name, " has no type"));
    if (!proto.type().has_tensor_type()) {
      unsupported_.insert(absl::StrCat(name, " that is a sequence, optional or map"));
    } else if (!dtype.ok()) {
      unsupported_.insert(absl::StrCat(name, " of ", dtype.status().message()));
    } else if (!type.has_shape() && role == "input") {
      unsupported_.insert(absl::StrCat(name, " of unknown rank"));
    }
    spec.dtype = dtype.value_or(DType::kF32);
    if (!type.has_shape()) spec.dims = {-1};
    for (const onnx::TensorShapeProto::Dimension& dim : type.shape().dim()) {
      spec.dims.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : -1);
    }
    return spec;
  }

 private:
  template <typename Protos, typename Def>
  absl::Status ConvertAll(const Protos& protos, std::vector<Def>& defs) {
    defs.reserve(protos.size());
    for (const auto& proto : protos) {
      ABSL_ASSIGN_OR_RETURN(defs.emplace_back(), Convert(proto));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TensorDef> Convert(const onnx::TensorProto& proto) {
    absl::StatusOr<TensorDef> tensor = ReadTensor(proto, files_);
    if (tensor.ok()) return tensor;
    if (absl::IsUnimplemented(tensor.status())) {
      unsupported_.emplace(tensor.status().message());
      return TensorDef();
    }
    return absl::Status(tensor.status().code(), absl::StrCat("tensor ", Quote(proto.name()), ": ",
                                                             tensor.status().message()));
  }

  absl::StatusOr<NodeDef> Convert(const onnx::NodeProto& proto) {
    NodeDef node = {.op = OperatorName(proto.domain(), proto.op_type(), proto.overload()),
                    .opset = opset_,
                    .inputs = ToVector<std::string>(proto.input()),
                    .outputs = ToVector<std::string>(proto.output())};
    const bool use_output = proto.name().empty() && !node.outputs.empty();
    node.label = absl::StrCat(Escape(proto.op_type()), " ",
                              Quote(use_output ? node.outputs[0] : proto.name()));
    ABSL_RETURN_IF_ERROR(ConvertAll(proto.attribute(), node.attributes));
    return node;
  }

  // Goes by the field that is present, since the oldest exporters leave out the type.
  absl::StatusOr<Attribute> Convert(const onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    Attribute attribute = {.name = proto.name()};
    const auto is = [&](Proto::AttributeType type, bool present) {
      return proto.type() == type || (proto.type() == Proto::UNDEFINED && present);
    };
    if (!proto.ref_attr_name().empty()) {
      attribute.value = Attribute::Reference{proto.ref_attr_name()};
    } else if (is(Proto::INT, proto.has_i())) {
      attribute.value = proto.i();
    } else if (is(Proto::FLOAT, proto.has_f())) {
      attribute.value = double{proto.f()};
    } else if (is(Proto::STRING, proto.has_s())) {
      attribute.value = proto.s();
    } else if (is(Proto::INTS, proto.ints_size() > 0)) {
      attribute.value = ToVector<int64_t>(proto.ints());
    } else if (is(Proto::FLOATS, proto.floats_size() > 0)) {
      attribute.value = ToVector<double>(proto.floats());
    } else if (is(Proto::STRINGS, proto.strings_size() > 0)) {
      attribute.value = ToVector<std::string>(proto.strings());
    } else if (is(Proto::TENSOR, proto.has_t())) {
      ABSL_ASSIGN_OR_RETURN(attribute.value, Convert(proto.t()));
    } else if (is(Proto::GRAPH, proto.has_g())) {
      ABSL_ASSIGN_OR_RETURN(GraphDef graph, Convert(proto.g()));
      attribute.value = std::make_shared<GraphDef>(std::move(graph));
    } else if (proto.has_sparse_tensor()) {
      unsupported_.insert("sparse tensors");
    }
    return attribute;
  }

  int opset_;
  ModelFiles& files_;
  std::set<std::string>& unsupported_;
};

absl::Status ConvertSignature(const onnx::GraphProto& graph, Converter& converter,
                              ModelDef& model) {
  const absl::flat_hash_set<std::string_view> inputs(model.graph.inputs.begin(),
                                                     model.graph.inputs.end());
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (!inputs.contains(input.name())) continue;
    ABSL_ASSIGN_OR_RETURN(model.signature.inputs.emplace_back(), converter.Convert(input, "input"));
    std::vector<std::string>& names = model.dim_names.emplace_back();
    for (const auto& dim : input.type().tensor_type().shape().dim())
      names.push_back(dim.dim_param());
  }
  for (const onnx::ValueInfoProto& output : graph.output()) {
    ABSL_ASSIGN_OR_RETURN(model.signature.outputs.emplace_back(),
                          converter.Convert(output, "output"));
  }
  return absl::OkStatus();
}

// With the kinds of attribute that decide what a standard function's body is.
onnx::NodeProto ToProto(const NodeDef& node) {
  onnx::NodeProto proto;
  proto.set_op_type(node.op);
  proto.mutable_input()->Add(node.inputs.begin(), node.inputs.end());
  proto.mutable_output()->Add(node.outputs.begin(), node.outputs.end());
  for (const Attribute& attribute : node.attributes) {
    onnx::AttributeProto& out = *proto.add_attribute();
    out.set_name(attribute.name);
    if (const auto* value = std::get_if<int64_t>(&attribute.value)) {
      out.set_type(onnx::AttributeProto::INT);
      out.set_i(*value);
    } else if (const auto* real = std::get_if<double>(&attribute.value)) {
      out.set_type(onnx::AttributeProto::FLOAT);
      out.set_f(static_cast<float>(*real));
    } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
      out.set_type(onnx::AttributeProto::STRING);
      out.set_s(*text);
    } else if (const auto* values = std::get_if<std::vector<int64_t>>(&attribute.value)) {
      out.set_type(onnx::AttributeProto::INTS);
      out.mutable_ints()->Add(values->begin(), values->end());
    }
  }
  return proto;
}

}  // namespace

absl::StatusOr<ModelDef> ParseModel(ModelFiles& files) {
  ABSL_ASSIGN_OR_RETURN(const std::string skeleton, Skeleton(files.model()->bytes()));
  onnx::ModelProto proto;
  if (!proto.ParseFromString(skeleton)) {
    return absl::InvalidArgumentError("the file is damaged, or not an ONNX model");
  }
  if (!proto.has_graph() || proto.opset_import_size() == 0) {
    return absl::InvalidArgumentError(absl::StrCat("the file has no ",
                                                   proto.has_graph() ? "opset" : "graph",
                                                   ": it is truncated, or not an ONNX model"));
  }
  if (proto.graph().output_size() == 0)
    return absl::InvalidArgumentError("the graph has no outputs");

  ModelDef model;
  const int64_t opset = DefaultOpset(proto, kLatestOpset);
  Converter converter(opset, files, model.unsupported);
  ABSL_ASSIGN_OR_RETURN(model.graph, converter.Convert(proto.graph()));
  ABSL_RETURN_IF_ERROR(ConvertSignature(proto.graph(), converter, model));
  for (const onnx::FunctionProto& function : proto.functions()) {
    Converter own(DefaultOpset(function, opset), files, model.unsupported);
    ABSL_ASSIGN_OR_RETURN(
        model.functions[OperatorName(function.domain(), function.name(), function.overload())],
        own.Convert(function));
  }
  return model;
}

absl::StatusOr<Tensor> ParseTensor(std::string_view bytes) {
  onnx::TensorProto proto;
  if (!proto.ParseFromString(bytes)) return absl::InvalidArgumentError("not an ONNX tensor");
  ModelFiles no_files("");
  ABSL_ASSIGN_OR_RETURN(TensorDef def, ReadTensor(proto, no_files));
  if (def.nibbles) return FromOnnxType(kOnnxInt4).status();
  return def.tensor;
}

absl::StatusOr<FunctionDef> StandardFunction(const NodeDef& node,
                                             std::span<const std::optional<DType>> input_types) {
  const onnx::NodeProto proto = ToProto(node);
  std::vector<onnx::TypeProto> types(input_types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (input_types[i]) types[i].mutable_tensor_type()->set_elem_type(ToOnnxType(*input_types[i]));
  }
  onnx::FunctionProto function;
  try {  // libonnx reports by exception.
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, node.opset);
    if (schema == nullptr) {
      return absl::InvalidArgumentError(absl::StrCat("is not part of opset ", node.opset));
    }
    schema->Verify(proto);
    if (!schema->BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(proto, types),
                                               function, node.opset)) {
      return absl::InvalidArgumentError("is not defined for these types and attributes");
    }
    for (const auto& [name, attribute] : schema->attributes()) {
      if (attribute.default_value.has_type())
        *function.add_attribute_proto() = attribute.default_value;
    }
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(Escape(error.what()));
  }
  ModelFiles no_files("");
  std::set<std::string> unsupported;
  return Converter(DefaultOpset(function, node.opset), no_files, unsupported).Convert(function);
}

}  // namespace inferd::importer
