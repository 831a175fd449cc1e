#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/evaluator.h"
#include "engine/onnx/onnx_model.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

namespace fs = std::filesystem;

// What the server does with a model before it takes requests.
absl::Status Load(std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const auto model, OnnxModel::Parse(bytes));
  return model->LowerWithGuessedSizes().status();
}

absl::Status LoadText(std::string_view graph, int opset = 21) {
  return Load(ModelBytes(graph, opset));
}

// The element of a model's table of floats at `index`, through a new lowering.
absl::StatusOr<double> LookUp(const OnnxModel& model, int64_t index) {
  ABSL_ASSIGN_OR_RETURN(const Graph graph, model.LowerWithGuessedSizes());
  ABSL_ASSIGN_OR_RETURN(const auto outputs,
                        Evaluate(graph, {{Tensor::FromInts(DType::kI64, {}, {&index, 1})}}));
  return outputs[0].DoubleAt(0);
}

std::string TableModel(int size, std::string_view data) {
  return ModelBytes(absl::StrCat("g(int64 i) => (float y) <float[", size, "] w = ", data,
                                 "> { y = Gather(w, i) }"));
}

std::string InlineTable(int size, int value) {
  return TableModel(size,
                    absl::StrCat("{", absl::StrJoin(std::vector<int>(size, value), ","), "}"));
}

std::string ExternalTable(std::string_view location, int size = 2) {
  return TableModel(size, absl::StrCat(R"(["location": ")", location, R"(", "offset": "4"])"));
}

std::string Floats(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

TEST(Load, SaysWhatAFileIsIfNotAModel) {
  EXPECT_ERROR(Load(""), kInvalidArgument, "empty");
  EXPECT_ERROR(Load("version https://git-lfs.example/spec/v1\noid sha256:00\n"), kInvalidArgument,
               "Git LFS");
  EXPECT_ERROR(Load("PK\3\4archive"), kInvalidArgument, "zip");
  EXPECT_ERROR(Load("<!DOCTYPE html>"), kInvalidArgument, "HTML");
  EXPECT_ERROR(Load("some notes about a model"), kInvalidArgument, "not an ONNX model");
}

TEST(Load, RefusesAModelCutAnywhere) {
  const std::string bytes = InlineTable(300, 1);
  ASSERT_OK(Load(bytes));
  // The last field is the default domain's opset, and a model of other operators may lack that.
  for (size_t size = 1; size + 6 < bytes.size(); ++size) {
    EXPECT_ERROR(Load(bytes.substr(0, size)), kInvalidArgument, "truncated") << size;
  }
}

TEST(Load, RefusesWhatIsNotARegularFile) {
  const ScratchFolder folder;
  EXPECT_ERROR(OnnxModel::Load(folder.path() / "absent.onnx"), kNotFound, "absent.onnx");
  EXPECT_ERROR(OnnxModel::Load(folder.path()), kInvalidArgument, "not a regular file");
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(OnnxModel::Load(folder.path() / "pipe"), kInvalidArgument, "not a regular file");
  fs::resize_file(folder.Write("sparse.onnx", ""), int64_t{3} << 30);
  EXPECT_ERROR(OnnxModel::Load(folder.path() / "sparse.onnx"), kInvalidArgument, "too large");
}

TEST(Load, ListsAllThatIsUnsupportedAtOnce) {
  EXPECT_ERROR(LoadText(R"(g(float x, bool c, string s) => (float y) {
      a = Frobnicate(x)
      b = local.Wrap(a)
      y = If(c) <then_branch = t() => (float p) { p = acme.Deep(b) },
                 else_branch = e() => (float q) { q = Frobnicate(b) }>
    }
    <domain: "local", opset_import: ["": 21]> Wrap(p) => (q) { q = Hidden(p) })"),
               kUnimplemented,
               R"(operators Frobnicate, Hidden, acme.Deep; input "s" of element type string)");
  EXPECT_ERROR(LoadText("g(float x) => (float y) { y = Neg(x) }", 99), kUnimplemented, "opset 99");
}

TEST(Load, OrdersNodesButRefusesCycles) {
  EXPECT_OK(LoadText("g(float x) => (float y) { y = Neg(a) a = Abs(x) }"));
  EXPECT_ERROR(LoadText("g(float x) => (float y) { y = Add(a, x) a = Abs(y) }"), kInvalidArgument,
               "cycle");
  EXPECT_ERROR(LoadText(R"(g(float x) => (float y) { y = local.F(x) }
      <domain: "local", opset_import: ["": 21]> F(p) => (q) { q = local.F(p) })"),
               kInvalidArgument, "cycle of calls");
  EXPECT_ERROR(LoadText("g(float x) => (float y) { y = Neg(z) }"), kInvalidArgument,
               "never defined");
  EXPECT_ERROR(LoadText("g(float x) => (float y) { y = Neg(x) y = Abs(x) }"), kInvalidArgument,
               "twice");
}

TEST(Load, RefusesInconsistentTypesAndShapes) {
  EXPECT_ERROR(LoadText("g(float[n] x, int64[n] i) => (float[n] y) { y = Add(x, i) }"),
               kInvalidArgument, R"(Add "y")");
  EXPECT_ERROR(LoadText("g(float[n,4] a, float[5,3] b) => (float[n,3] y) { y = MatMul(a, b) }"),
               kInvalidArgument, "cannot multiply FP32[2, 4] by FP32[5, 3]");
  EXPECT_ERROR(LoadText("g(float x) => (int32 y) { y = Neg(x) }"), kInvalidArgument,
               "declared as INT32");
  EXPECT_ERROR(Load(TableModel(3, "{1, 2}")), kInvalidArgument, "has 8 bytes");
  EXPECT_ERROR(LoadText("g(float[1,1,4] x) => (float[1,1,4] y) { y = Conv<strides=[0]>(x, x) }"),
               kInvalidArgument, "strides");
}

TEST(Load, RefusesAbsurdSizesQuickly) {
  EXPECT_ERROR(LoadText("g() => (float y) <float[4000000000,4000000000] y = {1}> {}"),
               kInvalidArgument, "absurd");
  EXPECT_ERROR(
      LoadText(
          "g(float x) => (float[?,?] y) <int64[2] s = {4000000, 4000000}> { y = Expand(x, s) }"),
      kInvalidArgument, "Expand");
  std::string doubling = "g(float x) => (float y) { y = local.F0(x) }";
  for (int i = 0; i < 40; ++i) {
    const std::string next = i == 39 ? "Identity" : absl::StrCat("local.F", i + 1);
    absl::StrAppend(&doubling, R"(<domain: "local", opset_import: ["": 21]> F)", i,
                    "(p) => (q) { r = ", next, "(p) q = ", next, "(r) }");
  }
  EXPECT_ERROR(LoadText(doubling), kInvalidArgument, "more than 500000 nodes");
}

TEST(Load, EscapesNamesInMessages) {
  std::string bytes = ModelBytes("g(float x) => (float y) { y = Neg(abcd) }");
  bytes.replace(bytes.find("abcd"), 4, "\n\x1b\xff\"");
  EXPECT_ERROR(Load(bytes), kInvalidArgument, R"("\n\x1b\xff\"")");
}

TEST(Load, ReadsExternalDataUnderTheModelsFolder) {
  const ScratchFolder folder;
  folder.Write("data/w.bin", Floats({0, 5, 6}));
  ASSERT_OK_AND_ASSIGN(const auto model,
                       OnnxModel::Load(folder.Write("model.onnx", ExternalTable("data/w.bin"))));
  EXPECT_EQ(LookUp(*model, 1).value_or(0), 6);
  EXPECT_ERROR(OnnxModel::Load(folder.Write("model.onnx", ExternalTable("data/w.bin", 3))),
               kInvalidArgument, "truncated");
  EXPECT_ERROR(OnnxModel::Load(folder.Write("model.onnx", ExternalTable("absent"))), kNotFound,
               "absent");
}

TEST(Load, KeepsExternalDataInTheModelsFolder) {
  const ScratchFolder root;
  const fs::path other = root.Write("model-other/w.bin", Floats({0, 5, 6}));
  fs::create_directory(root.path() / "model");
  fs::create_symlink(other, root.path() / "model/link");
  fs::create_symlink(other.parent_path(), root.path() / "model/folder");
  for (const std::string& location :
       std::vector<std::string>{"../model-other/w.bin", other, "link", "folder/w.bin"}) {
    EXPECT_ERROR(OnnxModel::Load(root.Write("model/model.onnx", ExternalTable(location))),
                 kPermissionDenied, "leaves the model's folder");
  }
}

TEST(Load, FollowsTheLinksOfAHuggingFaceCache) {
  const ScratchFolder root;
  fs::create_directory(root.path() / "snapshot");
  fs::create_symlink(root.Write("blobs/1", ExternalTable("w.bin")),
                     root.path() / "snapshot/model.onnx");
  fs::create_symlink(root.Write("blobs/2", Floats({0, 5, 6})), root.path() / "snapshot/w.bin");
  ASSERT_OK_AND_ASSIGN(const auto model, OnnxModel::Load(root.path() / "snapshot/model.onnx"));
  EXPECT_EQ(LookUp(*model, 0).value_or(0), 5);
}

TEST(Load, OutlivesChangesToItsFiles) {
  constexpr int kSize = 100'000;  // Enough to be mapped.
  const ScratchFolder folder;
  folder.Write("w.bin", Floats(std::vector<float>(kSize + 1, 1)));
  ASSERT_OK_AND_ASSIGN(const auto inner,
                       OnnxModel::Load(folder.Write("a.onnx", InlineTable(kSize, 1))));
  ASSERT_OK_AND_ASSIGN(const auto outer,
                       OnnxModel::Load(folder.Write("b.onnx", ExternalTable("w.bin", kSize))));
  for (const std::string& replacement : {Floats(std::vector<float>(2 * kSize, 2)), std::string()}) {
    folder.Write("a.onnx", replacement);
    folder.Write("w.bin", replacement);
    for (const OnnxModel* model : {inner.get(), outer.get()}) {
      model->ReleaseHostMemory();
      EXPECT_EQ(LookUp(*model, kSize - 1).value_or(0), 1);
    }
  }
}

TEST(Load, GivesWeightsOneFingerprintInEveryLowering) {
  ASSERT_OK_AND_ASSIGN(const auto model, OnnxModel::Parse(InlineTable(100'000, 1)));
  ASSERT_OK_AND_ASSIGN(const Graph first, model->LowerWithGuessedSizes());
  ASSERT_OK_AND_ASSIGN(const Graph second, model->Lower({.input_dims = {{}}}));
  EXPECT_EQ(first.outputs[0]->inputs[0]->fingerprint, second.outputs[0]->inputs[0]->fingerprint);
}

TEST(Load, SurvivesDamagedBytes) {
  const std::string bytes =
      ModelBytes(R"(g(float[n,2,h,w] x, float[2,1,3,3] k, int64 m) => (float[?,?] y)
      <int64[1] a = {1}, int64[1] z = {-1}, float[4] s = {1, 1, 2, 2}> {
    c = Conv<group=2, pads=[1,1,1,1], strides=[2,1]>(x, k)
    r = Resize<mode="linear">(c, , s)
    p, i = MaxPool<kernel_shape=[2,2], ceil_mode=1>(r)
    e = Einsum<equation="nchw,nchw->nc">(p, p)
    f = Slice(e, z, z, a)
    y = Loop(m, , e) <body = b(int64 t, bool on, float[n,2] u) => (bool on, float[n,2] v) {
      v = Concat<axis=1>(u, f) }>
  })");
  ASSERT_OK(Load(bytes));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string damaged = bytes;
    damaged[random() % damaged.size()] =
        static_cast<char>(trial % 2 == 0 ? random() : random() % 8);
    const absl::Status status = Load(damaged);
    EXPECT_FALSE(absl::IsInternal(status)) << status;
    refused += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace inferd
