#include <fcntl.h>
#include <gmock/gmock.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cmath>
#include <limits>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "server/base/text.h"
#include "server/core/metrics.h"
#include "server/core/unsent_replies.h"
#include "server/grpc/field_count.h"
#include "server/grpc/infer_messages.h"
#include "server/http/compression.h"
#include "server/http/infer_json.h"
#include "tests/server/served_fixture.h"

namespace inferd::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class RequestTest : public ServedFixture {
 protected:
  void SetUp() override {
    core_options_.allow_shared_memory = true;
    core_options_.max_queued_bytes = 1000;
    AddModel("m", "independent 2 0");
    ASSERT_OK(Start());
  }

  absl::StatusOr<Result> SendJson(std::string body) {
    const HttpRequest http{.body = std::move(body)};
    auto request = std::make_shared<InferRequest>();
    request->model = "m";
    std::string id;
    ABSL_RETURN_IF_ERROR(DecodeInferBody(http, *request, id));
    return Send(request).get();
  }

  absl::StatusOr<Result> SendInput(const std::string& members) {
    return SendJson(R"({"inputs":[{)" + members + "}]}");
  }
};

TEST_F(RequestTest, ReadsJsonInAnyOrderAndNesting) {
  EXPECT_THAT(
      SendInput(R"("name":"x","shape":[2,2],"datatype":"FP32","data":[[1, 2.5],[ -3,4e1 ]])")
          .value()
          .values,
      ElementsAre(2, 5, -6, 80));
  EXPECT_THAT(
      SendInput(R"("data":[1,2],"shape":[1.0,2],"datatype":"FP32","name":"x")").value().values,
      ElementsAre(2, 4));
  const std::vector<float> odd =
      SendInput(R"("name":"x","shape":[1,3],"datatype":"FP32","data":[NaN, -Infinity ,1])")
          .value()
          .values;
  EXPECT_TRUE(std::isnan(odd[0]));
  EXPECT_EQ(odd[1], -std::numeric_limits<float>::infinity());
}

TEST_F(RequestTest, AMistakeNamesItself) {
  for (const auto& [members, complaint] : std::vector<std::pair<std::string, std::string>>{
           {R"("name":"z","shape":[1,1],"datatype":"FP32","data":[1])",
            "input 'z': the model has 'x'"},
           {R"("name":"x","shape":[1,1],"datatype":"INT32","data":[1])",
            "expected FP32, got 'INT32'"},
           {R"("name":"x","shape":[1],"datatype":"FP32","data":[1])", "expected [-1,-1], got [1]"},
           {R"("name":"x","shape":[-1,-1],"datatype":"FP32","data":[1])", "got [-1,-1]"},
           {R"("name":"x","shape":[4294967296,4294967296],"datatype":"FP32","data":[])",
            "elements"},
           {R"("name":"x","shape":[4294967296,0],"datatype":"FP32","data":[])", "elements"},
           {R"("name":"x","shape":[1,2],"datatype":"FP32","data":[1])", "expected 8 bytes"},
           {R"("name":"x","shape":[1,1],"datatype":"FP32","data":["a"])",
            "not a value of type FP32"},
           {R"("name":"x","shape":[1,1],"datatype":"FP32","data":[1e39])",
            "not a value of type FP32"},
           {R"("name":"x","shape":[1,1],"datatype":"INT8","data":[128])",
            "not a value of type INT8"},
           {R"("name":"x","shape":[1,1],"datatype":"INT8","data":[1.5])",
            "not a value of type INT8"},
           {R"("name":"x","shape":[1,1],"datatype":"FP16","data":[1])", "only as binary"},
           {R"("name":"x","datatype":"FP32","data":[1])", "'shape' is missing"},
           {R"("name":"x","shape":[1,1],"datatype":"FP32","parameters":{"binary_data_size":4})",
            "only 0 bytes"},
           {R"("name":"x","shape":[1,1],"datatype":"FP32","data":)" + std::string(100000, '[') +
                std::string(100000, ']'),
            "nested"},
       }) {
    EXPECT_ERROR(SendInput(members), kInvalidArgument, complaint);
  }
  EXPECT_ERROR(SendJson("{}"), kInvalidArgument, "input 'x' is missing");
  EXPECT_ERROR(SendJson(R"({"parameters":{"priority":-1}})"), kInvalidArgument, "'priority'");
  for (const char* text : {"", "[]", "{", "{} {}", R"({"inputs":7})"})
    EXPECT_ERROR(SendJson(text), kInvalidArgument, "");
}

TEST_F(RequestTest, DamagedJsonIsAnsweredOrRefused) {
  const std::string whole =
      R"({"id":"a","parameters":{"priority":1,"k":"v"},"outputs":[{"name":"y"}],)"
      R"("inputs":[{"data":[[1,2]],"name":"x","shape":[1,2],"datatype":"FP32","parameters":{}}]})";
  ASSERT_OK(SendJson(whole));
  std::mt19937 random(1);
  for (int i = 0; i < 20000; ++i) {
    std::string text = whole;
    for (int edit = 0; edit <= i % 3; ++edit) {
      text.replace(random() % text.size(), random() % 4,
                   whole.substr(random() % whole.size(), random() % 4));
    }
    const absl::Status status = SendJson(text).status();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << text << status;
  }
}

TEST_F(RequestTest, QueuedBytesAreBounded) {
  host_->run_gate.Close();
  auto first = Send(Request("m", {1, 100}, std::vector<float>(100)));
  EXPECT_ERROR(Send(Request("m", {1, 100}, std::vector<float>(100))).get(), kUnavailable,
               "queue size");
  host_->run_gate.Open();
  EXPECT_OK(first.get());
}

TEST_F(RequestTest, NamesStayTextInMetrics) {
  AddModel("a\"b\\", "independent 1 0");
  ASSERT_OK(Start());
  ASSERT_OK(Ask("a\"b\\"));
  EXPECT_THAT(MetricsText(*core_),
              HasSubstr(R"(nv_inference_count{model="a\"b\\",version="1"} 1)"));
}

class SharedMemoryTest : public RequestTest {
 protected:
  SharedMemoryTest() {
    const std::array<float, 2> values = {3, 4};
    EXPECT_EQ(ftruncate(file_, 8192), 0);
    EXPECT_EQ(pwrite(file_, values.data(), sizeof values, 100), 8);
  }
  ~SharedMemoryTest() override {
    close(file_);
    shm_unlink(key_.c_str());
  }

  static void Place(Parameters& parameters, uint64_t offset, uint64_t size) {
    ASSERT_OK(parameters.Add("shared_memory_region", std::string("r")));
    ASSERT_OK(parameters.Add("shared_memory_offset", offset));
    ASSERT_OK(parameters.Add("shared_memory_byte_size", size));
  }

  static std::shared_ptr<InferRequest> FromRegion(uint64_t offset = 0) {
    auto request = Request("m", {1, 2});
    request->inputs[0].data.reset();
    Place(request->inputs[0].parameters, offset, 8);
    return request;
  }

  const std::string key_ = absl::StrCat("/inferd-test-", getpid());
  const int file_ = shm_open(key_.c_str(), O_RDWR | O_CREAT, 0600);
};

TEST_F(SharedMemoryTest, RangesAreCheckedWithoutOverflow) {
  SharedMemory& memory = core_->shared_memory();
  EXPECT_ERROR(memory.Register({"r", key_, UINT64_MAX, 2}), kInvalidArgument, "no range within");
  EXPECT_ERROR(memory.Register({"r", key_, 1, 8192}), kInvalidArgument, "no range within");
  ASSERT_OK(memory.Register({"r", key_, 100, 64}));
  EXPECT_ERROR(memory.Register({"r", key_, 0, 1}), kAlreadyExists, "");
  EXPECT_ERROR(Send(FromRegion(UINT64_MAX - 3)).get(), kInvalidArgument, "outside");
  EXPECT_ERROR(Send(FromRegion(60)).get(), kInvalidArgument, "outside");
  auto request = FromRegion();
  Place(request->outputs.emplace_back("y").parameters, 8, 7);
  EXPECT_ERROR(Send(request).get(), kInvalidArgument, "needs 8 bytes");
  EXPECT_ERROR(SharedMemory(false).Register({"r", key_, 0, 1}), kUnimplemented,
               "--allow-client-shm");
}

TEST_F(SharedMemoryTest, ARegionOutlivesItsUnregistering) {
  ASSERT_OK(core_->shared_memory().Register({"r", key_, 100, 64}));
  auto request = FromRegion();
  Place(request->outputs.emplace_back("y").parameters, 8, 8);
  host_->run_gate.Close();
  auto answer = Send(request);
  ASSERT_OK(core_->shared_memory().Unregister(""));
  host_->run_gate.Open();
  ASSERT_OK(answer.get());
  std::array<float, 2> written = {};
  ASSERT_EQ(pread(file_, written.data(), sizeof written, 108), 8);
  EXPECT_THAT(written, ElementsAre(6, 8));
}

TEST_F(SharedMemoryTest, TruncationFailsOnlyThatRequest) {
  ASSERT_OK(core_->shared_memory().Register({"r", key_, 100, 64}));
  ASSERT_EQ(ftruncate(file_, 0), 0);
  for (int i = 0; i < 8; ++i) {  // More often than there are threads, so that one survives two.
    EXPECT_ERROR(Send(FromRegion()).get(), kInvalidArgument, "truncated");
  }
  auto request = Request("m");
  Place(request->outputs.emplace_back("y").parameters, 0, 8);
  EXPECT_ERROR(Send(request).get(), kInvalidArgument, "truncated");
  EXPECT_OK(Ask("m"));
}

TEST(GrpcMessageTest, TypedContentsMustSuitTheirType) {
  inference::ModelInferRequest message;
  auto& input = *message.add_inputs();
  input.set_datatype("INT8");
  input.mutable_contents()->add_int_contents(-128);
  InferRequest request;
  ASSERT_OK(DecodeRequest(message, request));
  EXPECT_THAT(*request.inputs[0].data, ElementsAre(std::byte{0x80}));
  const auto decode = [&] {
    InferRequest fresh;
    return DecodeRequest(message, fresh);
  };
  input.mutable_contents()->add_int_contents(128);
  EXPECT_ERROR(decode(), kInvalidArgument, "128, which is out of range");
  input.set_datatype("FP32");
  EXPECT_ERROR(decode(), kInvalidArgument, "belong in fp32_contents");
  message.add_raw_input_contents("abcd");
  EXPECT_ERROR(decode(), kInvalidArgument, "cannot be mixed");
  input.clear_contents();
  message.add_raw_input_contents("abcd");
  EXPECT_ERROR(decode(), kInvalidArgument, "2 entries for 1 inputs");
}

absl::Status CheckFields(const google::protobuf::Message& message) {
  const std::string bytes = message.SerializeAsString();
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  return CheckFieldCount(stream, *message.GetDescriptor());
}

TEST(GrpcMessageTest, ManyPartsAreRefusedBeforeParsing) {
  constexpr int kMany = 70000;
  inference::ModelInferRequest values;
  inference::InferTensorContents& contents = *values.add_inputs()->mutable_contents();
  for (int i = 0; i < kMany; ++i) contents.add_fp32_contents(1);
  EXPECT_OK(CheckFields(values));
  for (int i = 0; i < kMany; ++i) contents.add_bytes_contents();
  EXPECT_ERROR(CheckFields(values), kInvalidArgument, "fields");

  inference::ModelInferRequest sizes;
  auto& input = *sizes.add_inputs();
  for (int i = 0; i < kMany; ++i) input.add_shape(1);
  EXPECT_ERROR(CheckFields(sizes), kInvalidArgument, "fields");

  inference::ModelInferRequest nested;
  inference::InferParameter& parameter = (*nested.mutable_parameters())["p"];
  for (int i = 0; i < kMany; ++i) parameter.mutable_unknown_fields()->AddVarint(15, 0);
  EXPECT_ERROR(CheckFields(nested), kInvalidArgument, "fields");
}

TEST(UnsentRepliesTest, RefusesWhileFull) {
  UnsentReplies unsent(100, std::chrono::hours(1));
  const auto add = [&](size_t bytes) { return unsent.Add(bytes, [] { ADD_FAILURE(); }); };
  ASSERT_OK_AND_ASSIGN(auto large, add(1000));
  EXPECT_ERROR(add(1), kUnavailable, "unread");
  large.reset();
  EXPECT_OK(add(1));
}

TEST(UnsentRepliesTest, DropsTheOldestOnceOutOfPatience) {
  UnsentReplies unsent(100, /*patience=*/{});
  std::vector<int> dropped;
  std::vector<std::unique_ptr<UnsentReplies::Receipt>> receipts;
  for (int i = 0; i < 4; ++i) {
    ASSERT_OK_AND_ASSIGN(receipts.emplace_back(), unsent.Add(60, [&, i] { dropped.push_back(i); }));
  }
  EXPECT_THAT(dropped, ElementsAre(0, 1));
}

TEST(CompressionTest, StopsAtTheLimit) {
  const std::string text(100000, 'a');
  for (const char* encoding : {"gzip", "deflate"}) {
    ASSERT_OK_AND_ASSIGN(const std::string packed, Compress(encoding, text));
    EXPECT_EQ(Decompress(encoding, packed, text.size()).value(), text);
    EXPECT_ERROR(Decompress(encoding, packed, text.size() - 1), kInvalidArgument, "expands past");
    EXPECT_ERROR(Decompress(encoding, packed.substr(0, 20), text.size()), kInvalidArgument,
                 "whole");
  }
  EXPECT_ERROR(Decompress("br", "", 1), kUnimplemented, "'br'");
  EXPECT_EQ(ChooseEncoding("br, gzip;q=0, deflate; q=0.5"), "deflate");
}

TEST(TextTest, StrayBytesAreEscaped) {
  EXPECT_EQ(Printable("caf\xC3\xA9\n\x1B[2J\xFF\xC3"), "caf\xC3\xA9\\x0a\\x1b[2J\\xff\\xc3");
  EXPECT_EQ(JsonString("\"\n\xFF"), "\"\\\"\\n\xEF\xBF\xBD\"");
}

}  // namespace
}  // namespace inferd::server
