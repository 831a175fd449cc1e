// Spells single elements, and the functions on them, in the kernel dialect.

#ifndef INFERD_ENGINE_KERNELS_MATH_SCALAR_MATH_H_
#define INFERD_ENGINE_KERNELS_MATH_SCALAR_MATH_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/dtype.h"
#include "engine/graph/fn.h"
#include "engine/graph/tensor.h"

namespace inferd {

// The dialect's type that holds an element: bool, int, uint, i64, u64, float or double. Narrower
// integers are held extended, and fp16 and bf16 as float.
std::string_view RegisterType(DType type);

// Element `index` of `tensor`, exactly.
std::string Literal(const Tensor& tensor, int64_t index = 0);

// The result of folding nothing with kAdd, kMul, kMin or kMax.
std::string IdentityLiteral(Fn fn, DType type);

// Writes the expressions of one kernel, and collects the functions that they call. Operands must be
// names or literals, since they may be repeated. Results need no parentheses around them.
class ScalarMath {
 public:
  enum class Accuracy {
    kSingle,  // Within a few ulp of fp32. math_library.h has the bounds.
    kHalf,    // Enough for a result that is stored as fp16, and cheaper.
  };
  explicit ScalarMath(Accuracy accuracy) : accuracy_(accuracy) {}

  // `operand_type` is that of the last operand.
  std::string Apply(Fn fn, DType result_type, DType operand_type,
                    std::span<const std::string> operands);

  // The bits of `value`, rounded to nearest even if it is fp16 or bf16: the low bits of a uint
  // whose other bits are zero, or a u64 for 8-byte types. FromBits() is the inverse.
  std::string ToBits(DType type, const std::string& value);
  std::string FromBits(DType type, const std::string& bits);

  // For KernelSource::functions.
  std::string Definitions() const;

 private:
  std::string Cast(DType from, DType to, const std::string& value);
  std::string ApplyToFloats(Fn fn, DType type, std::span<const std::string> operands);
  std::string ApplyToIntegers(Fn fn, DType type, std::span<const std::string> operands);
  std::string ApplyToBools(Fn fn, std::span<const std::string> operands);

  // Applies `fn` in the type `wider`, and casts the result back to `type`.
  std::string ApplyAs(DType wider, Fn fn, DType type, std::span<const std::string> operands);

  // A call to the library's function `stem` for the register type of `type`.
  std::string Call(std::string_view stem, DType type, std::span<const std::string> operands);

  Accuracy accuracy_;
  std::vector<std::string> called_;  // Names of library functions.
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_MATH_SCALAR_MATH_H_
