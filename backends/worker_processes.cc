#include "backends/worker_processes.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <span>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace inferd {
namespace {

// A message is its length and then its bytes. `call` is send or recv, which may do only a part.
template <typename Byte>
bool Transfer(int socket, std::span<Byte> bytes, auto call) {
  while (!bytes.empty()) {
    const ssize_t done = call(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (done > 0) {
      bytes = bytes.subspan(done);
    } else if (done == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool Send(int socket, std::string_view message) {
  const uint64_t size = message.size();
  return Transfer(socket, std::as_bytes(std::span(&size, 1)), send) &&
         Transfer(socket, std::span(message), send);
}

std::optional<std::string> Receive(int socket) {
  uint64_t size = 0;
  if (!Transfer(socket, std::as_writable_bytes(std::span(&size, 1)), recv)) return std::nullopt;
  std::string message(size, '\0');
  if (!Transfer(socket, std::span(message), recv)) return std::nullopt;
  return message;
}

}  // namespace

// Its standard input is a socket that carries both jobs and answers.
class WorkerProcesses::Worker {
 public:
  explicit Worker(std::string argument) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    // A worker that held a listening socket would keep the port taken.
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    const std::array<char*, 3> arguments = {program_invocation_name, argument.data(), nullptr};
    pid_t child = 0;
    if (posix_spawn(&child, "/proc/self/exe", &actions, nullptr, arguments.data(), environ) == 0) {
      reaper_ = std::jthread([child] { TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0)); });
    }
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }
  ~Worker() {
    if (socket_ >= 0) close(socket_);
  }

  std::optional<std::string> Ask(std::string_view job) const {
    return Send(socket_, job) ? Receive(socket_) : std::nullopt;
  }

 private:
  int socket_ = -1;
  std::jthread reaper_;
};

WorkerProcesses::WorkerProcesses(std::string argument, int most)
    : argument_(std::move(argument)), places_(most) {}

WorkerProcesses::~WorkerProcesses() = default;

std::unique_ptr<WorkerProcesses::Worker> WorkerProcesses::TakeIdle() {
  const MutexLock lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::unique_ptr<Worker> worker = std::move(idle_.back());
  idle_.pop_back();
  return worker;
}

std::optional<std::string> WorkerProcesses::Run(std::string_view job) {
  // Past this many, workers cannot run here at all, as on a GPU that admits one process.
  constexpr int kMostFailures = 8;
  places_.acquire();
  const absl::Cleanup release = [this] { places_.release(); };
  while (failures_ < kMostFailures) {
    std::unique_ptr<Worker> worker = TakeIdle();
    const bool is_new = worker == nullptr;
    if (is_new) worker = std::make_unique<Worker>(argument_);
    if (std::optional<std::string> answer = worker->Ask(job)) {
      failures_ = 0;
      const MutexLock lock(mutex_);
      idle_.push_back(std::move(worker));
      return answer->empty() ? std::nullopt : std::move(answer);
    }
    // An idle one may just have left.
    if (!is_new) continue;
    ++failures_;
    break;
  }
  return std::nullopt;
}

void ServeJobs(absl::FunctionRef<std::string(const std::string& job)> work,
               absl::Duration patience) {
  pollfd request{.fd = STDIN_FILENO, .events = POLLIN};
  while (poll(&request, 1, static_cast<int>(absl::ToInt64Milliseconds(patience))) > 0) {
    const std::optional<std::string> job = Receive(STDIN_FILENO);
    if (!job || !Send(STDIN_FILENO, work(*job))) return;
  }
}

}  // namespace inferd
