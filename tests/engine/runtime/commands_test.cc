#include "server/commands/commands.h"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "tests/engine/runtime/model_fixture.h"
#include "tests/support/status.h"
#include "tests/support/test_device.h"

namespace inferd {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CommandsTest : public testing::Test {
 protected:
  ModelFile Add(const std::string& name, std::string_view graph) {
    return {.name = name, .path = folder_.Write(name, ModelBytes(graph))};
  }

  ProfileOptions Profiling(std::string_view graph) {
    return {.model = Add("model", graph).path,
            .devices = {.backend = TestBackend()},
            .accelerator = {.unit = MatrixUnit::kFma},
            .runs = 2};
  }

  ScratchFolder folder_;
  std::stringstream out_;
};

constexpr std::string_view kSum = R"(
  sum (float[batch, n] a, float[batch, n] b) => (float[batch, n] y) { [adder] y = Add(a, b) })";

TEST_F(CommandsTest, CheckNamesTheNodeThatPreventsBatching) {
  const std::vector<ModelFile> models = {
      Add("dense", kDenseModel),
      Add("mixing", "m (float[n, 4] x) => (float[n, 4] y) { [rows] y = Softmax<axis = 0>(x) }")};
  ASSERT_OK(CheckCommand({models}, out_));
  EXPECT_THAT(out_.str(), AllOf(HasSubstr("dense: will run"), HasSubstr("batches  yes"),
                                HasSubstr("32.0 KiB of weights"),
                                testing::ContainsRegex("batches  no: .*rows")));
}

TEST_F(CommandsTest, CheckGivesEveryModelsVerdictAndKeepsNamesAsText) {
  std::vector<ModelFile> models = {
      Add("text", "t (string[n] x) => (string[n] y) { y = StringNormalizer(x) }"),
      Add("refused", kSum), Add("new\nline", kSum)};
  models[1].config = absl::UnimplementedError("sequence_batching");
  EXPECT_ERROR(CheckCommand({models}, out_), kFailedPrecondition, "2 of 3");
  EXPECT_THAT(out_.str(), AllOf(HasSubstr("StringNormalizer"), HasSubstr("sequence_batching"),
                                HasSubstr("new\\x0aline: will run")));
  std::stringstream json;
  EXPECT_FALSE(CheckCommand({models, /*json=*/true}, json).ok());
  const auto report = nlohmann::json::parse(json);
  EXPECT_EQ(report[0]["runs"], false);
  EXPECT_EQ(report[2]["batching"], "independent");
}

TEST_F(CommandsTest, WarmFillsTheCacheOrSaysWhyNot) {
  WarmOptions options{
      .models = {Add("sum", kSum)},
      .devices = {.backend = TestBackend()},
      .accelerator = {.cache_dir = folder_.path() / "cache", .unit = MatrixUnit::kFma}};
  ASSERT_OK(WarmCommand(options, out_));
  EXPECT_THAT(out_.str(), testing::Not(HasSubstr(" 0 kernels")));
  ASSERT_OK(WarmCommand(options, out_));
  EXPECT_THAT(out_.str(), HasSubstr("sum: 0 kernels compiled"));
  options.accelerator.cache_dir = options.models[0].path;
  EXPECT_ERROR(WarmCommand(options, out_), kUnavailable, "cannot write");
}

TEST_F(CommandsTest, ProfileRunsEachCaseAndSavesItsAnswers) {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  const std::filesystem::path input = folder_.path() / "input.bin";
  std::ofstream(input).write(reinterpret_cast<const char*>(values.data()), 24);
  ProfileOptions options = Profiling(kSum);
  options.shapes = {"a:2,3", "a:3,2"};
  options.inputs = {"a=" + input.string(), "b=" + input.string()};
  options.json = true;
  options.save_outputs = options.dump_kernels = folder_.path() / "out";
  options.trace = folder_.path() / "trace.json";
  ASSERT_OK(ProfileCommand(options, out_));

  for (const std::vector<int>& shape : {std::vector{2, 3}, {3, 2}}) {
    std::string line;
    std::getline(out_, line);
    const auto report = nlohmann::json::parse(line);
    EXPECT_GT(report["engine_ms"], 0);
    EXPECT_EQ(report["outputs"][0]["shape"], shape);
    ASSERT_EQ(report["kernel_count"], 1);
    EXPECT_THAT(report["kernels"][0]["origin"].get<std::string>(), HasSubstr("adder"));
    EXPECT_EQ(report["kernels"][0]["bytes"], 3 * 24);
    EXPECT_GT(report["kernels"][0]["roofline"], 0);
  }
  std::vector<float> sums(6);
  std::ifstream(options.save_outputs / "1/output_0.bin")
      .read(reinterpret_cast<char*>(sums.data()), 24);
  EXPECT_THAT(sums, ElementsAre(2, 4, 6, 8, 10, 12));
  EXPECT_THAT(FindFiles(folder_, ".txt"), testing::SizeIs(2));
  EXPECT_EQ(nlohmann::json::parse(std::ifstream(options.trace))["traceEvents"].size(), 4);
}

TEST_F(CommandsTest, ProfileNamesAWrongFlag) {
  const auto profile = [&](std::string shape, std::vector<std::string> inputs = {}) {
    ProfileOptions options = Profiling(kSum);
    options.shapes = {std::move(shape)};
    options.inputs = std::move(inputs);
    return ProfileCommand(options, out_);
  };
  EXPECT_ERROR(profile("c:2,3"), kInvalidArgument, "the inputs are a, b");
  EXPECT_ERROR(profile("a:2x3"), kInvalidArgument, "'2x3' is no size");
  EXPECT_ERROR(profile("a:2"), kInvalidArgument, "has the shape [-1,-1], not [2]");
  EXPECT_ERROR(profile("a:100000,100000"), kResourceExhausted, "elements");
  EXPECT_ERROR(profile("a:2,3", {"a=" + (folder_.path() / "model").string()}), kInvalidArgument,
               "as raw FP32[2,3] has 24");
}

}  // namespace
}  // namespace inferd
