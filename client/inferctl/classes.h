// A classifier's output, ranked.

#ifndef INFERD_CLIENT_INFERCTL_CLASSES_H_
#define INFERD_CLIENT_INFERCTL_CLASSES_H_

#include <cstddef>
#include <string>
#include <vector>

#include "client/tensor.h"

namespace inferd::client {

struct Class {
  size_t index = 0;
  double score = 0;
  std::string label;
};

// Each row along the first axis holds this many scores. A vector is one row.
size_t ClassCount(const Tensor& scores);

// The `k` highest scores of each row of a numeric tensor. Ties go to the lower index, and NaN ranks
// first, so that it is seen.
std::vector<std::vector<Class>> TopClasses(const Tensor& scores, size_t k, bool softmax);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_CLASSES_H_
