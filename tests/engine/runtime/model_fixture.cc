#include "tests/engine/runtime/model_fixture.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "engine/onnx/onnx_model.h"
#include "engine/runtime/compiled_model.h"
#include "tests/support/evaluated_model.h"
#include "tests/support/status.h"
#include "tests/support/test_device.h"

namespace inferd {

const std::string_view kDenseModel = R"(
  dense (float[batch, length, 32] x) => (float[batch, length, 256] y)
  <float zero = {0}, float count = {8192}, float one = {1}, int64[2] shape = {32, 256}> {
    steps = Range(zero, count, one)
    waves = Sin(steps)
    w = Reshape(waves, shape)
    product = MatMul(x, w)
    y = Relu(product)
  })";

const std::string_view kSqueezingModel = R"(
  squeezing (float[batch, length, 32] x) => (float[n] y)
  <float zero = {0}, float count = {8192}, float one = {1}, int64[2] shape = {32, 256},
   int64[1] flat = {-1}> {
    steps = Range(zero, count, one)
    waves = Sin(steps)
    w = Reshape(waves, shape)
    product = MatMul(x, w)
    squeezed = Squeeze(product)
    turned = Transpose(squeezed)
    y = Reshape(turned, flat)
  })";

std::vector<std::filesystem::path> FindFiles(const ScratchFolder& folder,
                                             std::string_view extension) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
    if (entry.path().extension() == extension) files.push_back(entry.path());
  }
  return files;
}

Tensor RandomFloats(const Dims& dims) {
  std::vector<double> values(ElementCount(dims));
  std::mt19937 random(values.size());
  std::ranges::generate(values, [&] { return std::uniform_real_distribution(-1.0, 1.0)(random); });
  return Tensor::FromDoubles(DType::kF32, dims, values);
}

std::vector<double> Values(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.DoubleAt(i);
  return values;
}

absl::StatusOr<std::vector<Tensor>> Infer(Session& session, const std::vector<Tensor>& inputs,
                                          absl::Duration patience) {
  return RunOnce(session, inputs, absl::Now() + patience);
}

void ModelFixture::Restart(bool pretend_gpu) {
  accelerator_ = nullptr;
  auto device = std::make_unique<FaultyDevice>(OpenTestDevice());
  device_ = device.get();
  device_->mutable_info().is_cpu = !pretend_gpu;
  // So little that no size class is for a batch above 32.
  if (pretend_gpu) device_->mutable_info().memory_bytes = 16 << 20;
  const Accelerator::Options options{
      .cache_dir = cache_dir_, .unit = MatrixUnit::kFma, .warn = [this](std::string_view text) {
        warnings_.emplace_back(text);
      }};
  ASSERT_OK_AND_ASSIGN(accelerator_, Accelerator::Create(std::move(device), options));
  accelerator_->set_memory_limit(1 << 30);
}

void ModelFixture::Write(std::string_view graph) { folder_.Write("model.onnx", ModelBytes(graph)); }

absl::StatusOr<std::unique_ptr<Model>> ModelFixture::Load(const ModelOptions& options) {
  return Model::Load(file_, accelerator_.get(), options);
}

void ModelFixture::ExpectRight(Session& session, const std::vector<Tensor>& inputs,
                               double tolerance) {
  ASSERT_OK_AND_ASSIGN(std::unique_ptr<OnnxModel> onnx, OnnxModel::Load(file_));
  ASSERT_OK_AND_ASSIGN(EvaluatedModel reference, EvaluatedModel::Create(std::move(onnx)));
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> expected, reference.Run(inputs));
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> outputs, Infer(session, inputs));
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    ASSERT_EQ(outputs[k].dims, expected[k].dims);
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < outputs[k].size(); ++i) {
      error = std::hypot(error, outputs[k].DoubleAt(i) - expected[k].DoubleAt(i));
      norm = std::hypot(norm, expected[k].DoubleAt(i));
    }
    EXPECT_LE(error, tolerance * norm) << "output " << k;
  }
}

}  // namespace inferd
