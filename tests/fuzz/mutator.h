// Changes to a protobuf message that leave it one. Changes to its bytes seldom get past the parser.

#ifndef INFERD_TESTS_FUZZ_MUTATOR_H_
#define INFERD_TESTS_FUZZ_MUTATOR_H_

#include <google/protobuf/message.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace inferd {

enum class Format : uint8_t { kBinary, kText };

// The body of an LLVMFuzzerCustomMutator. The first `size` bytes of `room` are the input, which may
// hold a message of the type of `scratch`. Returns the new size.
size_t MutateMessage(google::protobuf::Message& scratch, Format format, std::span<uint8_t> room,
                     size_t size, unsigned seed);

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace inferd

#endif  // INFERD_TESTS_FUZZ_MUTATOR_H_
