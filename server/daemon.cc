#include "server/daemon.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/status/status_macros.h"
#include "server/base/log.h"
#include "server/http/routes.h"

namespace inferd::server {
namespace {

constexpr int kWakeSignal = SIGUSR2;  // Tells the main thread that the models' health has changed.
constexpr auto kTransitTime = std::chrono::milliseconds(500);  // For requests already on their way.
constexpr auto kFlushTime = std::chrono::seconds(3);  // For the last replies to reach clients.
constexpr auto kTeardownTime = std::chrono::seconds(2);

sigset_t AwaitedSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, kWakeSignal}) sigaddset(&signals, signal);
  return signals;
}

// The protocol of sd_notify(3): one datagram to the socket that systemd names.
void NotifySystemd(std::string_view state) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  const std::string_view path = variable != nullptr ? variable : "";
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  const int datagrams = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (sendto(datagrams, state.data(), state.size(), MSG_DONTWAIT,
             reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + path.size()) < 0) {
    Log(Severity::kWarning, "cannot notify systemd at ", path);
  }
  close(datagrams);
}

// gRPC and protobuf log each client's mistakes, in a format of their own.
class LibraryLog final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override { Log(Severity::kVerbose, entry.text_message()); }
};

class Daemon {
 public:
  Daemon(Repository repository, std::vector<Host*> hosts, DaemonOptions options)
      : options_(std::move(options)),
        models_(std::move(repository), std::move(hosts), options_.models),
        core_(&models_, options_.core) {}

  // Listens while it loads, so that liveness answers. The first request finds its load under way.
  absl::Status Start() {
    ABSL_RETURN_IF_ERROR(models_.Start());
    if (const auto& http = options_.http) {
      ABSL_ASSIGN_OR_RETURN(http_,
                            HttpServer::Start(*http, [this](HttpRequest request, Respond respond) {
                              routes_.Handle(std::move(request), std::move(respond));
                            }));
    }
    if (const auto& metrics = options_.metrics) {
      ABSL_ASSIGN_OR_RETURN(metrics_, HttpServer::Start(*metrics, [this](const HttpRequest& request,
                                                                         Respond respond) {
                              respond(MetricsRoute(core_, request));
                            }));
    }
    if (const auto& grpc = options_.grpc) {
      ABSL_ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(&core_, *grpc));
      Log(Severity::kInfo, "gRPC on ", grpc->address, ":", grpc_->port());
    }
    if (http_) Log(Severity::kInfo, "HTTP on ", options_.http->address, ":", http_->port());
    if (metrics_)
      Log(Severity::kInfo, "metrics on ", options_.metrics->address, ":", metrics_->port());
    return absl::OkStatus();
  }

  // Returns on a signal to stop, or a failure.
  absl::Status Watch() {
    const sigset_t signals = AwaitedSignals();
    bool started = false;
    bool ready = false;
    while (true) {
      const ModelCache::Health health = models_.health();
      ABSL_RETURN_IF_ERROR(health.fatal);
      if (health.started && !health.startup_error.ok() && options_.exit_on_error) {
        return absl::FailedPreconditionError(
            "a model failed to load; --exit-on-error=false would serve the others");
      }
      if (std::exchange(ready, health.ready) != health.ready) {
        if (grpc_) grpc_->SetServing(ready);
        Log(Severity::kInfo, ready ? "ready" : "not ready");
      }
      if (health.started && !std::exchange(started, true)) {
        if (!ready) Log(Severity::kWarning, "serving, but not ready while a model is missing");
        NotifySystemd("READY=1");
      }
      const timespec second = {.tv_sec = 1};  // A reset that hangs sends no signal.
      const int signal = sigtimedwait(&signals, nullptr, ready ? nullptr : &second);
      if (signal == SIGTERM || signal == SIGINT) return absl::OkStatus();
    }
  }

  // False if accepted requests had to be refused or abandoned.
  bool Stop(Clock::duration delay, Clock::duration patience) {
    NotifySystemd("STOPPING=1");
    core_.WithdrawReadiness();
    if (grpc_) grpc_->SetServing(false);
    std::this_thread::sleep_for(delay);
    // A proxy tries another server after a refused connection, but not after a refused request.
    if (grpc_) grpc_->TurnAway();
    if (http_) http_->TurnAway();
    models_.Hurry();
    std::this_thread::sleep_for(kTransitTime);
    core_.BeginShutdown();
    const bool drained = core_.AwaitAnswers(Clock::now() + patience);
    models_.RefuseWaiting(absl::UnavailableError("Server exiting"));
    return drained;
  }

  void CloseListeners() {
    const Clock::time_point deadline = Clock::now() + kFlushTime;
    core_.AwaitAnswers(kNever);
    if (grpc_) grpc_->Stop(deadline);
    if (http_) http_->Stop(deadline);
    if (metrics_) metrics_->Stop(deadline);
  }

 private:
  const DaemonOptions options_;
  ModelCache models_;
  Core core_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<HttpServer> metrics_;
  ProtocolRoutes routes_{&core_};  // Its threads hold connections, so it goes before the servers.
};

}  // namespace

void PrepareProcess() {
  const sigset_t signals = AwaitedSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signal(SIGPIPE, SIG_IGN);

  static absl::NoDestructor<LibraryLog> library_log;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(library_log.get());

  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // By default each image would be mapped, faulted in page by page, and unmapped again.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_ARENA_MAX, 16);  // Each keeps that much, and by default there are eight for each core.
}

int RunDaemon(Repository repository, std::vector<Host*> hosts, DaemonOptions options) {
  options.models.on_change = [main = pthread_self()] { pthread_kill(main, kWakeSignal); };
  const Clock::duration exit_delay = options.exit_delay;
  const Clock::duration exit_timeout = options.exit_timeout;
  auto daemon =
      std::make_unique<Daemon>(std::move(repository), std::move(hosts), std::move(options));
  absl::Status status = daemon->Start();
  if (status.ok()) status = daemon->Watch();
  if (status.ok()) Log(Severity::kInfo, "stopping");
  if (!(status.ok() ? daemon->Stop(exit_delay, exit_timeout) : daemon->Stop({}, kFlushTime))) {
    status.Update(absl::DeadlineExceededError("requests were still open at --exit-timeout-secs"));
  }
  if (!status.ok()) Log(Severity::kError, status.message());
  const int code = status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;

  std::future<void> teardown = std::async(std::launch::async, [&] {
    daemon->CloseListeners();
    daemon.reset();
  });
  if (teardown.wait_for(kFlushTime + kTeardownTime) == std::future_status::timeout)
    std::_Exit(code);
  return code;
}

}  // namespace inferd::server
