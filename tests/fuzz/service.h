#ifndef INFERD_TESTS_FUZZ_SERVICE_H_
#define INFERD_TESTS_FUZZ_SERVICE_H_

#include <optional>

#include "server/core/core.h"
#include "server/models/model_cache.h"
#include "tests/server/fake_host.h"
#include "tests/support/onnx_text.h"

namespace inferd::server {

// A core that serves the fake models "batched", "plain" and "reshaped", and has the shared-memory
// region "r". Aborts if it cannot.
class FuzzedService {
 public:
  FuzzedService();
  ~FuzzedService() { core_->AwaitAnswers(kNever); }

  Core& core() { return *core_; }

 private:
  ScratchFolder folder_;
  FakeHost host_;
  std::optional<ModelCache> cache_;
  std::optional<Core> core_;
};

}  // namespace inferd::server

#endif  // INFERD_TESTS_FUZZ_SERVICE_H_
