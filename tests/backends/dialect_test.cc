// Every name in kernel_source.h. Operands come from memory, so that no compiler folds them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/vulkan/glsl.h"
#include "tests/backends/device_fixture.h"

namespace inferd {
namespace {

using testing::ElementsAre;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr uint32_t kHalfInfinity = 0x7c00;

uint32_t Bits(float x) { return std::bit_cast<uint32_t>(x); }
float Float(uint32_t bits) { return std::bit_cast<float>(bits); }

Words Iota(size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), 0);
  return words;
}

// For a positive half. Infinity gives 65536, which is where it stands for rounding.
float HalfValue(uint32_t half) {
  const int exponent = static_cast<int>(half >> 10);
  const auto fraction = static_cast<float>(half & 0x3ff);
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

class DialectTest : public DeviceFixture {
 protected:
  // Evaluates uint expressions, in which U(i) and F(i) are the inputs.
  Words Evaluate(const std::vector<std::string>& expressions, const Words& input) {
    KernelSource source{
        .functions = "#define U(i) LOAD_U32(b0, i)\n#define F(i) AS_FLOAT(LOAD_U32(b0, i))\n"};
    for (size_t i = 0; i < expressions.size(); ++i) {
      absl::StrAppend(&source.body, "STORE_U32(b1, ", i, ", ", expressions[i], ");\n");
    }
    return Apply(source, input, expressions.size());
  }

  // Checks `pack`, which packs x and -x, on each half, each tie and each tie's neighbours.
  void ExpectRoundsToNearestEven(const std::string& functions, const std::string& pack) {
    Words input;
    Words expected;
    const auto add = [&](uint32_t bits, uint32_t half) {
      input.push_back(bits);
      expected.push_back(half | (half | 0x8000) << 16);
    };
    for (uint32_t half = 0; half < kHalfInfinity; ++half) {
      const uint32_t tie = Bits((HalfValue(half) + HalfValue(half + 1)) / 2);
      add(Bits(HalfValue(half)), half);
      add(tie - 1, half);
      add(tie, half + half % 2);
      add(tie + 1, half + 1);
    }
    for (const float large : {65536.0F, 1e30F, kInfinity}) add(Bits(large), kHalfInfinity);
    input.push_back(Bits(std::nanf("")));
    const std::string body = absl::StrCat(
        "uint bits = LOAD_U32(b0, GROUP_ID);\n", "float x = AS_FLOAT(bits);\n",
        "float minus_x = AS_FLOAT(bits ^ 0x80000000u);\n", "STORE_U32(b1, GROUP_ID, ", pack, ");");
    const Words output = Apply({.functions = functions, .body = body}, input, input.size(),
                               static_cast<int>(input.size()));
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(output[i], expected[i]) << "for " << Float(input[i]);
    }
    EXPECT_GT(output.back() & 0x7fff, kHalfInfinity) << "NaN";
  }
};

TEST_F(DialectTest, ConvertsAndComputesIntegers) {
  EXPECT_THAT(
      Evaluate({"CAST(uint, CAST(int, F(0)))", "AS_UINT(CAST(float, CAST(int, U(1))))",
                "CAST(uint, MAKE_U64(U(1), U(2)) * CAST(u64, U(2)) >> 32)",
                "CAST(uint, CAST(i64, CAST(int, U(1))) >> 40)",
                "CAST(uint, min(CAST(int, U(1)), 2))", "CAST(uint, max(CAST(int, U(1)), 2))",
                "MAKE_U32X2(U(1), U(2)).y", "MAKE_U32X4(1u, 2u, U(2), 4u).z", "U(1) / U(2)"},
               {Bits(-2.75F), -7U, 3}),
      ElementsAre(-2U, Bits(-7), 11, -1U, -7U, 2, 3, 3, -7U / 3));
}

TEST_F(DialectTest, ComputesFloats) {
  struct Case {
    std::string expression;
    float expected;
  };
  const std::vector<Case> cases = {{"fma(F(0), F(1), F(2))", -6.25F},
                                   {"floor(F(1))", -4},
                                   {"ceil(F(1))", -3},
                                   {"trunc(F(1))", -3},
                                   {"ROUND_EVEN(F(0))", 2},
                                   {"ROUND_EVEN(F(1))", -4},
                                   {"FABS(F(1))", 3.5F},
                                   {"FMIN(F(0), F(1))", -3.5F},
                                   {"FMAX(F(0), F(1))", 2.5F},
                                   {"sqrt(F(0))", std::sqrt(2.5F)},
                                   {"RSQRT(F(0))", 1 / std::sqrt(2.5F)},
                                   {"exp2(F(1))", std::exp2(-3.5F)},
                                   {"log2(F(0))", std::log2(2.5F)},
                                   {"APPROX_EXP2(F(1))", std::exp2(-3.5F)},
                                   {"APPROX_EXP2(-F(3))", 0},
                                   {"APPROX_DIVIDE(F(0) + F(2), F(1))", 5 / -3.5F},
                                   {"APPROX_DIVIDE(F(0), F(3))", 0}};
  std::vector<std::string> expressions;
  expressions.reserve(cases.size());
  for (const Case& test : cases) expressions.push_back("AS_UINT(" + test.expression + ")");
  const Words output =
      Evaluate(expressions, {Bits(2.5F), Bits(-3.5F), Bits(2.5F), Bits(kInfinity)});
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_FLOAT_EQ(Float(output[i]), cases[i].expected) << cases[i].expression;
  }
}

// x - x of one value needs PRECISE, and is tested with it: Vulkan lets drivers cancel terms.
TEST_F(DialectTest, KeepsNanInfinityAndSignedZero) {
  const Words output =
      Evaluate({"F(0) != F(0) ? 1u : 0u", "AS_UINT(F(1) * 0.0f)", "AS_UINT(F(1) - F(3))",
                "AS_UINT(F(2) + 0.0f)"},
               {Bits(std::nanf("")), Bits(kInfinity), Bits(-0.0F), Bits(kInfinity)});
  EXPECT_EQ(output[0], 1);
  EXPECT_TRUE(std::isnan(Float(output[1])));
  EXPECT_TRUE(std::isnan(Float(output[2])));
  EXPECT_EQ(output[3], Bits(0.0F));
}

TEST_F(DialectTest, PreciseIsNeitherFusedNorReassociated) {
  const KernelSource source{.body = R"(
      float x = AS_FLOAT(LOAD_U32(b0, 0));
      float y = AS_FLOAT(LOAD_U32(b0, 1));
      float big = AS_FLOAT(LOAD_U32(b0, 2));
      PRECISE float unfused = x * x - y;
      PRECISE float absorbed = (x + big) - big;
      STORE_U32(b1, 0, AS_UINT(unfused));
      STORE_U32(b1, 1, AS_UINT(absorbed));
      float infinity = AS_FLOAT(LOAD_U32(b0, 3));
      PRECISE float difference = infinity - infinity;
      STORE_U32(b1, 2, difference == 0.0f ? 1u : 0u);)"};
  EXPECT_THAT(
      Apply(source, {Bits(1 + 0x1p-13F), Bits(1 + 0x1p-12F), Bits(0x1p30F), Bits(kInfinity)}, 3),
      ElementsAre(0, 0, 0));
}

TEST_F(DialectTest, ComputesDoubles) {
  if (!info().has_fp64) GTEST_SKIP() << "the device has no doubles";
  const auto bits = std::bit_cast<uint64_t>(1 + 0x1p-50);
  const std::string sum = "AS_U64(AS_DOUBLE(MAKE_U64(U(0), U(1))) + CAST(double, F(2)))";
  const Words output =
      Evaluate({"CAST(uint, " + sum + ")", "CAST(uint, " + sum + " >> 32)"},
               {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32), Bits(2)});
  EXPECT_EQ(std::bit_cast<double>(uint64_t{output[1]} << 32 | output[0]), 3 + 0x1p-50);
}

TEST_F(DialectTest, WidensEveryHalf) {
  const KernelSource source{.body = R"(
      uint bits = LOAD_U32(b0, GROUP_ID);
      uint pair = bits | (bits | 0x8000u) << 16;
      STORE_U32X2(b1, GROUP_ID, MAKE_U32X2(AS_UINT(HALF_LOW(pair)), AS_UINT(HALF_HIGH(pair))));)"};
  constexpr size_t kCount = 0x8000;
  const Words output = Apply(source, Iota(kCount), 2 * kCount, kCount);
  for (size_t half = 0; half < kCount; ++half) {
    if (half > kHalfInfinity) {
      ASSERT_TRUE(std::isnan(Float(output[2 * half]))) << half;
      continue;
    }
    const float expected = half == kHalfInfinity ? kInfinity : HalfValue(half);
    ASSERT_EQ(output[2 * half], Bits(expected)) << half;
    ASSERT_EQ(output[2 * half + 1], Bits(-expected)) << half;
  }
}

TEST_F(DialectTest, PacksHalvesToNearestEven) {
  ExpectRoundsToNearestEven("", "PACK_HALVES(x, minus_x)");
}

TEST_F(DialectTest, PacksHalvesWithoutHardwareRounding) {
  ExpectRoundsToNearestEven(
      absl::StrCat("#define round_to_half fallback\n", vulkan::RoundToHalfFunction()),
      "fallback(x) | fallback(minus_x) << 16");
}

TEST_F(DialectTest, LoadsAndStoresEveryWidth) {
  const KernelSource source{.body = R"(
      STORE_U8(b1, 1, LOAD_U8(b0, 3) + 0x100u);
      STORE_U8(b1, 3, 0x7fu);
      STORE_U16(b1, 3, LOAD_U16(b0, 1) + 0x10000u);
      u32x2 pair = LOAD_U32X2(b0, 1);
      STORE_U32X2(b1, 1, MAKE_U32X2(pair.y, pair.x));
      u32x4 quad = LOAD_U32X4(b0, 1);
      STORE_U32X4(b1, 1, MAKE_U32X4(quad.w, quad.z, quad.y, quad.x));
      STORE_U32(b1, 8, LOAD_U8(b0, 3));
      STORE_U32(b1, 9, LOAD_U16(b0, 1));)"};
  EXPECT_THAT(Apply(source, {0xf1e2d3c4, 1, 2, 3, 4, 5, 6, 7}, 10),
              ElementsAre(0x7f00f100, 0xf1e20000, 3, 2, 7, 6, 5, 4, 0xf1, 0xf1e2));
}

TEST_F(DialectTest, OrsAtomically) {
  const KernelSource source{.body = "ATOMIC_OR_U32(b1, 1, 1u << (GROUP_ID * 4 + THREAD_ID));",
                            .threads = 4};
  EXPECT_THAT(Apply(source, {0}, 2, 7), ElementsAre(0, 0x0fffffff));
}

TEST_F(DialectTest, CallsFunctionsAndLoops) {
  const KernelSource source{.functions = R"(
      FUNCTION uint sum(uint values[4], bool twice) {
        uint total = 0u;
        NO_UNROLL for (int i = 0; i < 4; i++) total += values[i];
        return twice ? 2u * total : total;
      })",
                            .body = R"(
      uint values[4];
      UNROLL for (int i = 0; i < 4; i++) values[i] = LOAD_U32(b0, i);
      STORE_U32(b1, 0, sum(values, values[0] != 0u));)"};
  EXPECT_THAT(Apply(source, {1, 2, 3, 4}, 1), ElementsAre(20));
}

// A long reduction in one thread, which a driver's guard against endless loops might cut short.
TEST_F(DialectTest, RunsLongLoopsToTheirEnd) {
  const KernelSource source{.body = R"(
      uint count = LOAD_U32(b0, 0), state = 1u;
      for (uint i = 0u; i < count; i++) {
        for (uint j = 0u; j < count; j++) state = state * 1664525u + (i ^ j);
      }
      STORE_U32(b1, 0, state);)"};
  constexpr uint32_t kCount = 1000;
  uint32_t state = 1;
  for (uint32_t i = 0; i < kCount; ++i) {
    for (uint32_t j = 0; j < kCount; ++j) state = state * 1664525 + (i ^ j);
  }
  EXPECT_THAT(Apply(source, {kCount}, 1), ElementsAre(state));
}

TEST_F(DialectTest, BarriersOrderSharedMemoryAndBuffers) {
  const int threads = info().max_threads;
  const KernelSource source{.body = absl::Substitute(R"(
      int first = GROUP_ID * $0;
      tile[THREAD_ID] = LOAD_U32(b0, first + THREAD_ID);
      BARRIER();
      STORE_U32(b0, first + THREAD_ID, tile[$0 - 1 - THREAD_ID] + 1u);
      MEMORY_BARRIER();
      STORE_U32(b1, first + THREAD_ID, LOAD_U32(b0, first + $0 - 1 - THREAD_ID));)",
                                                     threads),
                            .shared = {{"uint", "tile", threads}},
                            .threads = threads};
  Words expected = Iota(size_t{3} * threads);
  const Words output = Apply(source, expected, expected.size(), 3);
  for (uint32_t& word : expected) ++word;
  EXPECT_EQ(output, expected);
}

TEST_F(DialectTest, OffersAllItsSharedMemory) {
  const int length = info().max_shared_bytes / 16;
  const KernelSource source{.body = absl::Substitute(R"(
      for (int i = THREAD_ID; i < $0; i += 64) tile[i] = MAKE_U32X4(0u, 0u, 0u, CAST(uint, i));
      BARRIER();
      if (THREAD_ID == 0) STORE_U32X4(b1, 0, tile[LOAD_U32(b0, 0)]);)",
                                                     length),
                            .shared = {{"u32x4", "tile", length}},
                            .threads = 64};
  const uint32_t last = length - 1;
  EXPECT_THAT(Apply(source, {last}, 4), ElementsAre(0, 0, 0, last));
}

TEST_F(DialectTest, ShufflesWithinSubgroups) {
  const int size = info().subgroup_size;
  if (size == 0) GTEST_SKIP() << "the device has no subgroups";
  const KernelSource source{.body = absl::Substitute(R"(
      float own = CAST(float, LOAD_U32(b0, THREAD_ID)), sum = own;
      for (int mask = 1; mask < $0; mask *= 2) sum += SHUFFLE_XOR(sum, mask);
      STORE_U32X2(b1, THREAD_ID, MAKE_U32X2(CAST(uint, sum), CAST(uint, SHUFFLE_XOR(own, 3))));)",
                                                     size),
                            .threads = 3 * size};
  Words expected;
  for (int thread = 0; thread < source.threads; ++thread) {
    expected.push_back(thread / size * size * size + size * (size - 1) / 2);
    expected.push_back(thread ^ 3);
  }
  EXPECT_EQ(Apply(source, Iota(source.threads), expected.size()), expected);
}

TEST_F(DialectTest, MultipliesCooperativeMatrices) {
  if (!Has(Extension::kCooperativeMatrix)) GTEST_SKIP() << "the device has no such matrices";
  const auto [m, n, k] = info().fp16_fragment;
  const KernelSource source{
      .body = absl::Substitute(R"(
      for (int i = THREAD_ID; i < $0 * $2; i += $3) a[i] = float16_t(LOAD_U32(b0, i) % 7u);
      for (int i = THREAD_ID; i < $2 * $1; i += $3) b[i] = float16_t(LOAD_U32(b0, i) % 5u);
      BARRIER();
      coopmat<float16_t, gl_ScopeSubgroup, $0, $2, gl_MatrixUseA> left;
      coopmat<float16_t, gl_ScopeSubgroup, $2, $1, gl_MatrixUseB> right;
      #define Sums coopmat<float, gl_ScopeSubgroup, $0, $1, gl_MatrixUseAccumulator>
      coopMatLoad(left, a, 0, $2, gl_CooperativeMatrixLayoutRowMajor);
      coopMatLoad(right, b, 0, $1, gl_CooperativeMatrixLayoutRowMajor);
      Sums sums = coopMatMulAdd(left, right, Sums(0.0));
      coopMatStore(sums, c, 0, $1, gl_CooperativeMatrixLayoutRowMajor);
      MEMORY_BARRIER();
      for (int i = THREAD_ID; i < $0 * $1; i += $3) ATOMIC_OR_U32(b1, i, CAST(uint, c[i]));)",
                               m, n, k, info().subgroup_size),
      .shared = {{"float16_t", "a", m * k}, {"float16_t", "b", k * n}, {"float", "c", m * n}},
      .threads = info().subgroup_size,
      .extension = Extension::kCooperativeMatrix};
  Words expected(static_cast<size_t>(m) * n);
  for (int i = 0; i < m * n; ++i) {
    for (int j = 0; j < k; ++j) expected[i] += (i / n * k + j) % 7 * ((j * n + i % n) % 5);
  }
  EXPECT_EQ(Apply(source, Iota(static_cast<size_t>(m + n) * k), expected.size()), expected);
}

TEST_F(DialectTest, AssemblesInlinePtx) {
  if (!Has(Extension::kPtx)) GTEST_SKIP() << "the device takes no PTX";
  const KernelSource source{.body = R"(
      uint word;
      asm volatile("ld.global.u32 %0, [%1];" : "=r"(word) : "l"(b0 + 4));
      STORE_U32(b1, 0, word);)",
                            .extension = Extension::kPtx};
  EXPECT_THAT(Apply(source, {1, 2}, 1), ElementsAre(2));
}

}  // namespace
}  // namespace inferd
