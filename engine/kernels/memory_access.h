#ifndef INFERD_ENGINE_KERNELS_MEMORY_ACCESS_H_
#define INFERD_ENGINE_KERNELS_MEMORY_ACCESS_H_

#include <span>
#include <string>
#include <vector>

#include "engine/graph/dtype.h"
#include "engine/graph/expr.h"
#include "engine/kernels/math/scalar_math.h"
#include "engine/kernels/writer.h"

namespace inferd {

inline constexpr int kVectorBytes = 16;  // The widest load or store.

// Elements packed into uints, as they lie in memory.
using Words = std::vector<std::string>;

// Some elements of a kernel's buffer, one for each lane.
struct Address {
  std::string buffer;
  DType dtype = DType::kF32;
  Expr offset;  // In elements.
  int width = 1;

  // How many bytes of the lanes one aligned access can move, or 0 if not even a word.
  int VectorBytes() const;
};

// The largest power of two up to `limit` that provably divides `e`.
int PowerOfTwoDividing(const Expr& e, int limit);

// Prints loads and stores, each as wide as its address allows.
class MemoryAccess {
 public:
  MemoryAccess(KernelWriter* code, ScalarMath* math) : code_(*code), math_(*math) {}

  // Gives zeros, and touches no memory, where a non-empty `test` fails.
  Lanes Load(const Address& address, const std::string& test = "");
  Words LoadWords(const Address& address, const std::string& test);  // Needs VectorBytes() > 0.

  // Starts the loads that a later Load() of this address would, in PTX that the compiler leaves in
  // place. Returns the registers that they fill.
  Words Preload(const Address& address);

  void Store(const Address& address, const Lanes& values);

  // The values must fill whole words.
  Words Pack(DType type, const Lanes& values);
  Lanes Unpack(DType type, std::span<const std::string> words);

  // Between four words and a u32x4.
  static std::string Join(std::span<const std::string> words);
  static Words Split(const std::string& vector, int count = 4);

 private:
  Words Read(const std::string& buffer, int bytes, const Expr& index, const std::string& test);
  void Write(const std::string& buffer, int bytes, const Expr& index,
             std::span<const std::string> words);

  KernelWriter& code_;
  ScalarMath& math_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_MEMORY_ACCESS_H_
