#include "engine/graph/expr.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ostream>
#include <random>
#include <vector>

#include "engine/graph/saturating.h"

namespace inferd {

void PrintTo(const Expr& e, std::ostream* out) { *out << e.ToString(); }

namespace {

class ExprTest : public testing::Test {
 protected:
  const Expr n = Expr::Symbol(0);
  const Expr h = Expr::Symbol(1);
  const Expr w = Expr::Symbol(2);
};

TEST_F(ExprTest, PolynomialsAreCanonical) {
  EXPECT_EQ((h + 1) * (h - 1), h * h - 1);
  EXPECT_EQ(h * w + n - w * h, n);
  EXPECT_EQ((h * w + n).hash(), (n + w * h).hash());
  EXPECT_EQ((2 * h * w - n + 3).ToString(), "-s0 + 2*s1*s2 + 3");
  EXPECT_EQ((FloorDiv(w, 2) + n).Symbols(), (std::vector{0, 2}));
}

TEST_F(ExprTest, DivisionPullsOutMultiples) {
  const Expr row = Expr::Variable(64, h);
  const Expr column = Expr::Variable(200, w);
  EXPECT_EQ(FloorDiv(row * w + column, w), row);
  EXPECT_EQ(Mod(row * w + column, w), column);
  EXPECT_EQ(FloorDiv(row * w + w - 1 - column, w), row);
  EXPECT_EQ(FloorDiv(n * (h - 2) * (w - 2), (h - 2) * (w - 2)), n);
  EXPECT_EQ(FloorDiv(FloorDiv(h + 1, 2) + 1, 2), FloorDiv(h + 3, 4));
  EXPECT_EQ(FloorDiv(FloorDiv(n, h), w), FloorDiv(n, h * w));
  EXPECT_EQ(ExactDiv(6 * h * w, 2 * w), 3 * h);
  EXPECT_EQ(ExactDiv(6 * h * w + 1, 2 * w), std::nullopt);
}

TEST_F(ExprTest, DivisionDropsLanes) {
  const Expr j = Expr::Variable(64, n * h * w * 8);
  const Expr lane = Expr::Variable(65, 8);
  EXPECT_EQ(FloorDiv(8 * j + lane, 64), FloorDiv(j, 8));
  EXPECT_EQ(FloorDiv(8 * j + lane, 64 * w), FloorDiv(j, 8 * w));
  EXPECT_EQ(FloorDiv(8 * j + lane, 64 * (w - 2)), FloorDiv(j, 8 * (w - 2)));
  EXPECT_EQ(Mod(Mod(8 * j + lane, 768), 64), 8 * Mod(j, 8) + lane);
}

TEST_F(ExprTest, ReshapesAndTransposesCancel) {
  const std::vector<Shape> shapes = {{2, 3, 4, 5},
                                     {n, h, w, 8},
                                     {n, 1, h - 2, w - 2},
                                     {3, h - 2, h - 2, 7},
                                     {n, FloorDiv(h + 1, 2), FloorDiv(w, 2), 3},
                                     {1, 12, 2 * w + 1, h + w}};
  for (const Shape& shape : shapes) {
    SCOPED_TRACE(ShapeToString(shape));
    const Expr flat = Expr::Variable(70, Product(shape));
    const std::vector<Expr> digits = Unflatten(flat, shape);
    EXPECT_EQ(Flatten(digits, shape), flat);
    EXPECT_EQ(Unflatten(Flatten(Coords(shape), shape), shape), Coords(shape));
    for (int axis = 0; axis < 4; ++axis) {
      EXPECT_TRUE(IsNonNegative(digits[axis])) << axis;
      EXPECT_TRUE(IsNonNegative(shape[axis] - 1 - digits[axis])) << axis;
    }
    const Shape turned = {shape[0], shape[3], shape[1], shape[2]};
    const std::vector<Expr> moved = {digits[0], digits[3], digits[1], digits[2]};
    EXPECT_EQ(Unflatten(Flatten(moved, turned), turned), moved);
  }
}

TEST_F(ExprTest, BoundsDecide) {
  const Expr i = Expr::Variable(0, h);
  EXPECT_TRUE(IsNonNegative(h - 1 - i));
  EXPECT_FALSE(IsNonNegative(h - 2 - i));
  EXPECT_TRUE(IsNonNegative(w - 1 - Mod(n, w)));
  EXPECT_TRUE(IsNonNegative(h - 2 * FloorDiv(h, 2)));
  EXPECT_TRUE(IsNonNegative(h - 1 - 2 * Expr::Variable(0, FloorDiv(h + 1, 2))));
  EXPECT_TRUE(IsNonNegative(h * w - h));
  EXPECT_FALSE(IsNonNegative(Expr::Symbol(3, std::nullopt)));
  EXPECT_EQ(Min(i, h), i);
  EXPECT_EQ(Max(h, 1), h);
  EXPECT_EQ(Min(Min(h, 512), 600), Min(512, h));
  EXPECT_EQ(UpperBound(i * w + Mod(Expr::Variable(1, n), 4)), (h - 1) * w + 3);
  EXPECT_EQ(LowerBound(5 - i), 6 - h);
}

TEST_F(ExprTest, EvaluationSaturates) {
  const std::vector<int64_t> symbols = {INT64_MAX, 2, 0};
  EXPECT_EQ((n * h).Evaluate(symbols), INT64_MAX);
  EXPECT_EQ(FloorDiv(h, w).Evaluate(symbols), 0);
}

// An expression beside its value at each of a set of points, computed with plain integers.
struct Sampled {
  Expr e;
  std::vector<int64_t> values;
};

class RandomExprs {
 public:
  static constexpr int kPoints = 48;

  explicit RandomExprs(int seed) : random_(seed), symbols_(kPoints), variables_(kPoints) {
    for (int id = 0; id < 2; ++id) {
      Sampled symbol{Expr::Symbol(id)};
      for (auto& point : symbols_) symbol.values.push_back(point.emplace_back(1 + Below(9)));
      sizes_.push_back(symbol);
    }
    for (int i = 0; i < 3; ++i) sizes_.push_back(Constant(2 + Below(7)));
    sizes_.push_back(Combine(2, Pick(sizes_), Pick(sizes_)));
    sizes_.push_back(Combine(0, sizes_[0], Constant(1)));
    sizes_.push_back(Combine(3, sizes_.back(), Constant(2)));
    for (int id = 0; id < 3; ++id) {
      const Sampled extent = Below(2) == 0 ? Pick(sizes_) : Combine(2, Pick(sizes_), Pick(sizes_));
      Sampled variable{Expr::Variable(id, extent.e)};
      for (int p = 0; p < kPoints; ++p) {
        const int64_t last = extent.values[p] - 1;
        variable.values.push_back(
            variables_[p].emplace_back(Below(2) == 0 ? Below(2) * last : Below(last + 1)));
      }
      leaves_.push_back(variable);
    }
  }

  Sampled Next(int depth) {
    if (depth == 0) {
      return Below(3) != 0 ? Pick(leaves_) : Below(2) == 0 ? Pick(sizes_) : Constant(Below(9) - 3);
    }
    const int op = static_cast<int>(Below(9));
    const Sampled a = Next(depth - 1);
    if (op >= 7) return Combine(0, Combine(2, a, Pick(sizes_)), Next(depth - 1));
    return Combine(op, a, op >= 2 && op <= 4 ? Pick(sizes_) : Next(static_cast<int>(Below(depth))));
  }

  int64_t Evaluate(const Expr& e, int point) const {
    return e.Evaluate(symbols_[point], variables_[point]);
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  Sampled Pick(const std::vector<Sampled>& list) { return list[Below(std::ssize(list))]; }
  static Sampled Constant(int64_t value) { return {value, std::vector<int64_t>(kPoints, value)}; }

  static Sampled Combine(int op, const Sampled& a, const Sampled& b) {
    Sampled result{op == 0   ? a.e + b.e
                   : op == 1 ? a.e - b.e
                   : op == 2 ? a.e * b.e
                   : op == 3 ? FloorDiv(a.e, b.e)
                   : op == 4 ? Mod(a.e, b.e)
                   : op == 5 ? Min(a.e, b.e)
                             : Max(a.e, b.e)};
    for (int p = 0; p < kPoints; ++p) {
      const int64_t x = a.values[p];
      const int64_t y = b.values[p];
      const int64_t q = FloorQuotient(x, y);
      result.values.push_back(
          std::vector{x + y, x - y, x * y, q, x - q * y, std::min(x, y), std::max(x, y)}[op]);
    }
    return result;
  }

  std::mt19937_64 random_;
  std::vector<std::vector<int64_t>> symbols_;
  std::vector<std::vector<int64_t>> variables_;
  std::vector<Sampled> sizes_;
  std::vector<Sampled> leaves_;
};

TEST(ExprProperty, AgreesWithPlainIntegers) {
  for (int seed = 0; seed < 4000; ++seed) {
    RandomExprs source(seed);
    const Sampled sample = source.Next(1 + seed % 4);
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << sample.e.ToString());
    const std::optional<Expr> low = LowerBound(sample.e);
    const std::optional<Expr> high = UpperBound(sample.e);
    for (int p = 0; p < RandomExprs::kPoints; ++p) {
      ASSERT_EQ(source.Evaluate(sample.e, p), sample.values[p]);
      ASSERT_LE(low ? source.Evaluate(*low, p) : INT64_MIN, sample.values[p]);
      ASSERT_GE(high ? source.Evaluate(*high, p) : INT64_MAX, sample.values[p]);
    }
    const auto [least, most] = std::ranges::minmax(sample.values);
    ASSERT_FALSE(IsNonNegative(sample.e - least - 1));
    ASSERT_FALSE(IsNonNegative(most - 1 - sample.e));
  }
}

}  // namespace
}  // namespace inferd
