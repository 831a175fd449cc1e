#ifndef INFERD_TESTS_ENGINE_RUNTIME_MODEL_FIXTURE_H_
#define INFERD_TESTS_ENGINE_RUNTIME_MODEL_FIXTURE_H_

#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/model.h"
#include "tests/support/faulty_device.h"
#include "tests/support/onnx_text.h"

namespace inferd {

// The files with this extension, at any depth.
std::vector<std::filesystem::path> FindFiles(const ScratchFolder& folder,
                                             std::string_view extension);

// y = Relu(x w) for x of [batch, length, 32], with weights that are computed and packed at load.
extern const std::string_view kDenseModel;

// The same product, then a Squeeze that makes each length of 1 a variant of its own.
extern const std::string_view kSqueezingModel;

Tensor RandomFloats(const Dims& dims);
std::vector<double> Values(const Tensor& tensor);

// Stages the inputs and runs. The outputs own their bytes.
absl::StatusOr<std::vector<Tensor>> Infer(Session& session, const std::vector<Tensor>& inputs,
                                          absl::Duration patience = absl::Minutes(2));

// A model file, a cache folder, and an accelerator on a device that can be made to fail.
class ModelFixture : public testing::Test {
 protected:
  void SetUp() override { Restart(); }

  // A new accelerator on the same cache folder, as after a restart of the server.
  void Restart(bool pretend_gpu = false);

  void Write(std::string_view graph);
  absl::StatusOr<std::unique_ptr<Model>> Load(const ModelOptions& options = {});

  // Runs, and compares the outputs with the reference evaluator's.
  void ExpectRight(Session& session, const std::vector<Tensor>& inputs, double tolerance = 1e-5);

  ScratchFolder folder_;
  std::filesystem::path file_ = folder_.path() / "model.onnx";
  std::filesystem::path cache_dir_ = folder_.path() / "cache";
  std::vector<std::string> warnings_;
  FaultyDevice* device_ = nullptr;
  std::unique_ptr<Accelerator> accelerator_;
};

}  // namespace inferd

#endif  // INFERD_TESTS_ENGINE_RUNTIME_MODEL_FIXTURE_H_
