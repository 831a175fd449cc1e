#include "tests/server/fake_host.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <span>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"

namespace inferd::server {
namespace {

int64_t RunBytes(const Dims& dims) { return 2 * ElementCount(dims) * SizeOf(DType::kF32); }

class FakeSession final : public Session {
 public:
  FakeSession(FakeHost* host, std::string kind, float scale)
      : host_(*host), kind_(std::move(kind)), scale_(scale) {}
  ~FakeSession() override { host_.Free(bytes_); }

  absl::StatusOr<std::vector<std::span<std::byte>>> Stage(std::span<const Dims> dims) override {
    if (RunBytes(dims[0]) > bytes_) {
      host_.Free(std::exchange(bytes_, 0));
      ABSL_RETURN_IF_ERROR(host_.Allocate(RunBytes(dims[0])));
      bytes_ = RunBytes(dims[0]);
    }
    dims_ = dims[0];
    x_.assign(ElementCount(dims_), 12345);  // As if left by an earlier caller.
    return std::vector{std::as_writable_bytes(std::span(x_))};
  }

  absl::StatusOr<std::vector<Tensor>> Run(absl::Time /*deadline*/) override {
    host_.NoteRun(dims_);
    host_.run_gate.Pass();
    ABSL_RETURN_IF_ERROR(absl::Status(host_.fault, "injected fault"));
    if (std::ranges::contains(x_, kPoison)) return absl::InvalidArgumentError("index out of range");
    const int64_t shift = kind_.ends_with("mixes") ? dims_[0]
                          : kind_ == "uses_length" ? dims_[1]
                                                   : 0;
    y_.resize(x_.size());
    totals_.assign(dims_[0], 0);
    for (size_t i = 0; i < x_.size(); ++i) {
      y_[i] = x_[i] * scale_ + static_cast<float>(shift);
      totals_[i / dims_[1]] += y_[i];
    }
    return std::vector<Tensor>{{DType::kF32, dims_, std::as_bytes(std::span(y_))},
                               {DType::kF32, {dims_[0], 1}, std::as_bytes(std::span(totals_))}};
  }

  int64_t device_bytes() const override { return bytes_; }

 private:
  FakeHost& host_;
  const std::string kind_;
  const float scale_;
  int64_t bytes_ = 0;
  Dims dims_;
  std::vector<float> x_;
  std::vector<float> y_;
  std::vector<float> totals_;
};

class FakeModel final : public Model {
 public:
  FakeModel(FakeHost* host, std::string kind, float scale, int64_t weight_bytes)
      : host_(*host), kind_(std::move(kind)), scale_(scale), weight_bytes_(weight_bytes) {
    if (kind_ == "mixes") verdict_ = {BatchVerdict::kMixes, "node 'count' mixes rows"};
    if (kind_ == "unproven" || kind_ == "secretly_mixes") {
      verdict_ = {BatchVerdict::kUnproven, "the proof lost track"};
    }
  }
  ~FakeModel() override { host_.Free(weight_bytes_); }

  const Signature& signature() const override { return signature_; }
  int64_t weight_bytes() const override { return weight_bytes_; }
  std::vector<Dims> example_dims() const override { return {{2, 4}}; }
  const BatchVerdict& batching() const override { return verdict_; }

  absl::StatusOr<Fit> Prepare(std::span<const Dims> dims) override {
    if (!IsPrepared(dims)) {
      host_.compile_gate.Pass();
      host_.uncompiled_length = -1;
    }
    return Fit{RunBytes(dims[0]),
               dims[0][0] >= host_.mixing_from_rows ? BatchVerdict::kMixes : verdict_.kind};
  }

  bool IsPrepared(std::span<const Dims> dims) const override {
    return dims[0][1] != host_.uncompiled_length;
  }

  absl::StatusOr<std::unique_ptr<Session>> NewSession() override {
    return std::make_unique<FakeSession>(&host_, kind_, scale_);
  }

 private:
  FakeHost& host_;
  const std::string kind_;
  const float scale_;
  const int64_t weight_bytes_;
  const Signature signature_ = {{{"x", DType::kF32, {-1, -1}}},
                                {{"y", DType::kF32, {-1, -1}}, {"total", DType::kF32, {-1, 1}}}};
  BatchVerdict verdict_ = {BatchVerdict::kIndependent, ""};
};

}  // namespace

void Gate::Close() {
  MutexLock lock(mutex_);
  open_ = false;
}

void Gate::Open() {
  MutexLock lock(mutex_);
  open_ = true;
  changed_.NotifyAll();
}

void Gate::Pass() {
  MutexLock lock(mutex_);
  ++waiting_;
  changed_.NotifyAll();
  while (!open_) changed_.Wait(mutex_);
  --waiting_;
}

void Gate::AwaitArrivals(int count) {
  MutexLock lock(mutex_);
  while (waiting_ < count) changed_.Wait(mutex_);
}

absl::StatusOr<std::unique_ptr<Model>> FakeHost::Load(const std::filesystem::path& file,
                                                      const ModelOptions& options) {
  load_gate.Pass();
  ++loads;
  last_precision = options.precision;
  std::string kind;
  float scale = 0;
  int64_t weight_bytes = 0;
  if (!(std::ifstream(file) >> kind >> scale >> weight_bytes)) {
    return absl::InvalidArgumentError("the file is truncated");
  }
  ABSL_RETURN_IF_ERROR(Allocate(weight_bytes));
  return NewModel(kind, scale, weight_bytes);
}

std::unique_ptr<Model> FakeHost::NewModel(const std::string& kind, float scale,
                                          int64_t weight_bytes) {
  return std::make_unique<FakeModel>(this, kind, scale, weight_bytes);
}

HostStatus FakeHost::status() const {
  return {.name = "fake",
          .backend = "none",
          .matrix_unit = "none",
          .total_bytes = budget_,
          .budget_bytes = budget_,
          .used_bytes = used_};
}

absl::Status FakeHost::Reopen() {
  if (used_ != 0) return absl::InternalError("a model outlived its device");
  if (!can_reopen) return absl::UnavailableError("the driver is gone");
  fault = absl::StatusCode::kOk;
  return absl::OkStatus();
}

absl::Status FakeHost::Allocate(int64_t bytes) {
  MutexLock lock(mutex_);
  if (used_ + bytes > budget_) return absl::ResourceExhaustedError("out of device memory");
  used_ += bytes;
  return absl::OkStatus();
}

void FakeHost::NoteRun(const Dims& dims) {
  MutexLock lock(mutex_);
  runs_.push_back(dims);
}

std::vector<Dims> FakeHost::runs() const {
  MutexLock lock(mutex_);
  return runs_;
}

void FakeHost::ForgetRuns() {
  MutexLock lock(mutex_);
  runs_.clear();
}

bool Eventually(const std::function<bool()>& condition) {
  const Clock::time_point give_up = Clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (Clock::now() > give_up) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

Tensor Floats(Dims dims, const std::vector<float>& values) {
  return Tensor::FromDoubles(DType::kF32, std::move(dims),
                             std::vector<double>(values.begin(), values.end()));
}

std::vector<float> ValuesOf(const Tensor& tensor) {
  std::vector<float> values;
  for (int64_t i = 0; i < tensor.size(); ++i)
    values.push_back(static_cast<float>(tensor.DoubleAt(i)));
  return values;
}

}  // namespace inferd::server
