#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/messages.h"
#include "client/tensor.h"
#include "client/wire/channel.h"
#include "client/wire/codec.h"
#include "proto/grpc_service.pb.h"

namespace inferd::client {
namespace {

template <typename Message>
void PointAt(const SharedRange& range, Message& tensor) {
  auto& parameters = *tensor.mutable_parameters();
  parameters["shared_memory_region"].set_string_param(range.region);
  parameters["shared_memory_offset"].set_int64_param(static_cast<int64_t>(range.offset));
  parameters["shared_memory_byte_size"].set_int64_param(static_cast<int64_t>(range.bytes));
}

// Servers other than inferd and Triton may answer with typed values.
bool AppendContents(const inference::InferTensorContents& contents, Tensor& tensor) {
  if (tensor.type == DataType::kBytes) {
    for (const std::string& value : contents.bytes_contents()) tensor.AppendString(value);
    return true;
  }
  const auto append = [&](const auto& values) {
    for (const auto value : values) {
      if (!tensor.Append(value)) return false;
    }
    return true;
  };
  return append(contents.bool_contents()) && append(contents.int_contents()) &&
         append(contents.int64_contents()) && append(contents.uint_contents()) &&
         append(contents.uint64_contents()) && append(contents.fp32_contents()) &&
         append(contents.fp64_contents());
}

}  // namespace

std::string GrpcPath(std::string_view rpc) {
  return absl::StrCat("/inference.GRPCInferenceService/", rpc);
}

Request EncodeGrpcInfer(const InferRequest& request) {
  inference::ModelInferRequest message;
  message.set_model_name(request.model.name);
  message.set_model_version(request.model.version);
  for (const Tensor& input : request.inputs) {
    auto& tensor = *message.add_inputs();
    tensor.set_name(input.name);
    tensor.set_datatype(TypeName(input.type));
    tensor.mutable_shape()->Assign(input.shape.begin(), input.shape.end());
    if (const auto shared = request.shared_inputs.find(input.name);
        shared != request.shared_inputs.end()) {
      PointAt(shared->second, tensor);
    } else {
      message.add_raw_input_contents(input.data);
    }
  }
  for (const RequestedOutput& output : request.outputs) {
    auto& tensor = *message.add_outputs();
    tensor.set_name(output.name);
    if (output.top_k > 0) {
      (*tensor.mutable_parameters())["classification"].set_int64_param(output.top_k);
    }
    if (output.shared) PointAt(*output.shared, tensor);
  }
  return {.path = GrpcPath("ModelInfer"), .body = message.SerializeAsString()};
}

absl::StatusOr<InferResponse> DecodeGrpcInfer(const Reply& reply) {
  inference::ModelInferResponse message;
  if (!message.ParseFromString(reply.body)) {
    return absl::InternalError("it is not a ModelInfer response");
  }
  InferResponse response{{message.model_name(), message.model_version()}};
  for (int i = 0; i < message.outputs_size(); ++i) {
    const auto& output = message.outputs(i);
    ABSL_ASSIGN_OR_RETURN(const DataType type, ParseType(output.datatype()));
    Tensor tensor{output.name(), type, {output.shape().begin(), output.shape().end()}};
    if (i < message.raw_output_contents_size()) {
      tensor.data = std::move(*message.mutable_raw_output_contents(i));
    } else if (!AppendContents(output.contents(), tensor)) {
      return absl::InternalError(absl::StrCat("'", tensor.name, "' has a value outside its type"));
    }
    response.outputs.push_back(std::move(tensor));
  }
  return response;
}

std::string EncodeRequestId(const std::string& id) {
  inference::ModelInferRequest message;
  message.set_id(id);
  return message.SerializeAsString();
}

StreamReply DecodeStreamReply(std::string_view message) {
  inference::ModelStreamInferResponse parsed;
  if (!parsed.ParseFromString(message)) return {"", MalformedReply("it is not a stream response")};
  const std::string& error = parsed.error_message();
  return {parsed.infer_response().id(),
          error.empty() ? absl::OkStatus() : absl::UnknownError(error)};
}

}  // namespace inferd::client
