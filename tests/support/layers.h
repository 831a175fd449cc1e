// Network layers in primitives, spelled as the importer spells them.

#ifndef INFERD_TESTS_SUPPORT_LAYERS_H_
#define INFERD_TESTS_SUPPORT_LAYERS_H_

#include <cstdint>
#include <random>

#include "engine/graph/builder.h"
#include "engine/graph/graph.h"

namespace inferd {

// Makes its own weights, scaled so that results stay about as large as inputs.
class Layers {
 public:
  Layers(GraphBuilder* builder, uint64_t seed) : b_(*builder), random_(seed) {}

  // Multiples of scale / 8 in [-scale, scale].
  Value Weights(const Dims& dims, double scale = 1, DType dtype = DType::kF32);

  // Along the last axis, which must be static.
  Value Linear(Value x, int64_t columns, bool bias = true);
  Value LayerNorm(Value x);
  Value Attention(Value x, int64_t heads);  // Of [batch, length, width].

  // On [batch, channels, height, width], padded by kernel / 2.
  Value Conv(Value x, int64_t channels, int kernel, int stride = 1, int64_t groups = 1);
  Value Depthwise(Value x, int kernel, int stride = 1);
  Value MaxPool(Value x, int kernel, int stride);
  Value BatchNorm(Value x);

  Value Relu(Value x);

 private:
  // [batch, rows, columns, channels, kernel, kernel]
  Value Windows(Value x, int kernel, int stride, double fill);

  GraphBuilder& b_;
  std::mt19937_64 random_;
};

}  // namespace inferd

#endif  // INFERD_TESTS_SUPPORT_LAYERS_H_
