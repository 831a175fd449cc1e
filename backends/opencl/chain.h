// Runs many dispatches of one kernel in a single launch, since a launch costs the host more time
// than a small kernel takes.
//
// The workgroups of all the dispatches are numbered in order. A real workgroup takes a number,
// waits until all workgroups of earlier dispatches are done, and does that one's work. The launch
// opens with a roll call. If every real workgroup answers, they take the numbers in turn, which
// spreads each dispatch evenly over the device. Otherwise each draws the next number from a
// counter. Either way it waits only for workgroups that are running, so unlike a barrier across the
// grid this cannot deadlock, however few workgroups the device runs at once.

#ifndef INFERD_BACKENDS_OPENCL_CHAIN_H_
#define INFERD_BACKENDS_OPENCL_CHAIN_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/common.h"
#include "backends/device.h"
#include "backends/kernel_source.h"

namespace inferd::opencl {

// PTX defines an order between workgroups, and OpenCL C 1.2 does not. `sm` is as in ToOpenClC().
inline bool RunsAsChain(const KernelSource& source, int sm) { return source.chained && sm >= 80; }

// The arguments of one launch of a chained kernel: counters, the table, then kMaxBuffers buffers.
class Chain {
 public:
  // Together these stay under 4 KiB, which NVIDIA's drivers have always taken.
  static constexpr int kMaxBuffers = kMaxBuffersPerKernel;
  using Table = std::array<int32_t, 940>;

  // A buffer's word has its index in the low bits, and its offset in units of kBufferAlignment.
  static constexpr int kIndexBits = 5;
  static constexpr int64_t kMaxBufferBytes = int64_t{kBufferAlignment} << (32 - kIndexBits);

  // Zeros before a launch, and again after it. Only one launch at a time may use them.
  static constexpr size_t kCounterBytes = 512;

  // Appends a dispatch, unless the launch has no room for it. The first always fits.
  bool Add(const Dispatch& dispatch);

  const Kernel* kernel() const { return kernel_; }
  const Table& table() const { return table_; }
  const std::vector<Buffer*>& buffers() const { return buffers_; }
  int32_t groups() const { return table_[0]; }

 private:
  const Kernel* kernel_ = nullptr;
  std::vector<Buffer*> buffers_;
  // The number of workgroups, then a row for each dispatch: the end of its workgroups, the position
  // of its scalars, and a word for each buffer. Scalars fill the table from the back, and
  // dispatches with the same ones share them.
  Table table_{};
  size_t rows_end_ = 1;
  size_t scalars_begin_ = table_.size();
};

// The parts of a chained kernel's text. `body` runs once for each number that a workgroup takes.
std::string ChainDefinitions();
std::string ChainParameters();
std::string ChainLoop(const KernelSource& source);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_CHAIN_H_
