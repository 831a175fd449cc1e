#include "engine/graph/trial_data.h"

#include <cmath>
#include <random>
#include <utility>
#include <vector>

namespace inferd {

Tensor RandomTensor(DType dtype, Dims dims, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> uniform;
  std::vector<double> values(ElementCount(dims));
  for (double& value : values) value = uniform(random);
  if (!IsFloat(dtype)) {
    for (double& value : values) value = value < 0.25 ? 0 : 1;
    if (!values.empty()) values[0] = 1;  // A mask must leave something.
  }
  return Tensor::FromDoubles(dtype, std::move(dims), values);
}

double RelativeDifference(const Tensor& tensor, const Tensor& reference) {
  double difference = 0;
  double norm = 0;
  for (int64_t i = 0; i < reference.size(); ++i) {
    const double a = tensor.DoubleAt(i);
    const double b = reference.DoubleAt(i);
    if (std::isfinite(b)) norm += b * b;
    if (a != b && !(std::isnan(a) && std::isnan(b))) difference += (a - b) * (a - b);
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

}  // namespace inferd
