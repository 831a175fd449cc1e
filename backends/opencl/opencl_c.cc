#include "backends/opencl/opencl_c.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "backends/common.h"
#include "backends/opencl/chain.h"

namespace inferd::opencl {
namespace {

constexpr std::string_view kSpellings = R"cl(
typedef long i64;
typedef ulong u64;
typedef uint2 u32x2;
typedef uint4 u32x4;
#define CAST(type, x) ((type)(x))
#define AS_FLOAT(x) as_float(x)
#define AS_UINT(x) as_uint(x)
#define AS_DOUBLE(x) as_double(x)
#define AS_U64(x) as_ulong(x)
#define MAKE_U32X2(x, y) ((uint2)(x, y))
#define MAKE_U32X4(x, y, z, w) ((uint4)(x, y, z, w))
#define MAKE_U64(low, high) ((ulong)(uint)(high) << 32 | (ulong)(uint)(low))
#define LOAD_U8(b, i) ((uint)(b)[i])
#define LOAD_U16(b, i) ((uint)((global ushort*)(b))[i])
#define LOAD_U32(b, i) (((global uint*)(b))[i])
#define LOAD_U32X2(b, i) (((global uint2*)(b))[i])
#define LOAD_U32X4(b, i) (((global uint4*)(b))[i])
#define STORE_U8(b, i, x) (b)[i] = (uchar)(x)
#define STORE_U16(b, i, x) ((global ushort*)(b))[i] = (ushort)(x)
#define STORE_U32(b, i, x) ((global uint*)(b))[i] = (x)
#define STORE_U32X2(b, i, x) ((global uint2*)(b))[i] = (x)
#define STORE_U32X4(b, i, x) ((global uint4*)(b))[i] = (x)
#define ATOMIC_OR_U32(b, i, x) atomic_or((volatile global uint*)(b) + (i), (uint)(x))
#define THREAD_ID ((int)get_local_id(0))
#define GROUP_ID ((int)get_group_id(0))
#define AWAIT_EARLIER()
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define MEMORY_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ROUND_EVEN rint
#define RSQRT rsqrt
#define FABS fabs
#define FMIN fmin
#define FMAX fmax
#define PRECISE
#define FUNCTION static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
)cl";

constexpr std::string_view kPortableSpellings = R"cl(
#define APPROX_EXP2 exp2
#define APPROX_DIVIDE(a, b) ((a) / (b))
FUNCTION float HALF_LOW(uint x) { ushort h = (ushort)x; return vload_half(0, (const half*)&h); }
FUNCTION float HALF_HIGH(uint x) { return HALF_LOW(x >> 16); }
)cl";

constexpr std::string_view kPortablePack = R"cl(
FUNCTION uint PACK_HALVES(float low, float high) {
  ushort l, h;
  vstore_half_rte(low, 0, (half*)&l);
  vstore_half_rte(high, 0, (half*)&h);
  return (uint)h << 16 | l;
}
)cl";

constexpr std::string_view kPtxSpellings = R"cl(
FUNCTION float APPROX_EXP2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
FUNCTION float APPROX_DIVIDE(float a, float b) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(b));
  return a * y;
}
FUNCTION float HALF_LOW(uint x) {
  float y;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low;}" : "=f"(y) : "r"(x));
  return y;
}
FUNCTION float HALF_HIGH(uint x) {
  float y;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high;}" : "=f"(y) : "r"(x));
  return y;
}
FUNCTION float SHUFFLE_XOR(float x, int mask) {
  float y;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(y) : "f"(x), "r"(mask));
  return y;
}
)cl";

constexpr std::string_view kSm80Pack = R"cl(
FUNCTION uint PACK_HALVES(float low, float high) {
  uint y;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(low), "f"(high));
  return y;
}
)cl";

// The first build of a kPtxHopper kernel is wanted only for its PTX, but the driver also assembles
// it. Opening with this leaves the assembler nothing to optimise. The compiler cannot see into it.
constexpr std::string_view kFirstBuildExit = "exit; /*first build*/";

// `restrict` lets loads move ahead of stores. Work in place stays right as long as each element
// is read only by the thread that overwrites it, and feeds that store.
std::string Parameters(const KernelSource& source) {
  std::vector<std::string> parameters;
  for (int i = 0; i < source.num_buffers; ++i) {
    parameters.push_back(
        absl::StrFormat("global uchar* restrict b%d_base, ulong b%d_offset", i, i));
  }
  for (int i = 0; i < source.num_scalars; ++i) parameters.push_back(absl::StrCat("int s", i));
  return absl::StrJoin(parameters, ", ");
}

std::string PlainBody(const KernelSource& source) {
  std::string text;
  for (int i = 0; i < source.num_buffers; ++i) {
    absl::StrAppendFormat(&text, "global uchar* const b%d = b%d_base + b%d_offset;\n", i, i, i);
  }
  return text + source.body;
}

// OpenCL's own local memory stops at 48 KiB, and so does that of the first build for Hopper.
std::string DeclarePtxShared(const KernelSource& source) {
  const std::string declaration = absl::StrFormat(
      ".shared .align 1024 .b8 ptx_shared[%d]; mov.u32 %%0, ptx_shared;", source.ptx_shared_bytes);
  return absl::StrFormat("int PTX_SHARED;\nasm volatile(\"%s\" : \"=r\"(PTX_SHARED));\n",
                         source.extension == Extension::kPtxHopper
                             ? absl::StrCat("mov.u32 %0, 0; /*@ ", declaration, " @*/")
                             : declaration);
}

}  // namespace

std::string EntryPoint(const KernelSource& source) { return absl::StrCat("inferd_", source.name); }

std::string ToOpenClC(const KernelSource& source, int sm, bool has_fp64) {
  std::string text;
  if (has_fp64) text += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
  // OpenCL C cannot mark a single variable.
  if (Mentions(source, "PRECISE")) text += "#pragma OPENCL FP_CONTRACT OFF\n";
  absl::StrAppend(&text, kSpellings, sm > 0 ? kPtxSpellings : kPortableSpellings,
                  sm >= 80 ? kSm80Pack : kPortablePack, source.functions);

  const bool chained = RunsAsChain(source, sm);
  if (chained) text += ChainDefinitions();
  absl::StrAppendFormat(
      &text, "\nkernel __attribute__((reqd_work_group_size(%d, 1, 1)))\nvoid %s(%s) {\n",
      source.threads, EntryPoint(source), chained ? ChainParameters() : Parameters(source));
  for (const SharedArray& array : source.shared) {
    absl::StrAppendFormat(&text, "local %s %s[%d] __attribute__((aligned(16)));\n", array.type,
                          array.name, array.length);
  }
  if (source.extension == Extension::kPtxHopper) {
    absl::StrAppend(&text, "asm volatile(\"", kFirstBuildExit, "\");\n");
  }
  if (source.ptx_shared_bytes > 0) text += DeclarePtxShared(source);
  absl::StrAppend(&text, chained ? ChainLoop(source) : PlainBody(source), "\n}\n");
  return text;
}

absl::StatusOr<std::string> RetargetToHopper(std::string_view ptx) {
  ptx = ptx.substr(0, ptx.find('\0'));
  if (!absl::StrContains(ptx, ".target sm_90") || !absl::StrContains(ptx, kFirstBuildExit)) {
    return absl::UnimplementedError("the driver's binary is not PTX for sm_90 with its comments");
  }
  return absl::StrReplaceAll(ptx, {{".target sm_90a", ".target sm_90a"},  // The longer match wins.
                                   {".target sm_90", ".target sm_90a"},
                                   {kFirstBuildExit, ""},
                                   {"/*@", ""},
                                   {"@*/", ""}});
}

}  // namespace inferd::opencl
