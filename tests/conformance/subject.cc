#include "tests/conformance/subject.h"

#include <filesystem>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "engine/onnx/onnx_model.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/compiled_model.h"
#include "engine/runtime/model.h"
#include "tests/support/evaluated_model.h"
#include "tests/support/test_device.h"

namespace inferd {
namespace {

struct Served {
  std::unique_ptr<Model> model;
  std::unique_ptr<Session> session;
};

}  // namespace

absl::StatusOr<Subject> LoadOnEvaluator(const std::filesystem::path& model) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<OnnxModel> onnx, OnnxModel::Load(model));
  ABSL_ASSIGN_OR_RETURN(EvaluatedModel created, EvaluatedModel::Create(std::move(onnx)));
  const auto evaluated = std::make_shared<EvaluatedModel>(std::move(created));
  const std::vector<Graph>& variants = evaluated->variants();
  return Subject{[evaluated](std::span<const Tensor> inputs) { return evaluated->Run(inputs); },
                 variants.empty() ? BatchVerdict() : ProveBatching(variants[0])};
}

absl::StatusOr<Subject> LoadOnTestDevice(const std::filesystem::path& model) {
  static const absl::NoDestructor accelerator(Accelerator::Create(OpenTestDevice(), {}));
  ABSL_RETURN_IF_ERROR(accelerator->status());
  const auto served = std::make_shared<Served>();
  ABSL_ASSIGN_OR_RETURN(served->model, Model::Load(model, (*accelerator)->get(), {}));
  ABSL_ASSIGN_OR_RETURN(served->session, served->model->NewSession());
  return Subject{[served](std::span<const Tensor> inputs) {
                   return RunOnce(*served->session, inputs, absl::Now() + absl::Minutes(5));
                 },
                 served->model->batching()};
}

}  // namespace inferd
