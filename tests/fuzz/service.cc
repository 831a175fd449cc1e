#include "tests/fuzz/service.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"

namespace inferd::server {

FuzzedService::FuzzedService() {
  const auto add = [&](const std::string& name, const std::string& config) {
    folder_.Write(name + "/1/model.onnx", "independent 2 0");
    folder_.Write(name + "/config.pbtxt", config);
  };
  add("batched", R"(max_batch_size: 8 output { name: "y" label_filename: "labels" }
                    dynamic_batching { priority_levels: 3 default_priority_level: 2 })");
  folder_.Write("batched/labels", "one\ntwo\n");
  add("plain", R"(max_batch_size: 0 input { name: "x" dims: [-1, 4] })");
  add("reshaped", R"(max_batch_size: 8 input { name: "x" dims: [2, 2] reshape { shape: 4 } })");
  cache_.emplace(Repository({folder_.path()}), std::vector<Host*>{&host_}, ModelCache::Options());
  core_.emplace(&*cache_, Core::Options{.allow_shared_memory = true});
  ABSL_CHECK_OK(cache_->Start());
  ABSL_CHECK(Eventually([&] { return core_->IsReady(); }));

  const std::string key = absl::StrCat("/inferd-fuzz-", getpid());
  const int file = shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  ABSL_CHECK_EQ(ftruncate(file, 4096), 0);
  ABSL_CHECK_OK(core_->shared_memory().Register({"r", key, 0, 4096}));
  close(file);
  shm_unlink(key.c_str());
}

}  // namespace inferd::server
