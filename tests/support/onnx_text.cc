#include "tests/support/onnx_text.h"

#include <gtest/gtest.h>
#include <onnx/defs/parser.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace inferd {

std::string ModelBytes(std::string_view graph, int opset) {
  const std::string text =
      absl::StrCat(R"(<ir_version: 10, opset_import: ["local": 1, "": )", opset, "]>", graph);
  onnx::ModelProto model;
  const auto parsed = onnx::OnnxParser::Parse(model, text.c_str());
  EXPECT_TRUE(parsed.IsOK()) << parsed.ErrorMessage();
  return model.SerializeAsString();
}

ScratchFolder::ScratchFolder() {
  std::string name = testing::TempDir() + "inferd-XXXXXX";
  EXPECT_NE(mkdtemp(name.data()), nullptr);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path ScratchFolder::Write(const std::filesystem::path& name,
                                           std::string_view bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

}  // namespace inferd
