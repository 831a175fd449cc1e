#include "server/core/core.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/base/log.h"
#include "server/base/text.h"
#include "server/batching/job.h"
#include "server/core/outputs.h"
#include "server/core/validation.h"

namespace inferd::server {
namespace {

constexpr int kMaxAcquisitions = 32;

int64_t HeldBytes(const InferRequest& request) {
  int64_t bytes = request.raw_body ? std::ssize(*request.raw_body) : 0;
  for (const RequestInput& input : request.inputs) {
    if (input.data) bytes += std::ssize(*input.data) + std::ssize(input.decoded);
  }
  return std::max(bytes, static_cast<int64_t>(request.message_bytes));
}

}  // namespace

// One request from its arrival to its reply. Whoever holds it owes the call to Answer().
class Core::Exchange {
 public:
  Exchange(Core* core, std::shared_ptr<const InferRequest> request, Reply reply)
      : core_(*core), request_(std::move(request)), reply_(std::move(reply)) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  ~Exchange() {
    reply_ = nullptr;
    request_.reset();
    model_.reset();
    if (admitted_bytes_) core_.Dismiss(*admitted_bytes_);  // The core may be gone after this.
  }

  static void Begin(std::unique_ptr<Exchange> self) {
    if (const absl::Status status = self->Admit(); !status.ok()) return self->Answer(status, {});
    Acquire(std::move(self));
  }

 private:
  absl::Status Admit() {
    ABSL_ASSIGN_OR_RETURN(version_, ParseVersion(request_->version));
    const int64_t bytes = HeldBytes(*request_);
    ABSL_RETURN_IF_ERROR(core_.Admit(bytes));
    admitted_bytes_ = bytes;
    return absl::OkStatus();
  }

  static void Acquire(std::unique_ptr<Exchange> self) {
    Exchange& exchange = *self;
    Job& job = exchange.job_ = {.arrival = exchange.arrival_};
    if (const absl::Status status = ReadScheduling(*exchange.request_, job); !status.ok()) {
      return exchange.Answer(status, {});
    }
    exchange.model_.reset();
    ++exchange.acquisitions_;
    exchange.core_.models_.Acquire(
        exchange.request_->model, exchange.version_, std::min(job.deadline, job.timeout),
        [self = std::move(self)](absl::StatusOr<ModelCache::Handle> model) mutable {
          Submit(std::move(self), std::move(model));
        });
  }

  static void Submit(std::unique_ptr<Exchange> self, absl::StatusOr<ModelCache::Handle> model) {
    if (const absl::Status status = self->Bind(std::move(model)); !status.ok()) {
      return self->Answer(status, {});
    }
    Batcher& batcher = *(*self->model_)->batcher;
    Job job = std::move(self->job_);
    job.done = [self = std::move(self)](const absl::StatusOr<std::vector<Tensor>>& tensors,
                                        const Timing& timing) mutable {
      if (absl::IsResourceExhausted(tensors.status()) && self->model_->gave_way() &&
          self->acquisitions_ < kMaxAcquisitions) {
        return Acquire(std::move(self));
      }
      self->Answer(self->Respond(tensors), timing);
    };
    batcher.Submit(std::move(job));
  }

  absl::Status Bind(absl::StatusOr<ModelCache::Handle> model) {
    ABSL_RETURN_IF_ERROR(model.status());
    const Interface& interface = model_.emplace(*std::move(model))->interface;
    ABSL_RETURN_IF_ERROR(BindInputs(*request_, interface, core_.shared_memory_, job_));
    ABSL_ASSIGN_OR_RETURN(plans_, PlanOutputs(*request_, interface, core_.shared_memory_));
    rows_ = job_.rows;
    return absl::OkStatus();
  }

  absl::StatusOr<InferResponse> Respond(const absl::StatusOr<std::vector<Tensor>>& tensors) const {
    ABSL_RETURN_IF_ERROR(tensors.status());
    const ServedModel& model = **model_;
    InferResponse response{.model = model.name, .version = model.version};
    ABSL_ASSIGN_OR_RETURN(response.outputs,
                          BuildOutputs(plans_, *tensors, model.interface.max_batch_size > 0));
    return response;
  }

  // Counts first, so that a client finds its own request in the statistics.
  void Answer(const absl::StatusOr<InferResponse>& response, const Timing& timing) {
    const Clock::duration time = Clock::now() - arrival_;
    if (response.ok()) {
      (*model_)->statistics->RecordSuccess(rows_, time, timing);
    } else if (model_) {
      (*model_)->statistics->RecordFailure(response.status(), time);
    }
    if (!response.ok() && IsLogged(Severity::kVerbose)) {
      Log(Severity::kVerbose, "request for ", Quoted(request_->model),
          " failed: ", response.status().message());
    }
    reply_(response);
  }

  Core& core_;
  const Clock::time_point arrival_ = Clock::now();
  std::shared_ptr<const InferRequest> request_;
  Reply reply_;
  std::optional<int64_t> admitted_bytes_;
  std::optional<int64_t> version_;
  int acquisitions_ = 0;
  std::optional<ModelCache::Handle> model_;
  Job job_;  // Until it is submitted.
  int64_t rows_ = 0;
  std::vector<OutputPlan> plans_;
};

Core::Core(ModelCache* models, Options options)
    : models_(*models),
      options_(std::move(options)),
      shared_memory_(options_.allow_shared_memory) {}

void Core::Infer(std::shared_ptr<const InferRequest> request, Reply reply) {
  Exchange::Begin(std::make_unique<Exchange>(this, std::move(request), std::move(reply)));
}

absl::Status Core::Admit(int64_t bytes) {
  MutexLock lock(mutex_);
  if (stopping_) return absl::UnavailableError("Server exiting");
  if (queued_bytes_ > 0 && bytes > 0 && queued_bytes_ + bytes > options_.max_queued_bytes) {
    return absl::UnavailableError(absl::StrCat("Exceeds maximum queue size: requests may hold ",
                                               BytesText(options_.max_queued_bytes), " in all"));
  }
  ++unanswered_;
  queued_bytes_ += bytes;
  return absl::OkStatus();
}

void Core::Dismiss(int64_t bytes) {
  MutexLock lock(mutex_);
  queued_bytes_ -= bytes;
  if (--unanswered_ == 0) all_answered_.NotifyAll();
}

void Core::BeginShutdown() {
  WithdrawReadiness();
  {
    MutexLock lock(mutex_);
    stopping_ = true;
  }
  models_.Hurry();
}

bool Core::AwaitAnswers(Clock::time_point deadline) {
  MutexLock lock(mutex_);
  while (unanswered_ > 0 && Clock::now() < deadline) all_answered_.Wait(mutex_, deadline);
  return unanswered_ == 0;
}

bool Core::IsReady() const { return !leaving_ && models_.health().ready; }

int64_t Core::queued_bytes() const {
  MutexLock lock(mutex_);
  return queued_bytes_;
}

}  // namespace inferd::server
