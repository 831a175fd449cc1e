#include "client/inferctl/classes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace inferd::client {

size_t ClassCount(const Tensor& scores) {
  return scores.shape.size() < 2 || scores.size() == 0 ? scores.size()
                                                       : scores.size() / scores.shape[0];
}

std::vector<std::vector<Class>> TopClasses(const Tensor& scores, size_t k, bool softmax) {
  std::vector<double> row(ClassCount(scores));
  std::vector<size_t> order(row.size());
  k = std::min(k, row.size());
  std::vector<std::vector<Class>> rows;
  for (size_t start = 0; start < scores.size(); start += row.size()) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<double>(scores.At(start + i));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(k), {}, [&](size_t i) {
      return std::pair(std::isnan(row[i]) ? -HUGE_VAL : -row[i], i);
    });
    if (softmax) {
      const double highest = row[order[0]];
      double total = 0;
      for (double& score : row) total += score = std::exp(score - highest);
      for (double& score : row) score /= total;
    }
    std::vector<Class>& top = rows.emplace_back();
    for (size_t i = 0; i < k; ++i) top.push_back({order[i], row[order[i]]});
  }
  return rows;
}

}  // namespace inferd::client
