#include "client/inferctl/load_generator.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <ctime>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/wire/codec.h"
#include "client/wire/event_loop.h"

namespace inferd::client {
namespace {

constexpr Seconds kTick{0.25};
// Keeps a closed loop from spinning on a server that is down or refuses everything.
constexpr Seconds kPauseAfterFailure{0.005};

// What all workers share.
struct Plan {
  std::span<const std::shared_ptr<const Request>> requests;
  Load load;
  LoadOptions options;
  const std::atomic<bool>& stop;
  Clock::time_point begin;
  Clock::time_point warm;
  Clock::time_point end;
};

double ThreadCpuSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
}

// One thread's part of the load, on connections of its own.
class Worker {
 public:
  Worker(const Plan& plan, int index, std::unique_ptr<EventLoop> loop)
      : plan_(plan),
        index_(index),
        loop_(std::move(loop)),
        random_(plan.options.seed + index),
        next_request_(plan.requests.size() * index / plan.options.threads),
        max_in_flight_(Share(plan.options.max_in_flight)) {
    for (int i = 0; i < Share(plan.options.connections); ++i) {
      channels_.push_back(plan.options.streaming ? OpenGrpcStreamChannel(*loop_)
                                                 : OpenChannel(*loop_));
    }
  }

  void Run() {
    end_ = plan_.end;
    for (int i = 0; i < Share(plan_.load.concurrency); ++i) Send(NextChannel(), Clock::now());
    if (is_open_loop()) {
      // Evenly spaced workers interleave; Poisson processes add up to one by themselves.
      due_seconds_ = plan_.options.poisson ? NextGap() : index_ / plan_.load.rate;
      SendDue();
    }
    RunUntil(plan_.warm);
    const double cpu_when_warm = ThreadCpuSeconds();
    RunUntil(end_);
    cpu_seconds_ = ThreadCpuSeconds() - cpu_when_warm;
    end_ = std::min(end_, Clock::now());

    if (is_open_loop() && in_flight_ == max_in_flight_) {
      const double behind = Seconds(end_ - Due()).count();
      unsent_ = std::llround(std::max(behind, 0.0) * plan_.load.rate / plan_.options.threads);
    }
    over_ = true;
    if (in_flight_ > 0) loop_->RunUntil(After(end_, loop_->endpoint().timeout));
    for (; in_flight_ > 0; --in_flight_) CountFailure(TimeoutError(loop_->endpoint()));
    channels_.clear();
  }

  // The only call that may overlap Run.
  void AddTo(Progress& progress) const {
    progress.successes += live_successes_.load(std::memory_order_relaxed);
    progress.errors += errors_.load(std::memory_order_relaxed);
    progress.latency_seconds +=
        static_cast<double>(live_latency_ns_.load(std::memory_order_relaxed)) / 1e9;
  }

  static Measurement Merge(const Plan& plan, const std::vector<std::unique_ptr<Worker>>& workers) {
    Measurement total{plan.load};
    LatencyHistogram latency;
    double sent = 0;
    double succeeded = 0;
    Seconds lag{0};
    for (const auto& worker : workers) {
      const double seconds = std::max(Seconds(worker->end_ - plan.warm).count(), 1e-9);
      total.seconds = std::max(total.seconds, seconds);
      total.requests += worker->successes_ + worker->errors_;
      total.errors += worker->errors_;
      total.unsent += worker->unsent_;
      total.throughput += static_cast<double>(worker->successes_in_time_) / seconds;
      total.client_cores += worker->cpu_seconds_ / seconds;
      total.busiest_thread = std::max(total.busiest_thread, worker->cpu_seconds_ / seconds);
      for (const auto& [code, failure] : worker->failures_) {
        total.failures[code] = {total.failures[code].count + failure.count, failure.first_message};
      }
      latency.Add(worker->latency_);
      sent += static_cast<double>(worker->sent_in_time_);
      succeeded += static_cast<double>(worker->successes_in_time_);
      lag += worker->send_lag_;
    }
    total.latency = latency.Summarize();
    if (sent > 0) total.send_lag_ms = lag.count() * 1e3 / sent;
    total.fell_behind = total.unsent > 0 || sent - succeeded > (0.05 * sent) + 10;
    return total;
  }

 private:
  bool is_open_loop() const { return plan_.load.rate > 0; }

  int Share(int total) const {
    return (total + plan_.options.threads - 1 - index_) / plan_.options.threads;
  }

  void RunUntil(Clock::time_point time) {
    while (!plan_.stop && Clock::now() < time) {
      loop_->RunUntil(std::min(time, After(Clock::now(), kTick)));
    }
  }

  Channel& NextChannel() { return *channels_[next_channel_++ % channels_.size()]; }

  Clock::time_point Due() const { return After(plan_.begin, Seconds(due_seconds_)); }

  double NextGap() {
    const double mean = plan_.options.threads / plan_.load.rate;
    return plan_.options.poisson ? mean * std::exponential_distribution()(random_) : mean;
  }

  void SendDue() {
    const Clock::time_point now = Clock::now();
    for (; !over_ && in_flight_ < max_in_flight_; due_seconds_ += NextGap()) {
      const Clock::time_point due = Due();
      if (due > now) {
        held_back_ = false;
        if (due < end_) loop_->At(due, [this] { SendDue(); });
        return;
      }
      if (now >= plan_.warm) {
        ++sent_in_time_;
        if (!held_back_) send_lag_ += now - due;
      }
      Send(NextChannel(), due);
    }
    held_back_ = waiting_for_room_ = true;
  }

  void Send(Channel& channel, Clock::time_point start) {
    ++in_flight_;
    next_request_ = (next_request_ + 1) % plan_.requests.size();
    channel.Send(plan_.requests[next_request_], [this, &channel, start](const Reply& reply) {
      OnReply(channel, start, reply.status);
    });
  }

  void OnReply(Channel& channel, Clock::time_point start, const absl::Status& status) {
    const Clock::time_point now = Clock::now();
    --in_flight_;
    status.ok() ? CountSuccess(now - start, now) : CountFailure(status);
    if (over_) {
      if (in_flight_ == 0) loop_->Stop();
    } else if (is_open_loop()) {
      if (std::exchange(waiting_for_room_, false)) SendDue();
    } else if (status.ok()) {
      Send(channel, now);
    } else {
      loop_->At(After(now, kPauseAfterFailure), [this, &channel] {
        if (!over_) Send(channel, Clock::now());
      });
    }
  }

  void CountSuccess(std::chrono::nanoseconds latency, Clock::time_point now) {
    live_successes_.fetch_add(1, std::memory_order_relaxed);
    live_latency_ns_.fetch_add(latency.count(), std::memory_order_relaxed);
    if (now < plan_.warm) return;
    ++successes_;
    if (now <= end_) ++successes_in_time_;
    latency_.Record(latency);
  }

  void CountFailure(const absl::Status& status) {
    errors_.fetch_add(1, std::memory_order_relaxed);
    Failure& failure = failures_[status.code()];
    if (failure.count++ == 0) failure.first_message = status.message();
  }

  const Plan& plan_;
  const int index_;
  std::unique_ptr<EventLoop> loop_;
  std::vector<std::unique_ptr<Channel>> channels_;
  std::mt19937_64 random_;
  size_t next_request_;
  size_t next_channel_ = 0;
  int in_flight_ = 0;
  Clock::time_point end_;
  bool over_ = false;

  const int max_in_flight_;
  double due_seconds_ = 0;
  bool waiting_for_room_ = false;  // No timer is set: the next reply sends.
  bool held_back_ = false;         // We are late because of max_in_flight_.

  LatencyHistogram latency_;
  std::map<absl::StatusCode, Failure> failures_;
  int64_t successes_ = 0;
  int64_t successes_in_time_ = 0;
  int64_t sent_in_time_ = 0;
  int64_t unsent_ = 0;
  Seconds send_lag_{0};
  double cpu_seconds_ = 0;
  std::atomic<int64_t> errors_ = 0;
  std::atomic<int64_t> live_successes_ = 0;
  std::atomic<int64_t> live_latency_ns_ = 0;
};

// Every thread gets a connection, and every connection a request.
LoadOptions Resolve(LoadOptions options, Load load) {
  const int half_the_cores = static_cast<int>(std::thread::hardware_concurrency()) / 2;
  if (options.threads == 0) options.threads = std::clamp(half_the_cores, 1, 8);
  if (options.connections == 0) options.connections = std::max(2 * options.threads, 4);
  options.connections =
      std::min(options.connections, load.rate > 0 ? options.max_in_flight : load.concurrency);
  options.threads = std::min(options.threads, options.connections);
  return options;
}

}  // namespace

absl::StatusOr<Measurement> GenerateLoad(const Endpoint& endpoint,
                                         std::span<const std::shared_ptr<const Request>> requests,
                                         Load load, const LoadOptions& options,
                                         const LoadHooks& hooks) {
  Plan plan{requests, load, Resolve(options, load), hooks.stop};
  std::vector<std::unique_ptr<Worker>> workers;
  for (int i = 0; i < plan.options.threads; ++i) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<EventLoop> loop, EventLoop::Create(endpoint));
    workers.push_back(std::make_unique<Worker>(plan, i, std::move(loop)));
  }
  plan.begin = Clock::now();
  plan.warm = After(plan.begin, Seconds(options.warmup_seconds));
  plan.end = After(plan.warm, Seconds(options.seconds));

  std::vector<std::jthread> threads;
  threads.reserve(workers.size());
  for (const auto& worker : workers) threads.emplace_back(&Worker::Run, worker.get());
  const auto watch_until = [&](Clock::time_point time) {
    while (!plan.stop && Clock::now() < time) {
      std::this_thread::sleep_until(std::min(time, After(Clock::now(), kTick)));
      Progress progress{Seconds(Clock::now() - plan.warm).count()};
      for (const auto& worker : workers) worker->AddTo(progress);
      hooks.progress(progress);
    }
  };
  watch_until(plan.warm);
  hooks.warmed_up();
  watch_until(plan.end);
  threads.clear();
  return Worker::Merge(plan, workers);
}

}  // namespace inferd::client
