#include "server/models/config.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>

#include "proto/model_config.pb.h"
#include "server/core/control.h"
#include "tests/server/served_fixture.h"

namespace inferd::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kPad[] =
    R"(parameters { key: "inferd.pad_to_longest" value { string_value: "true" } })";

class ConfigTest : public ServedFixture {
 protected:
  absl::Status Serve(const std::string& config, const std::string& kind = "independent") {
    AddModel("m", kind + " 2 0", config + " ");
    return Start();
  }

  template <typename Request>
  auto Call() {
    Request request;
    request.set_name("m");
    return control::Call(*core_, request).value();
  }

  std::string Batching() {
    return Call<inference::ModelMetadataRequest>().properties().at("batching");
  }

  absl::StatusOr<Result> Classify() {
    auto request = Request("m", {1, 3}, {1, 3, 2});
    ABSL_RETURN_IF_ERROR(
        request->outputs.emplace_back("y").parameters.Add("classification", int64_t{9}));
    return Send(request).get();
  }
};

TEST_F(ConfigTest, IsCompletedFromTheGraph) {
  ASSERT_OK(Serve(R"(parameters { key: "metadata" value { string_value: "names" } }
                     optimization { graph { level: 1 } })"));
  const inference::ModelConfig config = Call<inference::ModelConfigRequest>().config();
  EXPECT_EQ(config.name(), "m");
  EXPECT_EQ(config.max_batch_size(), 128);
  EXPECT_TRUE(config.has_dynamic_batching());
  EXPECT_EQ(config.input(0).data_type(), inference::TYPE_FP32);
  EXPECT_THAT(config.output(1).dims(), ElementsAre(1));
  EXPECT_EQ(config.parameters().at("metadata").string_value(), "names");
  EXPECT_EQ(config.optimization().graph().level(), 1);
  EXPECT_OK(Send(Request("m", {200, 1}, std::vector<float>(200))).get());
}

TEST_F(ConfigTest, LimitsBatchingOrTurnsItOff) {
  ASSERT_OK(Serve("max_batch_size: 2"));
  EXPECT_ERROR(Send(Request("m", {3, 1}, {1, 2, 3})).get(), kInvalidArgument,
               "batch-size must be <= 2");
  ASSERT_OK(Serve("max_batch_size: 0"));
  EXPECT_EQ(Batching(), "off: max_batch_size is 0");
  ASSERT_OK(Serve(R"(input { name: "x" dims: [-1, 4] })"));
  EXPECT_EQ(Batching(), "off: max_batch_size is 0");
}

TEST_F(ConfigTest, CannotMergeWhatMixesRows) {
  const std::string asks = "max_batch_size: 8 dynamic_batching {}";
  ASSERT_OK(Serve(asks, "mixes"));
  EXPECT_EQ(Batching(), "off: node 'count' mixes rows");
  ASSERT_OK(Serve(asks, "secretly_mixes"));
  EXPECT_THAT(Batching(), HasSubstr("off: in a trial of merged rows, output 'y' changes"));
  ASSERT_OK(Serve(asks, "unproven"));
  EXPECT_THAT(Batching(), HasSubstr("up to 8, by trial"));
  ASSERT_OK(Serve("max_batch_size: 8", "unproven"));
  EXPECT_EQ(Batching(), "off: the proof lost track");
}

TEST_F(ConfigTest, PaddingIsPutToTheTest) {
  ASSERT_OK(Serve(kPad));
  EXPECT_THAT(Batching(), HasSubstr("padded"));
  EXPECT_ERROR(Serve(kPad, "uses_length"), kInvalidArgument, "output 'y' changes");
  EXPECT_ERROR(Serve(kPad, "mixes"), kInvalidArgument, "batching is off");
}

TEST_F(ConfigTest, Reshapes) {
  ASSERT_OK(Serve(R"(max_batch_size: 4
                     input { name: "x" dims: [2, 3] reshape { shape: [6] } }
                     output { name: "y" dims: [3, 2] reshape { shape: [6] } })"));
  ASSERT_OK_AND_ASSIGN(const Result result,
                       Send(Request("m", {1, 2, 3}, {1, 2, 3, 4, 5, 6})).get());
  EXPECT_THAT(result.shapes, ElementsAre(Dims{1, 3, 2}, Dims{1, 1}));
  EXPECT_EQ(host_->runs().back(), (Dims{1, 6}));
}

TEST_F(ConfigTest, SaysWhereItIsWrong) {
  for (const auto& [config, complaint] : std::vector<std::pair<std::string, std::string>>{
           {"\nmax_batch: 4", "config.pbtxt:2:"},
           {R"(name: "other")", "name is 'other', but the folder is 'm'"},
           {R"(input { name: "z" })", "no input 'z'; it has 'x'"},
           {R"(input { name: "x" } input { name: "x" })", "listed twice"},
           {R"(input { name: "x" data_type: TYPE_INT8 })",
            "TYPE_INT8, but the model's is TYPE_FP32"},
           {R"(max_batch_size: 4 output { name: "total" dims: [2] })",
            "[-1,2] with the batch axis, but the model's is [-1,1]"},
           {R"(max_batch_size: 4 input { name: "x" dims: [4] reshape { shape: [5] } })",
            "cannot be reshaped"},
           {"max_batch_size: 4 dynamic_batching { preferred_batch_size: 8 }",
            "preferred_batch_size 8"},
           {"version_policy { specific { versions: 7 } }", "selects none"},
           {R"(default_model_filename: "../1/model.onnx")", "plain file name"},
           {R"(parameters { key: "inferd.pad" value {} })", "'inferd.pad' is not one of"},
           {R"(backend: "python" sequence_batching {})", "backend 'python', sequence_batching"},
           {R"(model_warmup { name: "w" })", "input 'x' is missing"},
           {R"(model_warmup { inputs { key: "x" value { dims: 4000000000000 } } })",
            "past 1.0 GiB"},
       }) {
    EXPECT_ERROR(Serve(config), kInvalidArgument, complaint) << config;
  }
}

TEST_F(ConfigTest, ServesSeveralVersions) {
  for (const int version : {2, 3})
    AddModel("m", absl::StrCat("independent ", 10 * version, " 0"), "", version);
  ASSERT_OK(Serve("version_policy { latest { num_versions: 2 } }"));
  EXPECT_THAT(cache_->Versions("m"), ElementsAre(2, 3));
  ASSERT_OK(Serve("version_policy { all {} }"));
  EXPECT_EQ(Ask("m", "2").value(), 20);
  EXPECT_EQ(Ask("m").value(), 30);
}

TEST_F(ConfigTest, WarmsAsAsked) {
  ASSERT_OK(Serve(R"(max_batch_size: 8 model_warmup {
      batch_size: 5 count: 2 inputs { key: "x" value { dims: 7 random_data: true } } })"));
  EXPECT_THAT(host_->runs(), ElementsAre(Dims{1, 4}, Dims{5, 7}, Dims{5, 7}));
}

TEST_F(ConfigTest, TakesTensorRtsPrecision) {
  ASSERT_OK(Serve(R"(optimization { execution_accelerators { gpu_execution_accelerator {
      name: "tensorrt" parameters { key: "precision_mode" value: "FP16" } } } })"));
  EXPECT_EQ(host_->last_precision, Precision::kFp16);
}

TEST_F(ConfigTest, ALoadRequestCanReplaceIt) {
  AddModel("m", "independent 2 0", "max_batch_size: 4");
  ASSERT_OK(Start(ControlMode::kExplicit));
  ASSERT_OK(Load("m", R"({"max_batch_size": 16})"));
  EXPECT_EQ(Batching(), "up to 16");
  EXPECT_ERROR(Load("m", "{"), kInvalidArgument, "config");
  EXPECT_EQ(Batching(), "up to 16");
}

TEST_F(ConfigTest, ReadsFilesSavedOnWindows) {
  folder_.Write("m/labels.txt",
                "\xEF\xBB\xBF"
                "cat\r\ndog \r\n\r\n");
  ASSERT_OK(
      Serve("\xEF\xBB\xBF# Saved by Notepad\r\noutput {\r\nname: \"y\" label_filename: "
            "\"labels.txt\" }\r\n"));
  EXPECT_THAT(Classify().value().classes,
              ElementsAre("6.000000:1:dog", "4.000000:2", "2.000000:0:cat"));
}

TEST_F(ConfigTest, LabelsStayInTheModelsFolder) {
  const auto with_labels = [](const std::string& file) {
    return R"(output { name: "y" label_filename: ")" + file + "\" }";
  };
  folder_.Write(".secret", "secret");
  folder_.Write("m/..data/labels", "cat");
  std::filesystem::create_symlink("../.secret", folder_.path() / "m/out");
  std::filesystem::create_symlink("..data/labels", folder_.path() / "m/in");
  for (const std::string& file :
       {std::string("../.secret"), std::string("out"), (folder_.path() / ".secret").string()}) {
    EXPECT_ERROR(Serve(with_labels(file)), kInvalidArgument, "outside the model's folder");
  }
  ASSERT_OK(Serve(with_labels("in")));
  EXPECT_EQ(Classify().value().classes[2], "2.000000:0:cat");
}

}  // namespace
}  // namespace inferd::server
