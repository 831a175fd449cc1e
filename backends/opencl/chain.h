// Runs many dispatches of one kernel in a single launch, since a launch costs the host more time
// than a small kernel takes.
//
// The workgroups of all the dispatches are numbered in order. Each real workgroup draws the next
// number, waits until all workgroups of earlier dispatches are done, and does that one's work. It
// waits only for numbers that running workgroups have drawn, so unlike a barrier across the grid
// this cannot deadlock, however few workgroups the device runs at once.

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
  // The number of workgroups, the first of the last dispatch, then for each dispatch: the end of
  // its workgroups, an index and an offset for each buffer, and the scalars.
  Table table_{};
  size_t used_ = 2;
};

// The parts of a chained kernel's text. `body` runs once for each number that a workgroup draws.
std::string ChainDefinitions();
std::string ChainParameters();
std::string ChainLoop(const KernelSource& source);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_CHAIN_H_
