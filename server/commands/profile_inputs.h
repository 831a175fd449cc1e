// The inputs that `inferd profile` runs a model on.

#ifndef INFERD_SERVER_COMMANDS_PROFILE_INPUTS_H_
#define INFERD_SERVER_COMMANDS_PROFILE_INPUTS_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/signature.h"
#include "engine/graph/tensor.h"

namespace inferd {

// The sizes of each case's inputs, from flags as in ProfileOptions. An input that no flag names
// takes its `example`, with the sizes that it shares with named inputs changed as theirs were.
absl::StatusOr<std::vector<std::vector<Dims>>> ChooseShapes(const Signature& signature,
                                                            std::span<const Dims> example,
                                                            std::span<const std::string> shapes,
                                                            std::span<const std::string> files);

// One case's inputs, read from their files or else generated. Generated integers are below
// `integer_limit`, except that masks are all ones.
absl::StatusOr<std::vector<Tensor>> MakeInputs(const Signature& signature,
                                               std::span<const Dims> dims,
                                               std::span<const std::string> files,
                                               size_t case_number, int integer_limit);

}  // namespace inferd

#endif  // INFERD_SERVER_COMMANDS_PROFILE_INPUTS_H_
