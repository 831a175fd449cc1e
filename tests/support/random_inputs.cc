// What goes into a random graph, and the check of what comes out.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/support/random_graph.h"

namespace inferd {

std::vector<Tensor> RandomInputs(const Graph& graph, std::span<const int64_t> symbols,
                                 uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Tensor> inputs;
  for (const Value input : graph.inputs) {
    Dims dims;
    for (const Expr& size : input->shape) dims.push_back(size.Evaluate(symbols));
    std::vector<double> values(ElementCount(dims));
    for (double& value : values) {
      value = IsFloat(input->dtype) ? static_cast<double>(random() % 33) / 8 - 2
                                    : static_cast<double>(random() % 4);
    }
    inputs.push_back(Tensor::FromDoubles(input->dtype, std::move(dims), values));
  }
  return inputs;
}

std::vector<int64_t> RandomSymbols(const Graph& graph, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (int attempt = 0; attempt < 20; ++attempt) {
    std::vector<int64_t> symbols = graph.examples;
    for (int64_t& symbol : symbols) symbol = 1 + static_cast<int64_t>(random() % 9);
    if (std::ranges::all_of(graph.guards, [&](const Guard& g) { return g.Holds(symbols); }))
      return symbols;
  }
  return graph.examples;
}

std::string Difference(std::span<const Tensor> got, std::span<const Tensor> expected,
                       double tolerance) {
  if (got.size() != expected.size()) return "the number of outputs differs";
  for (size_t output = 0; output < got.size(); ++output) {
    const Tensor& a = got[output];
    const Tensor& b = expected[output];
    if (a.dtype != b.dtype || a.dims != b.dims) {
      return absl::StrCat("output ", output, " is ", DTypeName(a.dtype), "[",
                          absl::StrJoin(a.dims, ", "), "], not ", DTypeName(b.dtype), "[",
                          absl::StrJoin(b.dims, ", "), "]");
    }
    const int64_t count = b.size();
    double scale = 1;
    for (int64_t i = 0; i < count; ++i) {
      if (std::isfinite(b.DoubleAt(i))) scale = std::max(scale, std::abs(b.DoubleAt(i)));
    }
    for (int64_t i = 0; i < count; ++i) {
      const double x = a.DoubleAt(i);
      const double y = b.DoubleAt(i);
      const bool close =
          x == y || std::abs(x - y) <= tolerance * scale || (std::isnan(x) && std::isnan(y));
      if (IsFloat(b.dtype) ? !close : a.IntAt(i) != b.IntAt(i)) {
        return absl::StrCat("output ", output, " has ", x, " at ", i, ", not ", y);
      }
    }
  }
  return "";
}

std::vector<uint64_t> TestSeeds(int quick) {
  const char* setting = std::getenv("INFERD_TEST_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  const std::pair<std::string, std::string> range =
      absl::StrSplit(setting != nullptr ? setting : absl::StrCat("0:", quick), ':');
  std::vector<uint64_t> seeds(std::stoull(range.second));
  std::iota(seeds.begin(), seeds.end(), std::stoull(range.first));
  return seeds;
}

}  // namespace inferd
