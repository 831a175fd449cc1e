#ifndef INFERD_ENGINE_KERNELS_FAULT_WATCH_H_
#define INFERD_ENGINE_KERNELS_FAULT_WATCH_H_

#include <string>
#include <string_view>

#include "engine/kernels/writer.h"

namespace inferd {

// Keeps in registers what goes wrong in a kernel, and sets the fault word at its end.
class FaultWatch {
 public:
  explicit FaultWatch(KernelWriter* code) : code_(*code) {}

  // An index is out of range unless the bool `valid` holds.
  void CheckIndex(std::string_view valid);

  // These floats are about to be rounded to fp16.
  void CheckNarrowing(const Lanes& values, bool allow_infinities);

  // Call it last. Returns whether the kernel needs `fault_word`, the name of a buffer.
  bool Report(std::string_view fault_word);

 private:
  KernelWriter& code_;
  std::string bad_index_;  // Whether an index was clamped.
  std::string peak_;       // The largest magnitude that was narrowed.
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_FAULT_WATCH_H_
