#ifndef INFERD_TESTS_ENGINE_RUNTIME_MODEL_TEXT_H_
#define INFERD_TESTS_ENGINE_RUNTIME_MODEL_TEXT_H_

#include <filesystem>
#include <string_view>

namespace inferd {

// Writes a graph in ONNX's text syntax as a model file. Fails the test if it does not parse.
void WriteModel(std::string_view graph, const std::filesystem::path& file);

}  // namespace inferd

#endif  // INFERD_TESTS_ENGINE_RUNTIME_MODEL_TEXT_H_
