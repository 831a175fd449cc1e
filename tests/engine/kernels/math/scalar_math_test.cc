#include "engine/kernels/math/scalar_math.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "backends/device.h"
#include "engine/graph/dtype.h"
#include "engine/graph/evaluator.h"
#include "engine/graph/fn.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"
#include "gtest/gtest.h"
#include "tests/support/status.h"
#include "tests/support/test_device.h"

namespace inferd {
namespace {

using enum DType;
using enum Fn;
using Accuracy = ScalarMath::Accuracy;
using Real = long double;

constexpr DType kAllTypes[] = {kBool, kU8,  kU16, kU32,  kU64, kI8, kI16,
                               kI32,  kI64, kF16, kBF16, kF32, kF64};
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Device& GetDevice() {
  static Device* const device = OpenTestDevice().release();
  return *device;
}

bool DeviceHas(DType type) { return type != kF64 || GetDevice().info().has_fp64; }

// An expression over the operands `a` and `b`.
struct Column {
  DType type;
  std::string text;
};

Column ApplyFn(ScalarMath& math, Fn fn, DType result, DType operand) {
  const std::vector<std::string> operands = {"a", "b"};
  return {result, math.Apply(fn, result, operand, std::span(operands).first(Arity(fn)))};
}

// Evaluates every column on every pair of elements, in one kernel. Each value has an 8-byte cell.
absl::StatusOr<std::vector<Tensor>> RunColumns(ScalarMath& math, const std::vector<Column>& columns,
                                               const Tensor& a, const Tensor& b) {
  const size_t count = a.size();
  KernelSource source{.name = "math", .num_buffers = 1, .threads = 64};
  source.body = absl::StrFormat("int i = GROUP_ID * 64 + THREAD_ID;\nif (i < %d) {\n", count);
  const auto cell = [&](size_t column) { return absl::StrCat("b0, ", column * count, " + i"); };
  for (const int operand : {0, 1}) {
    const std::string load = absl::StrCat("LOAD_U32X2(", cell(operand), ")");
    const std::string bits =
        SizeOf(a.dtype) == 8 ? absl::StrCat("MAKE_U64(", load, ".x, ", load, ".y)") : load + ".x";
    absl::StrAppend(&source.body, RegisterType(a.dtype),
                    operand == 0 ? " a = " : " b = ", math.FromBits(a.dtype, bits), ";\n");
  }
  for (size_t c = 0; c < columns.size(); ++c) {
    absl::StrAppendFormat(
        &source.body,
        "{ %s y = %s; u64 bits = CAST(u64, %s);\n"
        "STORE_U32X2(%s, MAKE_U32X2(CAST(uint, bits), CAST(uint, bits >> 32))); }\n",
        RegisterType(columns[c].type), columns[c].text, math.ToBits(columns[c].type, "y"),
        cell(c + 2));
  }
  source.body += "}";
  source.functions = math.Definitions();

  Device& device = GetDevice();
  const size_t bytes = 8 * count * (columns.size() + 2);
  ABSL_ASSIGN_OR_RETURN(const auto kernel, device.Compile(source));
  ABSL_ASSIGN_OR_RETURN(const auto host, device.Allocate(bytes, Memory::kPinned));
  ABSL_ASSIGN_OR_RETURN(const auto cells, device.Allocate(bytes, Memory::kDevice));
  ABSL_ASSIGN_OR_RETURN(const auto queue, device.CreateQueue());
  std::memset(host->data(), 0, bytes);
  const size_t width = SizeOf(a.dtype);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(host->data() + 8 * i, &a.bytes[width * i], width);
    std::memcpy(host->data() + 8 * (count + i), &b.bytes[width * i], width);
  }
  const std::vector<Command> commands = {
      Copy{{host.get()}, {cells.get()}, bytes},
      Dispatch{kernel.get(), {{cells.get()}}, {}, static_cast<int32_t>(count / 64 + 1)},
      Copy{{cells.get()}, {host.get()}, bytes}};
  ABSL_ASSIGN_OR_RETURN(const auto recording, queue->Record(commands));
  ABSL_RETURN_IF_ERROR(queue->Submit(*recording));
  ABSL_RETURN_IF_ERROR(queue->Wait(absl::Now() + absl::Minutes(5)));

  std::vector<Tensor> results;
  const std::byte* next = host->data() + 16 * count;
  for (const Column& column : columns) {
    std::vector<std::byte> packed;
    for (size_t i = 0; i < count; ++i, next += 8) {
      const std::byte* end = next + SizeOf(column.type);
      if (std::any_of(end, next + 8, [](std::byte spare) { return spare != std::byte{0}; })) {
        return absl::InternalError(absl::StrCat("stray high bits from ", column.text));
      }
      packed.insert(packed.end(), next, end);
    }
    results.push_back(Tensor::FromBytes(column.type, a.dims, std::move(packed)));
  }
  return results;
}

// Two lists that hold every pair of the values.
template <typename T>
std::pair<std::vector<T>, std::vector<T>> AllPairs(const std::vector<T>& values) {
  std::pair<std::vector<T>, std::vector<T>> pairs;
  for (const T a : values) {
    for (const T b : values) {
      pairs.first.push_back(a);
      pairs.second.push_back(b);
    }
  }
  return pairs;
}

template <typename T>
std::vector<T> WithNegatives(std::vector<T> values) {
  for (size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  return values;
}

std::pair<Tensor, Tensor> EdgePairs(DType type) {
  if (IsFloat(type)) {
    const auto [a, b] = AllPairs(WithNegatives<double>(
        {0,   0.25, 0.5,   1,     1.5,   2.5,    3,      7,      21,     127.5, 128,  255.5, 256,
         257, 2049, 32768, 65504, 65520, 0x1p31, 0x1p32, 0x1p63, 0x1p64, 1e30,  kInf, kNan}));
    const Dims dims = {std::ssize(a)};
    return {Tensor::FromDoubles(type, dims, a), Tensor::FromDoubles(type, dims, b)};
  }
  std::vector<int64_t> values = WithNegatives<int64_t>({0,
                                                        1,
                                                        2,
                                                        3,
                                                        7,
                                                        8,
                                                        15,
                                                        16,
                                                        31,
                                                        32,
                                                        63,
                                                        64,
                                                        127,
                                                        128,
                                                        255,
                                                        32767,
                                                        32768,
                                                        0x7fffffff,
                                                        0x80000000,
                                                        0x100000001,
                                                        0x20000000000001,
                                                        std::numeric_limits<int64_t>::max()});
  values.push_back(std::numeric_limits<int64_t>::min());
  const auto [a, b] = AllPairs(values);
  const Dims dims = {std::ssize(a)};
  return {Tensor::FromInts(type, dims, a), Tensor::FromInts(type, dims, b)};
}

std::string Show(const Tensor& tensor, int64_t index) {
  if (!IsFloat(tensor.dtype)) return absl::StrCat(tensor.IntAt(index));
  const double value = tensor.DoubleAt(index);
  return std::isnan(value) ? "nan" : absl::StrFormat("%.17g", value);
}

void ExpectSame(const Tensor& actual, const Tensor& expected, const Tensor& a, const Tensor& b) {
  for (int64_t i = 0; i < a.size(); ++i) {
    ASSERT_EQ(Show(actual, i), Show(expected, i)) << "at " << Show(a, i) << ", " << Show(b, i);
  }
}

absl::StatusOr<Tensor> Reference(Fn fn, DType result, const Tensor& a, const Tensor& b) {
  const Node input{.op = op::Input{}, .dtype = a.dtype, .shape = {Expr(a.size())}};
  const Node node{.op = op::Map{fn},
                  .inputs = std::vector<Value>(Arity(fn), &input),
                  .dtype = result,
                  .shape = input.shape};
  const std::vector<Tensor> inputs = {a, b};
  return EvaluateNode(node, std::span(inputs).first(Arity(fn)), {});
}

// The functions on `type` that have one right answer, each with its result's type.
std::vector<std::pair<Fn, DType>> ExactFunctions(DType type) {
  std::vector<std::pair<Fn, DType>> functions;
  const auto add = [&](DType result, const std::vector<Fn>& fns) {
    for (const Fn fn : fns) functions.emplace_back(fn, result);
  };
  add(kBool, {kEqual, kLess, kLessEqual, kIsNan, kIsInf});
  add(type, {kAdd, kMul, kMin, kMax});
  if (type != kBool) add(type, {kNeg, kAbs, kSign, kFloor, kCeil, kRound, kSub, kRem});
  if (!IsFloat(type)) add(type, {kNot, kAnd, kOr, kXor});
  if (!IsFloat(type) && type != kBool) add(type, {kDiv, kPow, kShiftLeft, kShiftRight});
  for (const DType other : kAllTypes) {
    if (!DeviceHas(other)) continue;
    add(other, {kCast});
    if (SizeOf(other) == SizeOf(type) && !IsFloat(other) && !IsFloat(type) && other != kBool) {
      add(other, {kBitcast});
    }
  }
  return functions;
}

class EachType : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override {
    if (!DeviceHas(GetParam())) GTEST_SKIP() << "The device has no fp64.";
  }
};

TEST_P(EachType, MatchesTheEvaluator) {
  const DType type = GetParam();
  const auto [a, b] = EdgePairs(type);
  const auto functions = ExactFunctions(type);
  ScalarMath math(Accuracy::kSingle);
  std::vector<Column> columns;
  for (const auto& [fn, result] : functions) columns.push_back(ApplyFn(math, fn, result, type));

  // Each of these gives `a` back.
  const std::vector<std::string> select = {"false", "b", "a"};
  columns.push_back({type, math.Apply(kSelect, type, type, select)});
  for (const Fn fn : {kMul, kMin, kMax}) {
    const std::vector<std::string> operands = {IdentityLiteral(fn, type), "a"};
    columns.push_back({type, math.Apply(fn, type, type, operands)});
  }
  const size_t first_literal = columns.size();
  for (int64_t i = 0; i < a.size(); i += a.size() / 9) columns.push_back({type, Literal(a, i)});

  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> results, RunColumns(math, columns, a, b));
  for (size_t c = 0; c < columns.size(); ++c) {
    SCOPED_TRACE(columns[c].text);
    if (c < functions.size()) {
      ASSERT_OK_AND_ASSIGN(const Tensor expected,
                           Reference(functions[c].first, functions[c].second, a, b));
      ExpectSame(results[c], expected, a, b);
    } else if (c < first_literal) {
      ExpectSame(results[c], a, a, b);
    } else {
      EXPECT_EQ(Show(results[c], 0), Show(a, (c - first_literal) * (a.size() / 9)));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(ScalarMath, EachType, testing::ValuesIn(kAllTypes),
                         [](const auto& info) { return std::string(DTypeName(info.param)); });

struct Bound {
  Fn fn;
  Real (*exact)(Real, Real);
  double ulps;
};

#define LIBM(name) [](Real x, Real) { return std::name(x); }
const Bound kBounds[] = {
    {kRem, [](Real a, Real b) { return std::fmod(a, b); }, 0},
    {kDiv, [](Real a, Real b) { return a / b; }, 1},
    {kPow, [](Real a, Real b) { return std::pow(a, b); }, 12},
    {kRsqrt, [](Real x, Real) { return 1 / std::sqrt(x); }, 4},
    {kSigmoid, [](Real x, Real) { return 1 / (1 + std::exp(-x)); }, 8},
    {kSqrt, LIBM(sqrt), 4},
    {kExp, LIBM(exp), 4},
    {kExpm1, LIBM(expm1), 8},
    {kLog, LIBM(log), 4},
    {kLog1p, LIBM(log1p), 4},
    {kSin, LIBM(sin), 4},
    {kCos, LIBM(cos), 4},
    {kAtan, LIBM(atan), 4},
    {kTanh, LIBM(tanh), 4},
    {kErf, LIBM(erf), 4},
    {kTan, LIBM(tan), 8},
    {kAsin, LIBM(asin), 8},
    {kAcos, LIBM(acos), 8},
    {kSinh, LIBM(sinh), 8},
    {kCosh, LIBM(cosh), 8},
    {kAsinh, LIBM(asinh), 8},
    {kAcosh, LIBM(acosh), 8},
    {kAtanh, LIBM(atanh), 8},
    {kErfc, LIBM(erfc), 12},
};
#undef LIBM

// Special values in all pairs, then random ones: of every size, near 1, and on the usual scales.
std::pair<Tensor, Tensor> RealSamples(DType type) {
  const int max_exponent = type == kF64 ? 1021 : 125;
  auto [a, b] =
      AllPairs(WithNegatives<double>({0,  1e-30, 1e-6, 0.5,   0.6,   0.69, 1,    1.5,  2,   3, 15,
                                      16, 88.5,  89.2, 709.5, 710.2, 4096, 1e30, kInf, kNan}));
  std::mt19937_64 random(1);
  const auto uniform = [&](double limit) {
    return std::uniform_real_distribution<double>(-limit, limit)(random);
  };
  const auto any_size = [&] { return std::copysign(std::exp2(uniform(max_exponent)), uniform(1)); };
  for (int i = 0; i < 3000; ++i) {
    const double near_one = 1 + uniform(1) * std::exp2(uniform(12) - 12);
    a.insert(a.end(), {any_size(), any_size(), near_one, uniform(1), uniform(5), uniform(30),
                       uniform(max_exponent), uniform(5000)});
    b.insert(b.end(), {any_size(), uniform(1), uniform(80) / std::log(near_one), uniform(10),
                       std::round(uniform(40)), uniform(20), uniform(5), uniform(5)});
  }
  const Dims dims = {std::ssize(a)};
  return {Tensor::FromDoubles(type, dims, a), Tensor::FromDoubles(type, dims, b)};
}

// The error in units in the last place of T, after forgiving `slack`. A wrong special value or sign
// of zero is infinitely wrong.
template <typename T>
double UlpsOff(Real actual, Real exact, Real slack) {
  using Limits = std::numeric_limits<T>;
  const Real rounded = static_cast<T>(exact);
  if (exact == 0 || !std::isfinite(rounded) || !std::isfinite(actual)) {
    const bool same = actual == rounded && std::signbit(actual) == std::signbit(rounded);
    return same || (std::isnan(actual) && std::isnan(exact)) ? 0 : kInf;
  }
  if (actual == 0 && std::abs(exact) < Limits::min()) return 0;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(
      std::ldexp(std::abs(actual - exact) - slack, Limits::digits - 1 - exponent));
}

template <typename T>
void CheckBounds(DType type, Accuracy accuracy) {
  const auto [a, b] = RealSamples(type);
  const bool quick = accuracy == Accuracy::kHalf;
  ScalarMath math(accuracy);
  std::vector<Bound> bounds;
  std::vector<Column> columns;
  for (const Bound& bound : kBounds) {
    const Column column = ApplyFn(math, bound.fn, type, type);
    if (quick && !column.text.starts_with("quick_")) continue;
    bounds.push_back(bound);
    columns.push_back(column);
  }
  ASSERT_FALSE(columns.empty());
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> results, RunColumns(math, columns, a, b));
  for (size_t c = 0; c < columns.size(); ++c) {
    const Fn fn = bounds[c].fn;
    double worst = 0;
    int64_t at = 0;
    for (int64_t i = 0; i < a.size(); ++i) {
      const Real exact = bounds[c].exact(a.DoubleAt(i), b.DoubleAt(i));
      Real slack = quick ? 5e-4 * std::abs(exact) + 3e-7 : 0;
      if (type == kF64 && (fn == kSin || fn == kCos)) slack = 0x1p-60;
      if (type == kF64 && fn == kTan) slack = 0x1p-60 * (1 + exact * exact);
      const double error = UlpsOff<T>(results[c].DoubleAt(i), exact, slack);
      if (error > worst) std::tie(worst, at) = std::pair(error, i);
    }
    const double limit = quick ? 0 : type == kF64 && fn == kPow ? 2048 : bounds[c].ulps;
    EXPECT_LE(worst, limit) << FnName(fn) << " gives " << Show(results[c], at) << " at "
                            << Show(a, at) << ", " << Show(b, at);
  }
}

TEST(ScalarMath, FloatsKeepTheirBounds) { CheckBounds<float>(kF32, Accuracy::kSingle); }

TEST(ScalarMath, QuickFloatsKeepTheirBounds) { CheckBounds<float>(kF32, Accuracy::kHalf); }

TEST(ScalarMath, DoublesKeepTheirBounds) {
  if (!DeviceHas(kF64)) GTEST_SKIP() << "The device has no fp64.";
  CheckBounds<double>(kF64, Accuracy::kSingle);
}

// Models floor these or cast them to integers, where one ulp too little is a wrong answer.
TEST(ScalarMath, WholeQuotientsAndPowersAreExact) {
  std::vector<double> values;
  for (int i = 1; i <= 120; ++i) values.push_back(i);
  const auto [x, y] = AllPairs(values);
  const Tensor a = Tensor::FromDoubles(kF32, {std::ssize(x)}, x);
  const Tensor b = Tensor::FromDoubles(kF32, a.dims, y);
  ScalarMath math(Accuracy::kSingle);
  const std::vector<Column> columns = {ApplyFn(math, kDiv, kF32, kF32),
                                       ApplyFn(math, kPow, kF32, kF32)};
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> results, RunColumns(math, columns, a, b));
  for (int64_t i = 0; i < a.size(); ++i) {
    if (std::fmod(x[i], y[i]) == 0) {
      ASSERT_EQ(results[0].DoubleAt(i), x[i] / y[i]);
    }
    if (const double power = std::pow(x[i], y[i]); power <= 0x1p24 || x[i] == 2) {
      ASSERT_EQ(results[1].DoubleAt(i), power);
    }
  }
}

}  // namespace
}  // namespace inferd
