#include "backends/probe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

#include "absl/time/clock.h"

namespace inferd {
namespace {

// Ends the child's answer. The end of the pipe comes later, since a driver is slow to shut down.
constexpr char kEnd = '\0';

struct Writer {
  template <typename T>
  void operator()(const T& number) {
    stream << static_cast<int64_t>(number) << ' ';
  }
  void operator()(const std::string& text) { stream << std::quoted(text) << ' '; }

  std::ostringstream stream;
};

struct Reader {
  template <typename T>
  void operator()(T& number) {
    int64_t value = 0;
    stream >> value;
    number = static_cast<T>(value);
  }
  void operator()(std::string& text) { stream >> std::quoted(text); }

  std::istringstream stream;
};

// These run in both directions: `field` either writes its argument or reads into it.
template <typename T>
void TransferSize(auto& field, std::vector<T>& items) {
  size_t size = items.size();
  field(size);
  items.resize(size);
}

void Transfer(auto& field, std::vector<DeviceListing>& listings) {
  const auto fields = [&](auto&... values) { (field(values), ...); };
  TransferSize(field, listings);
  for (DeviceListing& listing : listings) {
    DeviceInfo& info = listing.info;
    absl::StatusCode code = listing.usable.code();
    std::string message(listing.usable.message());
    fields(listing.index, code, message, info.backend, info.name, info.driver, info.uuid,
           info.is_cpu, info.has_fp64, info.compute_units, info.memory_bytes, info.max_buffer_bytes,
           info.max_buffers, info.max_threads, info.max_shared_bytes, info.subgroup_size,
           info.max_groups_per_axis, info.fp16_fragment.m, info.fp16_fragment.n,
           info.fp16_fragment.k);
    listing.usable = absl::Status(code, message);
    TransferSize(field, info.extensions);
    for (Extension& extension : info.extensions) field(extension);
  }
}

[[noreturn]] void Answer(int pipe, std::vector<DeviceListing> listings) {
  Writer writer;
  Transfer(writer, listings);
  dprintf(pipe, "%s%c", writer.stream.str().c_str(), kEnd);
  _exit(0);  // Exit handlers and buffered output belong to the parent.
}

}  // namespace

Probe::Probe(const std::function<std::vector<DeviceListing>()>& list) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    started_ = absl::ErrnoToStatus(errno, "cannot create a pipe");
    return;
  }
  pipe_ = ends[0];
  child_ = fork();
  if (child_ == 0) Answer(ends[1], list());
  if (child_ < 0) started_ = absl::ErrnoToStatus(errno, "cannot start a process");
  close(ends[1]);
}

Probe::~Probe() {
  if (pipe_ >= 0) close(pipe_);
  if (child_ <= 0) return;
  kill(child_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
}

absl::StatusOr<std::vector<DeviceListing>> Probe::Result(absl::Time deadline) {
  if (!started_.ok()) return started_;
  std::string answer;
  while (!answer.ends_with(kEnd)) {
    pollfd request{.fd = pipe_, .events = POLLIN};
    const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
    const int ready = ppoll(&request, 1, &left, nullptr);
    if (ready == 0) return absl::DeadlineExceededError("a driver hung while listing its devices");
    std::array<char, 4096> block{};
    const ssize_t size = ready < 0 ? -1 : read(pipe_, block.data(), block.size());
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) return absl::UnavailableError("a driver crashed while listing its devices");
    answer.append(block.data(), size);
  }
  Reader reader{std::istringstream(answer)};
  std::vector<DeviceListing> listings;
  Transfer(reader, listings);
  return listings;
}

}  // namespace inferd
