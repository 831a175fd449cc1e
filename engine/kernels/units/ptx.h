#ifndef INFERD_ENGINE_KERNELS_UNITS_PTX_H_
#define INFERD_ENGINE_KERNELS_UNITS_PTX_H_

#include <memory>
#include <span>
#include <string>

#include "engine/kernels/emitter.h"

namespace inferd {

// A matrix in shared memory, as wgmma sees it: panels of lines that are `line_bytes` long (32, 64
// or 128), whose 16-byte chunks are swizzled.
struct SharedMatrix {
  std::string address;  // Of its first element, in bytes.
  int line_bytes = 128;
  int panel_bytes = 0;
  bool transposed = false;  // A line is a term, not a row or column of the product.
};

// The PTX instructions that inferd uses, under PTX's rules. Shared memory is addressed in bytes.
class Ptx {
 public:
  // The real instructions if the device takes them. Otherwise OpenCL C that does the same slowly,
  // so that the indexing around them can be tested without a GPU.
  static std::unique_ptr<Ptx> Create(Emitter* emitter, DType operand_type);
  virtual ~Ptx() = default;

  // The kernel's one block of shared memory, aligned to kSwizzleBytes. Returns its address.
  virtual std::string DeclareShared(int bytes, bool hopper) = 0;
  virtual void StoreShared(const std::string& address, const Words& words) = 0;

  // cp.async of 16 bytes, or of zeros where the test fails. What the workgroup will `reread` stays
  // in the L1 cache. Waiting leaves `pending` groups.
  virtual void CopyAsync(const std::string& address, const Located& source, bool reread) = 0;
  virtual void CommitCopies() = 0;
  virtual void WaitForCopies(int pending) = 0;

  // At most 8 floats of the thread whose number differs by `mask`, in the same warp.
  virtual Lanes ShuffleXor(const Lanes& values, int mask) = 0;

  // ldmatrix.x4, and mma.m16n8k16 on four sums. In tf32, this and wgmma have k8.
  virtual Words LoadMatrices(const std::string& address, bool transpose) = 0;
  virtual void Mma(const Lanes& sums, const Words& a, std::span<const std::string> b) = 0;

  // wgmma.m64nNk16, where N is twice the number of sums, with the fences around it.
  virtual void PublishSharedWrites() = 0;
  virtual void BeginWgmmas(const Lanes& sums, const Words& operands) = 0;
  virtual void Wgmma(const Lanes& sums, const SharedMatrix& a, const SharedMatrix& b) = 0;
  virtual void Wgmma(const Lanes& sums, const Words& a, const SharedMatrix& b) = 0;
  virtual void CommitWgmmas() = 0;
  virtual void WaitForWgmmas(int pending, const Lanes& sums) = 0;

  // Counts the caller in at counters[index], releasing its workgroup's writes. Returns a bool that
  // is true in the last of `count` callers, which acquires the others' and resets the counter.
  virtual std::string ArriveLast(const std::string& counters, const std::string& index,
                                 const std::string& count) = 0;

  // Loads 16 bytes that another workgroup of this launch wrote.
  virtual Words LoadCoherent(const std::string& buffer, const std::string& index) = 0;
};

std::unique_ptr<Ptx> NewPtxStandIns(Emitter* emitter, DType operand_type);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_UNITS_PTX_H_
