#include "tests/engine/runtime/model_text.h"

#include <gtest/gtest.h>
#include <onnx/defs/parser.h>

#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"

namespace inferd {

void WriteModel(std::string_view graph, const std::filesystem::path& file) {
  const std::string text = absl::StrCat(R"(<ir_version: 9, opset_import: ["" : 18]>)", graph);
  onnx::ModelProto model;
  const auto parsed = onnx::OnnxParser::Parse(model, text.c_str());
  ASSERT_TRUE(parsed.IsOK()) << parsed.ErrorMessage();
  std::ofstream(file, std::ios::binary) << model.SerializeAsString();
}

}  // namespace inferd
