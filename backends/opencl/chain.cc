#include "backends/opencl/chain.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace inferd::opencl {
namespace {

// Only the first thread of a workgroup calls these. Barriers extend their order to the others.
constexpr std::string_view kSignals = R"cl(
FUNCTION int acquire(global int* counter) {
  int seen;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  return seen;
}
// Whether all workgroups are running. One that tires of waiting closes the roll for the others too.
FUNCTION bool roll_call(global int* roll) {
  const int patience = 12;  // A few microseconds, in which an idle GPU starts all workgroups.
  const int closed = 1 << 30;
  const int groups = get_num_groups(0);
  int seen = atomic_inc(roll) + 1;
  for (int polls = 0; seen < groups; ++polls) {
    seen = polls < patience ? acquire(roll) : atomic_cmpxchg(roll, seen, closed);
  }
  return seen == groups;
}
FUNCTION void count_one(global int* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" : : "l"(counter) : "memory");
}
)cl";

// OpenCL's barrier becomes bar.sync, which lets a warp pass when any of its threads arrives. In
// this loop the assembler does not always rejoin a warp that has split, so each thread must count.
constexpr std::string_view kSpellings = R"cl(
#undef BARRIER
#undef MEMORY_BARRIER
#define BARRIER() asm volatile("barrier.sync 0;" : : : "memory")
#define MEMORY_BARRIER() BARRIER()
#undef GROUP_ID
#undef AWAIT_EARLIER
#define GROUP_ID (number - first)
#define NEXT_NUMBER counters
#define ROLL (counters + 32)
#define DONE (counters + 64)
#define GONE (counters + 96)
#define AWAIT_EARLIER() while (THREAD_ID == 0 && first > 0 && acquire(DONE) < first) {} MEMORY_BARRIER()
)cl";

// Nothing waits for the last dispatch, so it does not count itself done. The last workgroup to
// leave resets the counters.
constexpr std::string_view kLoop = R"cl(
local u64 bases[%1$d];
local int drawn;
local int all_here;
if (THREAD_ID == 0) { %2$s }
if (THREAD_ID == get_local_size(0) - 1) all_here = roll_call(ROLL);
BARRIER();
const bool in_turn = all_here != 0;
const int groups = get_num_groups(0);
int row = 1;
int first = 0;
for (int number = get_group_id(0);; number += groups) {
if (!in_turn) {
  if (THREAD_ID == get_local_size(0) - 1) drawn = atomic_inc(NEXT_NUMBER);
  BARRIER();
  number = drawn;
}
if (number >= table.words[0]) break;
for (; number >= table.words[row]; row += %3$d) first = table.words[row];
%4$s
{
%5$s
}
MEMORY_BARRIER();
if (THREAD_ID == 0 && table.words[row] < table.words[0]) count_one(DONE);
}
if (THREAD_ID == 0 && atomic_inc(GONE) == groups - 1) *NEXT_NUMBER = *ROLL = *DONE = *GONE = 0;
)cl";

}  // namespace

bool Chain::Add(const Dispatch& dispatch) {
  static_assert(kMaxBuffers <= 1 << kIndexBits);
  const std::vector<int32_t>& scalars = dispatch.scalars;
  const auto same =
      std::search(table_.begin() + scalars_begin_, table_.end(), scalars.begin(), scalars.end());
  const int64_t scalars_at = same != table_.end()
                                 ? same - table_.begin()
                                 : static_cast<int64_t>(scalars_begin_) - std::ssize(scalars);
  const int64_t room = std::min<int64_t>(scalars_at, scalars_begin_);

  std::vector<Buffer*> buffers = buffers_;
  std::vector<int32_t> row = {0, static_cast<int32_t>(scalars_at)};
  for (const BufferOffset& place : dispatch.buffers) {
    const size_t index = std::ranges::find(buffers, place.buffer) - buffers.begin();
    row.push_back(static_cast<int32_t>(place.offset / kBufferAlignment << kIndexBits | index));
    if (index == buffers.size()) buffers.push_back(place.buffer);
  }
  if (kernel_ != nullptr &&
      (dispatch.kernel != kernel_ || buffers.size() > kMaxBuffers ||
       std::cmp_greater(rows_end_ + row.size(), room) ||
       dispatch.groups > std::numeric_limits<int32_t>::max() / 2 - groups())) {
    return false;
  }
  kernel_ = dispatch.kernel;
  buffers_ = std::move(buffers);
  row[0] = table_[0] += dispatch.groups;
  std::ranges::copy(row, table_.begin() + rows_end_);
  std::ranges::copy(scalars, table_.begin() + scalars_at);
  rows_end_ += row.size();
  scalars_begin_ = room;
  return true;
}

std::string ChainDefinitions() {
  return absl::StrCat(kSignals, kSpellings, "typedef struct { int words[", Chain::Table().size(),
                      "]; } Table;\n");
}

std::string ChainParameters() {
  std::string text = "global int* counters, const Table table";
  for (int i = 0; i < Chain::kMaxBuffers; ++i) absl::StrAppend(&text, ", global uchar* base", i);
  return text;
}

std::string ChainLoop(const KernelSource& source) {
  std::string bases;
  for (int i = 0; i < Chain::kMaxBuffers; ++i) {
    absl::StrAppendFormat(&bases, "bases[%1$d] = (u64)base%1$d; ", i);
  }
  std::string arguments;
  int word = 2;
  for (int i = 0; i < source.num_buffers; ++i, ++word) {
    absl::StrAppendFormat(
        &arguments,
        "global uchar* const b%1$d = (global uchar*)(bases[table.words[row + %2$d] & %3$d] + "
        "(u64)((uint)table.words[row + %2$d] >> %4$d) * %5$d);\n",
        i, word, (1 << Chain::kIndexBits) - 1, Chain::kIndexBits, kBufferAlignment);
  }
  for (int i = 0; i < source.num_scalars; ++i) {
    absl::StrAppendFormat(&arguments,
                          "const int s%1$d = table.words[table.words[row + 1] + %1$d];\n", i);
  }
  return absl::StrFormat(kLoop, Chain::kMaxBuffers, bases, word, arguments, source.body);
}

}  // namespace inferd::opencl
