#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/endpoint.h"
#include "client/inferctl/levels.h"
#include "client/inferctl/npy.h"
#include "client/inferctl/report.h"
#include "client/tensor.h"

namespace inferd::client {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(Endpoint, FillsInWhatAUrlLeavesOut) {
  EXPECT_EQ(Endpoint::Parse("gpu")->Url(), "grpc://gpu:8001");
  EXPECT_EQ(Endpoint::Parse("HTTP://gpu/")->Url(), "http://gpu:8000");
  EXPECT_EQ(Endpoint::Parse("https://gpu/serving/")->Url(), "https://gpu:443/serving");
  EXPECT_EQ(Endpoint::Parse("grpcs://[::1]:9")->Url(), "grpcs://[::1]:9");
  EXPECT_EQ(Endpoint::Parse("[::1]")->host, "::1");
}

TEST(Endpoint, RefusesBadUrls) {
  for (const char* url : {"", ":1", "a:0", "a:65536", "a:b", "ftp://a", "a/b", "::1", "a\r\nb"}) {
    EXPECT_FALSE(Endpoint::Parse(url).ok()) << url;
  }
}

TEST(Tensor, HoldsWhatItsTypeCan) {
  Tensor half{.type = DataType::kFp16};
  EXPECT_TRUE(half.Append(65504));
  EXPECT_FALSE(half.Append(65520));
  EXPECT_TRUE(half.Append(-INFINITY));
  EXPECT_EQ(half.data, std::string("\xff\x7b\x00\xfc", 4));

  Tensor brain{.type = DataType::kBf16};
  EXPECT_TRUE(brain.Append(257) && brain.Append(259) && brain.Append(NAN));
  EXPECT_EQ(brain.At(0), 256);  // Ties go to even.
  EXPECT_EQ(brain.At(1), 260);
  EXPECT_TRUE(std::isnan(brain.At(2)));

  Tensor wide{.type = DataType::kUint64};
  EXPECT_TRUE(wide.Append(UINT64_MAX));
  EXPECT_EQ(wide.At(0), UINT64_MAX);
  EXPECT_FALSE(wide.Append(-1) || wide.Append(0.5) || wide.Append(NAN));
}

TEST(Tensor, ValidatesStrings) {
  Tensor text{.type = DataType::kBytes, .shape = {2}};
  text.AppendString("");
  EXPECT_FALSE(text.Validate().ok());
  text.AppendString("ab");
  EXPECT_TRUE(text.Validate().ok());
  EXPECT_THAT(text.Strings(), ElementsAre("", "ab"));
  text.data.pop_back();
  EXPECT_FALSE(text.Validate().ok());
}

TEST(Tensor, CountsElementsWithoutOverflow) {
  EXPECT_EQ(*ElementCount({INT64_MAX, INT64_MAX, 0}), 0);
  EXPECT_FALSE(ElementCount({int64_t{1} << 32, int64_t{1} << 32}).ok());
  EXPECT_FALSE(ElementCount({-1, -1}).ok());
}

TEST(Npy, RefusesEveryTruncation) {
  const std::vector<int16_t> values = {1, 2, 3, 4, 5, 6};
  const Tensor tensor = Tensor::Of<int16_t>("", DataType::kInt16, {2, 3}, values);
  const std::string file = EncodeNpy(tensor);
  EXPECT_EQ(DecodeNpy(file)->data, tensor.data);
  EXPECT_EQ(DecodeNpy(file)->shape, tensor.shape);
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_FALSE(DecodeNpy(file.substr(0, size)).ok()) << size;
  }
}

TEST(Levels, ParsesListsAndRanges) {
  EXPECT_THAT(*ParseLevels("3,1:12", true), ElementsAre(3, 1, 2, 4, 8, 12));
  EXPECT_THAT(*ParseLevels("0.5:1.5:0.5", false), ElementsAre(0.5, 1, 1.5));
  for (const char* text : {"", "0", "1.5", "nan", "4:1", "1:2:0", "1:2:3:4", "1:9999:1"}) {
    EXPECT_FALSE(ParseLevels(text, true).ok()) << text;
  }
}

std::vector<double> Visited(double start, bool whole, double limit, double capacity) {
  std::vector<double> visited;
  SearchLevels(start, whole, [&](double level) {
    visited.push_back(level);
    return std::optional(Trial{level <= limit, std::min(level, capacity)});
  });
  return visited;
}

TEST(Levels, SearchClosesInOnTheLimit) {
  EXPECT_THAT(Visited(1, true, 5, 1e9), ElementsAre(1, 2, 4, 8, 6, 5));
  EXPECT_THAT(Visited(400, false, 130, 1e9), ElementsAre(400, 200, 100, 150, 125, 137.5));
}

TEST(Levels, SearchEndsWithoutALimit) {
  EXPECT_THAT(Visited(1, true, 1e9, 4), ElementsAre(1, 2, 4, 8, 16, 32));
  EXPECT_THAT(Visited(1, true, 0, 1e9), ElementsAre(1));
  EXPECT_EQ(Visited(1, false, 0, 1e9).size(), 6);
}

TEST(Report, WarnsWhenTheClientIsTheBottleneck) {
  Report report;
  Measurement& level = report.levels.emplace_back().client;
  level = {.load = {.rate = 100}, .seconds = 10, .requests = 1000, .busiest_thread = 0.5};
  EXPECT_THAT(Warnings(report), IsEmpty());
  level.busiest_thread = 0.97;
  EXPECT_THAT(Warnings(report), ElementsAre(HasSubstr("a thread was 97% busy")));
  level.send_lag_ms = 30;
  EXPECT_THAT(Warnings(report), ElementsAre(HasSubstr("left 30.0 ms late")));
}

}  // namespace
}  // namespace inferd::client
