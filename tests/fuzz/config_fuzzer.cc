// A config, as text or JSON, from parsing to a warmed model.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/log/absl_check.h"
#include "proto/model_config.pb.h"
#include "server/models/served_model.h"
#include "tests/fuzz/mutator.h"
#include "tests/server/fake_host.h"
#include "tests/support/onnx_text.h"

namespace inferd::server {
namespace {

// Samples of up to 1 GiB are allowed, and would take all the fuzzer's time. Larger ones are
// refused.
bool WarmsForLong(const inference::ModelConfig& config) {
  for (const inference::ModelWarmup& warmup : config.model_warmup()) {
    for (const auto& [name, input] : warmup.inputs()) {
      double elements = config.max_batch_size() > 0 ? std::max(warmup.batch_size(), 1U) : 1;
      for (const int64_t size : input.dims())
        elements *= static_cast<double>(std::max<int64_t>(size, 1));
      const bool is_refused = elements > 0x1p28 && !std::ranges::contains(input.dims(), 0);
      if (elements * std::max(warmup.batch_size(), 1U) > 1000 && !is_refused) return true;
    }
  }
  return false;
}

ModelFolder WriteModel(const ScratchFolder& repository) {
  repository.Write("m/1/model.onnx", "independent 2 0");
  repository.Write("m/2/model.onnx", "unproven 2 0");
  repository.Write("m/2/other.onnx", "uses_length 2 0");
  repository.Write("m/labels", "one\ntwo\n");
  repository.Write("m/warmup/x", "sixteen bytes...");
  return Repository({repository.path()}).Find("m").value();
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  inference::ModelConfig message;
  return MutateMessage(message, Format::kText, {data, room}, size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFolder repository;
  static const ModelFolder folder = WriteModel(repository);
  const std::string_view text = AsText(data, size);
  const absl::StatusOr<Config> config =
      text.starts_with('{') ? ParseConfigJson(text, "m") : ParseConfigText(text, "m");
  if (!config.ok()) return 0;
  if (WarmsForLong(*config->message)) return -1;
  const auto versions = config->SelectVersions(folder);
  if (!versions.ok()) return 0;

  FakeHost host(/*budget=*/1 << 20);
  Host* const hosts[] = {&host};
  ThreadPool helpers(0);
  const Batcher::Context context = {.helpers = &helpers,
                                    .reclaim = [](int) { return Room::kNone; },
                                    .on_fault = [](int, const absl::Status&) {}};
  const absl::Status status =
      LoadModel(
          {folder, *config, *versions->begin(), {}, hosts, std::make_shared<Statistics>(), context})
          .status();
  ABSL_CHECK(!absl::IsInternal(status)) << status;
  ABSL_CHECK_EQ(host.status().used_bytes, 0);
  return 0;
}

}  // namespace inferd::server
