// Operators on tokens.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/graph/tensor.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxSkip = 64;
constexpr int64_t kMaxGramLength = 64;

Array IntegerVector(Call& c, std::span<const int64_t> values) {
  return {c.builder(),
          c.builder().Constant(Tensor::FromInts(DType::kI64, {std::ssize(values)}, values))};
}

// How often each row of `grams` occurs in each row of `tokens`, with its tokens `step` apart.
Array CountGrams(const Array& tokens, const Array& grams, int64_t step) {
  const Expr places = Max(tokens.dim(1) - (grams.dim(1) - 1) * step, 0);
  const Shape shape = {tokens.dim(0), 1, places, grams.dim(1)};
  const Index at = Coords(shape);
  const Array windows = tokens.View(shape, {at[0], at[2] + at[3] * step});
  return Equal(windows, grams.Unsqueeze(1)).Cast(DType::kF32).Reduce(Fn::kMin, {3}).Sum({2});
}

Outputs TfIdfVectorizer(Call& c) {
  if (c.Has("pool_strings")) return c.Unsupported("strings");
  const Array x = c.input(0).Cast(DType::kI64);
  const Array tokens = x.Reshape({x.rank() == 1 ? 1 : x.dim(0), x.dim(-1)});
  const Array pool = IntegerVector(c, c.Ints("pool_int64s"));
  const std::vector<int64_t> columns = c.Ints("ngram_indexes");
  const int64_t skips = c.Int("max_skip_count");
  std::vector<int64_t> starts = c.Ints("ngram_counts");  // In the pool, for each length from 1.
  starts.push_back(pool.dim(0).constant());
  if (columns.empty() || std::ranges::max(columns) >= INT32_MAX || starts[0] != 0 ||
      !std::ranges::is_sorted(starts) || starts.size() < 2 || std::ssize(starts) > kMaxGramLength ||
      skips > kMaxSkip) {
    return c.Fail("its pool is malformed, or it skips more than ", kMaxSkip, " tokens");
  }

  std::vector<Array> counts;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const int64_t size = starts[n] - starts[n - 1];
    const Array grams = pool.Slice(0, starts[n - 1], size).Reshape({size / n, n});
    Array count = Iota(c.builder(), {tokens.dim(0), size / n}, 0, DType::kF32);
    const bool wanted = n >= c.Int("min_gram_length") && n <= c.Int("max_gram_length");
    for (int64_t skip = 0; wanted && skip <= (n == 1 ? 0 : skips); ++skip) {
      count = count + CountGrams(tokens, grams, skip + 1);
    }
    counts.push_back(count);
  }
  const Array found = Concat(counts, 1);
  const Expr width = std::ranges::max(columns) + 1;
  Array y = found.Scalar(0)
                .Broadcast({tokens.dim(0), width})
                .Scatter(found, {Coords(found.shape())[0], std::nullopt},
                         {{IntegerVector(c, columns)}}, Fn::kAdd);

  const std::string_view mode = c.Choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = Min(y, 1);
  if (const std::vector<double> weights = c.Floats("weights"); mode != "TF" && !weights.empty()) {
    y = y * Array(c.builder(), c.builder().Constant(Tensor::FromDoubles(
                                   DType::kF32, {std::ssize(weights)}, weights)));
  }
  return y.Reshape(x.ShapeWith(-1, width));
}

constexpr Operator kOperators[] = {
    {"TfIdfVectorizer", TfIdfVectorizer,
     "On integers. Takes time in proportion to the tokens times the pool."},
};

}  // namespace

Family TextOperators() { return {"Text", kOperators}; }

}  // namespace inferd::importer
