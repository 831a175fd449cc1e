#ifndef INFERD_TESTS_SERVER_SERVED_FIXTURE_H_
#define INFERD_TESTS_SERVER_SERVED_FIXTURE_H_

#include <gtest/gtest.h>

#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/core/core.h"
#include "server/core/outputs.h"
#include "server/models/model_cache.h"
#include "tests/server/fake_host.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status.h"

namespace inferd::server {

// A repository of fake models, with a cache and a core over it.
class ServedFixture : public testing::Test {
 protected:
  struct Result {
    int64_t version = 0;
    std::vector<Dims> shapes;
    std::vector<float> values;  // Of the first output.
    std::vector<std::string> classes;
  };

  ~ServedFixture() override {
    host_->load_gate.Open();
    host_->run_gate.Open();
    if (core_) core_->AwaitAnswers(kNever);
  }

  void AddModel(const std::string& name, const std::string& model, const std::string& config = "",
                int version = 1) {
    if (!config.empty()) folder_.Write(name + "/config.pbtxt", config);
    folder_.Write(absl::StrCat(name, "/", version, "/model.onnx"), model);
  }

  // Returns the error of the first loads, once they have ended.
  absl::Status Start(ControlMode mode = ControlMode::kNone) {
    options_.mode = mode;
    std::vector<Host*> hosts = {real_host_ ? real_host_.get() : host_.get()};
    if (second_host_) hosts.push_back(second_host_.get());
    if (core_) core_->AwaitAnswers(kNever);
    core_.reset();
    cache_.emplace(Repository({folder_.path()}), hosts, options_);
    core_.emplace(&*cache_, core_options_);
    ABSL_RETURN_IF_ERROR(cache_->Start());
    EXPECT_TRUE(Eventually([&] { return cache_->health().started; }));
    return cache_->health().startup_error;
  }

  static std::shared_ptr<InferRequest> Request(const std::string& model, Dims shape = {1, 1},
                                               const std::vector<float>& values = {1}) {
    auto request = std::make_shared<InferRequest>();
    request->model = model;
    RequestInput& input = request->inputs.emplace_back("x", "FP32", std::move(shape));
    const auto bytes = std::as_bytes(std::span(values));
    input.decoded.assign(bytes.begin(), bytes.end());
    input.data = input.decoded;
    return request;
  }

  std::future<absl::StatusOr<Result>> Send(std::shared_ptr<InferRequest> request) {
    std::promise<absl::StatusOr<Result>> promise;
    auto future = promise.get_future();
    core_->Infer(std::move(request), [promise = std::move(promise)](
                                         const absl::StatusOr<InferResponse>& response) mutable {
      if (!response.ok()) return promise.set_value(response.status());
      Result result{.version = response->version};
      for (const ResponseOutput& output : response->outputs)
        result.shapes.push_back(output.tensor.dims);
      const ResponseOutput& first = response->outputs[0];
      if (first.is_classes) {
        for (const std::string_view text : ClassTexts(first)) result.classes.emplace_back(text);
      } else if (!first.in_shared_memory) {
        result.values = ValuesOf(first.tensor);
      }
      promise.set_value(std::move(result));
    });
    return future;
  }

  // What the model makes of 1.
  absl::StatusOr<float> Ask(const std::string& model, const std::string& version = "") {
    auto request = Request(model);
    request->version = version;
    ABSL_ASSIGN_OR_RETURN(const Result result, Send(std::move(request)).get());
    return result.values[0];
  }

  absl::Status Load(const std::string& name, std::optional<std::string> config = std::nullopt) {
    return Await([&](ModelCache::Done done) { cache_->Load(name, config, std::move(done)); });
  }

  absl::Status Unload(const std::string& name) {
    return Await([&](ModelCache::Done done) { cache_->Unload(name, std::move(done)); });
  }

  ScratchFolder folder_;
  std::unique_ptr<FakeHost> host_ = std::make_unique<FakeHost>();
  std::unique_ptr<FakeHost> second_host_;
  std::unique_ptr<Host> real_host_;  // If set, it stands in the place of `host_`.
  ModelCache::Options options_;
  Core::Options core_options_;
  std::optional<ModelCache> cache_;
  std::optional<Core> core_;

 private:
  static absl::Status Await(const std::function<void(ModelCache::Done)>& start) {
    std::promise<absl::Status> promise;
    std::future<absl::Status> future = promise.get_future();
    start([promise = std::move(promise)](absl::Status status) mutable {
      promise.set_value(std::move(status));
    });
    return future.get();
  }
};

}  // namespace inferd::server

#endif  // INFERD_TESTS_SERVER_SERVED_FIXTURE_H_
