// Finds the models that cannot afford split products, whose operands keep 16 bits of fp32's 24. One
// that magnifies rounding a hundredfold, as a vocoder does, would no longer give fp32's answers.

#ifndef INFERD_ENGINE_RUNTIME_SPLIT_CHECK_H_
#define INFERD_ENGINE_RUNTIME_SPLIT_CHECK_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "engine/onnx/onnx_model.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/model.h"
#include "engine/runtime/variants.h"

namespace inferd {

// Its calls fail only if the device does. A model that cannot be tried passes.
class SplitCheck {
 public:
  // `key` names the model's weights in the cache folder.
  SplitCheck(Accelerator* accelerator, std::string key)
      : accelerator_(accelerator), key_(std::move(key)) {}

  // Recalls the verdict, or else runs the model without splitting on generated inputs. It leaves
  // nothing on the device, so if it precedes the real load, no more memory is needed.
  absl::Status Begin(const std::shared_ptr<OnnxModel>& model, Precision precision);

  // Runs the split model on the same inputs, unless the verdict is known.
  absl::Status Finish(Variants& split);

  // Whether the model is known to need unsplit products.
  bool failed() const { return failed_; }

 private:
  struct Trial {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  void Conclude(bool failed);

  Accelerator* accelerator_;
  std::string key_;
  std::optional<Trial> reference_;
  bool failed_ = false;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_SPLIT_CHECK_H_
