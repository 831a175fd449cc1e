// Which variants a model needed, as text for the cache folder.

#ifndef INFERD_ENGINE_RUNTIME_SAVED_VARIANTS_H_
#define INFERD_ENGINE_RUNTIME_SAVED_VARIANTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "engine/onnx/onnx_model.h"

namespace inferd {

struct SavedVariant {
  Example example;
  bool without_fp16 = false;

  std::string ToString() const;  // One line.
};

// Skips the lines that ToString() could not have written.
std::vector<SavedVariant> ParseSavedVariants(std::string_view text);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_SAVED_VARIANTS_H_
