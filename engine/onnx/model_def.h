// An ONNX file as plain structs, so that only the parser needs protobuf.

#ifndef INFERD_ENGINE_ONNX_MODEL_DEF_H_
#define INFERD_ENGINE_ONNX_MODEL_DEF_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/dtype.h"
#include "engine/graph/signature.h"
#include "engine/graph/tensor.h"

namespace inferd::importer {

inline constexpr int64_t kMaxModelElements = int64_t{1} << 40;  // Of any tensor that a model names.

inline constexpr int kLatestOpset = 27;

// Of subgraphs and calls to functions.
inline constexpr int kMaxNesting = 64;

struct TensorDef {
  Tensor tensor;

  // If set, the elements are 4-bit integers, and `tensor` is their bytes, low half first.
  struct Nibbles {
    bool is_signed = false;
    Dims dims;
  };
  std::optional<Nibbles> nibbles;
};

struct GraphDef;

struct Attribute {
  // In a function's body: whatever the caller gives for this attribute.
  struct Reference {
    std::string name;
  };

  std::string name;
  std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
               std::vector<double>, std::vector<std::string>, TensorDef, std::shared_ptr<GraphDef>,
               Reference>
      value;
};

struct NodeDef {
  std::string op;     // With its domain, unless that is the default: "com.microsoft.Attention".
  int opset = 0;      // Of the default domain.
  std::string label;  // For messages, and safe to print: `Conv "stem"`.
  std::vector<std::string> inputs;  // An empty name is an input or output left out.
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

struct GraphDef {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::pair<std::string, TensorDef>> initializers;
  std::vector<NodeDef> nodes;
};

struct FunctionDef {
  GraphDef body;
  std::vector<Attribute> defaults;
};

struct ModelDef {
  GraphDef graph;
  std::map<std::string, FunctionDef, std::less<>> functions;  // By NodeDef::op.
  Signature signature;
  std::vector<std::vector<std::string>>
      dim_names;  // For each input and axis. May be empty strings.

  // What the parser met and inferd lacks, other than operators.
  std::set<std::string> unsupported;
};

// The values of TensorProto.DataType that have no DType but that operators accept.
inline constexpr int kOnnxUint4 = 21;
inline constexpr int kOnnxInt4 = 22;

// From a TensorProto.DataType. Unimplemented, naming the type, if there is no such DType.
absl::StatusOr<DType> FromOnnxType(int64_t type);
int ToOnnxType(DType type);

// A model's text as it may stand in a message: escaped, and cut if long.
std::string Escape(std::string_view text);
std::string Quote(std::string_view text);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_MODEL_DEF_H_
