// A kernel in inferd's dialect: the part of C that GLSL and OpenCL C share, plus the names below,
// which each backend spells in its own language.
//
//   Types        bool int uint float i64 u64 u32x2 u32x4 (fields x, y, z, w), and double where
//                DeviceInfo::has_fp64. Arrays of these. No pointers, no implicit conversions.
//   Conversions  CAST(type, x) converts a value; with bool use ?: and != instead.
//                AS_FLOAT(uint) AS_UINT(float) AS_DOUBLE(u64) AS_U64(double) keep the bits.
//                MAKE_U32X2(x, y) MAKE_U32X4(x, y, z, w) MAKE_U64(low, high) take uints.
//   Halves       HALF_LOW(uint) HALF_HIGH(uint) give floats. PACK_HALVES(low, high) rounds two
//                floats to nearest even, overflowing to infinity.
//   Memory       LOAD_x(buffer, index) and STORE_x(buffer, index, value), for x in U8 U16 U32
//                (all carried in a uint), U32X2 and U32X4. `index` is an int that counts units of
//                x. Buffers are named b0, b1, ... and scalars (ints) s0, s1, ...
//                ATOMIC_OR_U32(buffer, index, bits) is a statement.
//   Threads      THREAD_ID and GROUP_ID are ints. BARRIER() orders the workgroup's shared memory;
//                MEMORY_BARRIER() orders its buffer accesses as well.
//                Where DeviceInfo::subgroup_size > 0, a subgroup is that many consecutive threads,
//                and SHUFFLE_XOR(float, int mask) reads from thread THREAD_ID ^ mask in it.
//                AWAIT_EARLIER() is for chained kernels, and does nothing in others.
//   Arithmetic   + - * / and, on floats, fma floor ceil trunc sqrt exp2 log2 ROUND_EVEN RSQRT FABS
//                FMIN FMAX isnan isinf; min and max on ints. FMIN and FMAX may drop a NaN.
//                APPROX_EXP2 and APPROX_DIVIDE(a, b) are the hardware's few-ulp forms.
//                A float declared PRECISE is computed as written: not reassociated, not fused.
//   Other        FUNCTION precedes a function definition. UNROLL or NO_UNROLL precedes a `for`.

#ifndef INFERD_BACKENDS_KERNEL_SOURCE_H_
#define INFERD_BACKENDS_KERNEL_SOURCE_H_

#include <string>
#include <vector>

namespace inferd {

// What a kernel uses beyond the dialect. A device takes those in DeviceInfo::extensions.
enum class Extension {
  kNone,
  // GL_KHR_cooperative_matrix and float16_t, in full subgroups of DeviceInfo::subgroup_size.
  kCooperativeMatrix,
  // Inline PTX for sm_80 and later. Buffers are `global uchar*`, and PTX_SHARED is the int address
  // of KernelSource::ptx_shared_bytes of shared memory, aligned to 1024.
  kPtx,
  // As kPtx, and text between "/*@" and "@*/" in an asm string is assembled for sm_90a.
  kPtxHopper,
};

// An array that a workgroup shares.
struct SharedArray {
  std::string type;
  std::string name;
  int length = 0;
};

// The workgroups of a chained kernel that a compute unit should have room for: while one works,
// another gets ready for the next dispatch.
inline constexpr int kChainGroupsPerUnit = 2;

struct KernelSource {
  std::string name;       // An identifier of the compiler's choosing, never a user's text.
  std::string functions;  // Definitions that `body` calls. They see no buffers or shared arrays.
  std::string body;       // The statements of the entry point.
  std::vector<SharedArray> shared;
  int num_buffers = 0;
  int num_scalars = 0;
  int threads = 1;  // Per workgroup.
  Extension extension = Extension::kNone;
  int ptx_shared_bytes = 0;  // With kPtxHopper, past DeviceInfo::max_shared_bytes if need be.

  // Lets a backend start a dispatch of this kernel before the one before it has ended. All threads
  // must then pass AWAIT_EARLIER() before they touch a buffer that any dispatch writes.
  bool chained = false;
};

}  // namespace inferd

#endif  // INFERD_BACKENDS_KERNEL_SOURCE_H_
