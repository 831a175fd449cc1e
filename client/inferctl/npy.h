// NumPy's .npy format.

#ifndef INFERD_CLIENT_INFERCTL_NPY_H_
#define INFERD_CLIENT_INFERCTL_NPY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/tensor.h"

namespace inferd::client {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads booleans, integers and floats, in C or Fortran order and of either endianness.
absl::StatusOr<Tensor> DecodeNpy(std::string_view file);

// NumPy has no BF16, which is widened to FP32. BYTES become fixed-width byte strings.
std::string EncodeNpy(const Tensor& tensor);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_NPY_H_
