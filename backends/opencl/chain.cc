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
FUNCTION void await_count(global int* counter, int count) {
  int seen;
  do {
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  } while (seen < count);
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
#define DONE (counters + 64)
#define AWAIT_EARLIER() if (THREAD_ID == 0 && first > 0) await_count(DONE, first); MEMORY_BARRIER()
)cl";

// Nothing waits for the last dispatch, so it does not count itself done, and whoever draws the very
// last number can reset the counters.
constexpr std::string_view kLoop = R"cl(
local u64 bases[%1$d];
local int drawn;
if (THREAD_ID == 0) { %2$s }
int row = 2;
int first = 0;
for (;;) {
if (THREAD_ID == get_local_size(0) - 1) drawn = atomic_inc(NEXT_NUMBER);
BARRIER();
const int number = drawn;
if (number >= table.words[0]) break;
for (; number >= table.words[row]; row += %3$d) first = table.words[row];
%4$s
{
%5$s
}
MEMORY_BARRIER();
if (THREAD_ID == 0 && number < table.words[1]) count_one(DONE);
}
if (THREAD_ID == 0 && drawn == table.words[0] + get_num_groups(0) - 1) *NEXT_NUMBER = *DONE = 0;
)cl";

}  // namespace

bool Chain::Add(const Dispatch& dispatch) {
  std::vector<Buffer*> buffers = buffers_;
  std::vector<int32_t> row = {0};
  for (const BufferOffset& place : dispatch.buffers) {
    const auto known = std::ranges::find(buffers, place.buffer);
    row.push_back(static_cast<int32_t>(known - buffers.begin()));
    row.push_back(static_cast<int32_t>(place.offset / kBufferAlignment));
    if (known == buffers.end()) buffers.push_back(place.buffer);
  }
  row.insert(row.end(), dispatch.scalars.begin(), dispatch.scalars.end());
  if (kernel_ != nullptr &&
      (dispatch.kernel != kernel_ || buffers.size() > kMaxBuffers ||
       used_ + row.size() > table_.size() ||
       dispatch.groups > std::numeric_limits<int32_t>::max() / 2 - groups())) {
    return false;
  }
  kernel_ = dispatch.kernel;
  buffers_ = std::move(buffers);
  table_[1] = table_[0];
  row[0] = table_[0] += dispatch.groups;
  std::ranges::copy(row, table_.begin() + used_);
  used_ += row.size();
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
  int word = 1;
  for (int i = 0; i < source.num_buffers; ++i, word += 2) {
    absl::StrAppendFormat(
        &arguments,
        "global uchar* const b%d = (global uchar*)(bases[table.words[row + %d]] + "
        "(u64)table.words[row + %d] * %d);\n",
        i, word, word + 1, kBufferAlignment);
  }
  for (int i = 0; i < source.num_scalars; ++i, ++word) {
    absl::StrAppendFormat(&arguments, "const int s%d = table.words[row + %d];\n", i, word);
  }
  return absl::StrFormat(kLoop, Chain::kMaxBuffers, bases, word, arguments, source.body);
}

}  // namespace inferd::opencl
