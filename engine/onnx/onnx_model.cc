#include "engine/onnx/onnx_model.h"

#include <filesystem>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "engine/onnx/check.h"
#include "engine/onnx/guess.h"
#include "engine/onnx/lower.h"
#include "engine/onnx/model_def.h"
#include "engine/onnx/model_files.h"
#include "engine/onnx/parse.h"

namespace inferd {

struct OnnxModel::State {
  static absl::StatusOr<std::unique_ptr<OnnxModel>> Read(importer::ModelFiles files) {
    ABSL_ASSIGN_OR_RETURN(importer::ModelDef def, importer::ParseModel(files));
    ABSL_RETURN_IF_ERROR(importer::CheckAndOrder(def));
    return absl::WrapUnique(
        new OnnxModel(std::make_unique<State>(std::move(files), std::move(def))));
  }

  importer::ModelFiles files;
  importer::ModelDef def;
};

absl::StatusOr<std::unique_ptr<OnnxModel>> OnnxModel::Load(const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(importer::ModelFiles files, importer::ModelFiles::Open(file));
  return State::Read(std::move(files));
}

absl::StatusOr<std::unique_ptr<OnnxModel>> OnnxModel::Parse(std::string_view bytes) {
  return State::Read(importer::ModelFiles(bytes));
}

OnnxModel::OnnxModel(std::unique_ptr<State> state) : state_(std::move(state)) {}

OnnxModel::~OnnxModel() = default;

const Signature& OnnxModel::signature() const { return state_->def.signature; }

absl::StatusOr<Graph> OnnxModel::Lower(const Example& example) const {
  return importer::Lower(state_->def, example).graph;
}

absl::StatusOr<Graph> OnnxModel::LowerWithGuessedSizes() const {
  return importer::LowerWithGuessedSizes(state_->def);
}

void OnnxModel::ReleaseHostMemory() const { state_->files.Release(); }

}  // namespace inferd
