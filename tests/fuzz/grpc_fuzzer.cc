// The bytes of a ModelInferRequest, from decoding to the encoded reply.

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>
#include <tuple>

#include "absl/log/absl_check.h"
#include "server/grpc/field_count.h"
#include "server/grpc/infer_messages.h"
#include "tests/fuzz/mutator.h"
#include "tests/fuzz/service.h"

namespace inferd::server {

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  inference::ModelInferRequest message;
  return MutateMessage(message, Format::kBinary, {data, room}, size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static FuzzedService service;
  inference::ModelInferRequest message;
  google::protobuf::io::ArrayInputStream stream(data, static_cast<int>(size), /*block_size=*/61);
  const auto request = std::make_shared<InferRequest>();
  if (!CheckFieldCount(stream, *message.GetDescriptor()).ok() ||
      !message.ParseFromString(AsText(data, size)) || !DecodeRequest(message, *request).ok()) {
    return 0;
  }
  request->spare_thread = std::this_thread::get_id();
  int replies = 0;
  service.core().Infer(request, [&](const absl::StatusOr<InferResponse>& response) {
    ++replies;
    ABSL_CHECK(!absl::IsInternal(response.status())) << response.status();
    inference::ModelInferResponse reply;
    if (response.ok()) std::ignore = EncodeResponse(*response, reply);
  });
  service.core().AwaitAnswers(kNever);
  ABSL_CHECK_EQ(replies, 1);
  return 0;
}

}  // namespace inferd::server
