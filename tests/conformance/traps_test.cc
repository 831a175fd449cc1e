// Mistakes that inference engines make, each against values worked out here. Every model runs on
// the evaluator and on the test device.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor.h"
#include "tests/conformance/subject.h"
#include "tests/support/onnx_text.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor Floats(const Dims& dims, const Values& values) {
  return Tensor::FromDoubles(DType::kF32, dims, values);
}
Tensor Ints(const Dims& dims, const Values& values) {
  return Tensor::FromDoubles(DType::kI64, dims, values);
}

Tensor Generate(const Dims& dims, const std::function<double(int64_t)>& at,
                DType dtype = DType::kF32) {
  Values values(ElementCount(dims));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i);
  return Tensor::FromDoubles(dtype, dims, values);
}

class Traps : public testing::TestWithParam<Loader> {
 protected:
  void Load(std::string_view graph, int opset = 21) {
    ASSERT_OK_AND_ASSIGN(subject_,
                         GetParam()(folder_.Write("model.onnx", ModelBytes(graph, opset))));
  }

  // Each element of the first output must be within `tolerance` of its own size.
  void Expect(const std::vector<Tensor>& inputs, const Tensor& expected, double tolerance = 1e-5) {
    ASSERT_TRUE(subject_.run);
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> outputs, subject_.run(inputs));
    ASSERT_EQ(outputs[0].dims, expected.dims);
    for (int64_t i = 0; i < expected.size(); ++i) {
      ASSERT_NEAR(outputs[0].DoubleAt(i), expected.DoubleAt(i),
                  tolerance * std::abs(expected.DoubleAt(i)))
          << "at " << i;
    }
  }

  bool Batches(std::string_view inputs, std::string_view body) {
    Load(absl::StrCat("g(", inputs,
                      ") => (float[] y) <int64[1] zero = {0}, int64[2] rows = {-1, 2},"
                      "float[1,2,2] w = {1, 2, 3, 4}> {",
                      body, "}"));
    return subject_.batching.kind == BatchVerdict::kIndependent;
  }

  ScratchFolder folder_;
  Subject subject_;
};

INSTANTIATE_TEST_SUITE_P(On, Traps, testing::Values(LoadOnEvaluator, LoadOnTestDevice),
                         [](const auto& on) { return on.index == 0 ? "Evaluator" : "Device"; });

// Every group of 64 has mean 1000 and deviation 0.25, so all four norms give plus and minus 1.
TEST_P(Traps, NormsKeepTheirDigitsFarFromZero) {
  const auto sign = [](int64_t i) { return i % 2 == 0 ? 1.0 : -1.0; };
  for (const std::string_view norm :
       {"LayerNormalization<epsilon=0.0>(x, one)",
        "InstanceNormalization<epsilon=0.0>(x, ones, zeros)",
        "GroupNormalization<epsilon=0.0, num_groups=2>(x, ones, zeros)",
        "MeanVarianceNormalization<axes=[2]>(x)"}) {
    SCOPED_TRACE(norm);
    Load(absl::StrCat(
        "g(float[n,2,64] x) => (float[n,2,64] y) <float[1] one = {1}, float[2] ones = {1, 1},"
        "float[2] zeros = {0, 0}> { y = ",
        norm, "}"));
    Expect({Generate({3, 2, 64}, [&](int64_t i) { return 1000 + sign(i) / 4; })},
           Generate({3, 2, 64}, sign));
  }
}

TEST_P(Traps, HalfPrecisionSumsDoNotOverflow) {
  const auto halves = [](const Dims& dims, const std::function<double(int64_t)>& at) {
    return Generate(dims, at, DType::kF16);
  };
  const auto sign = [](int64_t i) { return i % 1024 < 512 ? 1.0 : -1.0; };
  const Tensor x = halves({2, 1024}, [&](int64_t i) { return 400 + 300 * sign(i); });
  Load("g(float16[n,1024] x) => (float16[n,1] y) <int64[1] a = {1}> { y = ReduceMean(x, a) }");
  Expect({x}, Floats({2, 1}, {400, 400}));
  Load(
      "g(float16[n,1024] x, float16[1] s) => (float16[n,1024] y) { y = LayerNormalization(x, s) }");
  Expect({x, halves({1}, sign)}, halves({2, 1024}, sign));
  Load("g(float16[n,1024] x, float16[1024,1] w) => (float16[n,1] y) { y = MatMul(x, w) }");
  Expect({halves({2, 1024}, [](int64_t i) { return i % 1024 == 0 ? 256 : 255; }),
          halves({1024, 1}, sign)},
         Floats({2, 1}, {1, 1}));
}

TEST_P(Traps, ARowMaskedWithTheLowestFloatIsUniform) {
  const double lowest = std::numeric_limits<float>::lowest();
  Load(
      "g(float[n,2] x, float[n,2] mask) => (float[n,2] y) { sum = Add(x, mask) y = Softmax(sum) }");
  Expect({Floats({2, 2}, {1, 2, 1, 2}), Floats({2, 2}, {lowest, lowest, 0, lowest})},
         Floats({2, 2}, {0.5, 0.5, 1, 0}));
}

TEST_P(Traps, AttentionWithNoKeysLeftGivesZeros) {
  Load(
      "g(float[1,1,s,2] x, float[s,s] mask) => (float[1,1,s,2] y) { y = Attention(x, x, x, mask) }",
      23);
  Expect(
      {Floats({1, 1, 2, 2}, {1, 2, 3, 4}), Floats({2, 2}, {-kInfinity, -kInfinity, 0, -kInfinity})},
      Floats({1, 1, 2, 2}, {0, 0, 1, 2}));
}

TEST_P(Traps, SoftmaxBeforeOpset13SpansTheLaterAxes) {
  const Tensor x = Floats({1, 2, 2}, {0, 0, std::log(2), std::log(4)});
  Load("g(float[n,2,2] x) => (float[n,2,2] y) { y = Softmax(x) }", 12);
  Expect({x}, Floats({1, 2, 2}, {0.125, 0.125, 0.25, 0.5}));
  Load("g(float[n,2,2] x) => (float[n,2,2] y) { y = Softmax<axis=1>(x) }", 13);
  Expect({x}, Floats({1, 2, 2}, {1.0 / 3, 0.2, 2.0 / 3, 0.8}));
}

TEST_P(Traps, SaturatingFunctionsStayFinite) {
  const auto check = [&](std::string_view op, const Values& expected) {
    SCOPED_TRACE(op);
    Load(absl::StrCat("g(float[n,2] x) => (float[n,2] y) <int64[1] a = {1}> { y = ", op, "}"));
    Expect({Floats({1, 2}, {-1000, 1000})}, Floats({1, std::ssize(expected)}, expected));
  };
  check("Tanh(x)", {-1, 1});
  check("Sigmoid(x)", {0, 1});
  check("Softplus(x)", {0, 1000});
  check("Mish(x)", {0, 1000});
  check("Elu(x)", {-1, 1000});
  check(R"(Gelu<approximate="tanh">(x))", {0, 1000});
  check("LogSoftmax(x)", {-2000, 0});
  check("ReduceLogSumExp(x, a)", {1000});
}

TEST_P(Traps, PowKeepsTheSignOfItsBase) {
  const Tensor x = Floats({4}, {-2, -2, 0, -0.5});
  Load("g(float[n] x, float[n] e) => (float[n] y) { y = Pow(x, e) }");
  Expect({x, Floats({4}, {3, 2, 0, -5})}, Floats({4}, {-8, 4, 1, -32}));
  Load("g(float[n] x) => (float[n] y) <int64 e = {3}> { y = Pow(x, e) }");
  Expect({x}, Floats({4}, {-8, -8, 0, -0.125}));
}

TEST_P(Traps, AnOverhangingWindowCountsOnlyThePaddedInput) {
  const auto pool = [&](int count_pads, const Values& expected) {
    Load(absl::StrCat(
        "g(float[1,1,w] x) => (float[1,1,?] y) { y = AveragePool<kernel_shape=[3], strides=[2],"
        "pads=[1,1], ceil_mode=1, count_include_pad=",
        count_pads, ">(x) }"));
    Expect({Floats({1, 1, 4}, {3, 6, 9, 12})}, Floats({1, 1, 3}, expected));
  };
  pool(0, {4.5, 9, 12});
  pool(1, {3, 9, 6});
}

TEST_P(Traps, PaddingMayDifferBetweenTheEnds) {
  const std::vector<Tensor> inputs = {Floats({1, 1, 3}, {1, 2, 3}), Floats({1, 1, 2}, {10, 1})};
  const auto check = [&](std::string_view op, const Values& expected) {
    Load(absl::StrCat("g(float[1,1,w] x, float[1,1,2] k) => (float[1,1,?] y) { y = ", op,
                      "(x, k) }"));
    Expect(inputs, Floats({1, 1, std::ssize(expected)}, expected));
  };
  check("Conv<pads=[2,0]>", {0, 1, 12, 23});
  check(R"(Conv<auto_pad="SAME_UPPER">)", {12, 23, 30});
  check(R"(Conv<auto_pad="SAME_LOWER">)", {1, 12, 23});
  check("ConvTranspose<strides=[2], pads=[1,0], output_padding=[1]>", {1, 20, 2, 30, 3, 0});
}

// With ones for pixels and weights, each output counts the taps that fall inside its own image.
TEST_P(Traps, PaddingDoesNotReadTheNextImage) {
  Load(
      "g(float[n,32,8,8] x, float[32,32,3,3] k, float[32] b) => (float[n,32,8,8] y) { y = "
      "Conv<pads=[1,1,1,1]>(x, k, b) }");
  const auto one = [](int64_t) { return 1; };
  const auto taps = [](int64_t at) { return at % 8 == 0 || at % 8 == 7 ? 2 : 3; };
  Expect(
      {Generate({3, 32, 8, 8}, one), Generate({32, 32, 3, 3}, one),
       Generate({32}, std::identity())},
      Generate({3, 32, 8, 8}, [&](int64_t i) { return 32 * taps(i) * taps(i / 8) + i / 64 % 32; }));
}

TEST_P(Traps, IndicesCountFromTheEndButNoFurther) {
  const Tensor x = Floats({3}, {10, 20, 30});
  for (const std::string_view op : {"Gather(x, i)", "GatherElements(x, i)"}) {
    Load(absl::StrCat("g(float[n] x, int64[k] i) => (float[k] y) { y = ", op, "}"));
    Expect({x, Ints({2}, {-1, -3})}, Floats({2}, {30, 10}));
    EXPECT_ERROR(subject_.run({{x, Ints({1}, {-4})}}), kInvalidArgument, "range");
  }
  Load("g(float[n] x, int64[k] i, float[k] u) => (float[n] y) { y = ScatterElements(x, i, u) }");
  Expect({x, Ints({1}, {-2}), Floats({1}, {7})}, Floats({3}, {10, 7, 30}));
}

TEST_P(Traps, EqualShapesMayGiveDifferentOnes) {
  Load(
      "g(float[3] x) => (float[?] y) <float zero = {0}> { keep = Greater(x, zero) y = Compress(x, "
      "keep) }");
  Expect({Floats({3}, {1, -2, 3})}, Floats({2}, {1, 3}));
  Expect({Floats({3}, {-1, -2, -3})}, Floats({0}, {}));
  Expect({Floats({3}, {1, 2, 3})}, Floats({3}, {1, 2, 3}));
}

TEST_P(Traps, AScalarStandsForAListOfOneAxis) {
  Load("g(float[2] x) => (float[2,1] y) <int64 axis = {1}> { y = Unsqueeze(x, axis) }");
  Expect({Floats({2}, {1, 2})}, Floats({2, 1}, {1, 2}));
}

TEST_P(Traps, AValueSurvivesTheActivationFusedOntoIt) {
  Load(
      "g(float[n,2] x, float[2,2] w) => (float[n,2] y) { p = MatMul(x, w) r = Relu(p) y = Sub(r, "
      "p) }");
  Expect({Floats({1, 2}, {1, 2}), Floats({2, 2}, {1, -1, 1, -1})}, Floats({1, 2}, {0, 3}));
}

TEST_P(Traps, ANodeMayHaveMoreOperandsThanAKernelHasBindings) {
  std::string declared = "float[1] x0";
  std::string names = "x0";
  std::vector<Tensor> inputs = {Floats({1}, {0})};
  for (int i = 1; i < 70; ++i) {
    absl::StrAppend(&declared, ", float[1] x", i);
    absl::StrAppend(&names, ", x", i);
    inputs.push_back(Floats({1}, {static_cast<double>(i)}));
  }
  Load(absl::StrCat("g(", declared, ") => (float[70] y) { sum = Sum(", names,
                    ") all = Concat<axis=0>(", names, ") y = Add(all, sum) }"));
  Expect(inputs, Generate({70}, [](int64_t i) { return i + 69 * 70 / 2; }));
}

// 36 million floats are more than a buffer binding of 128 MiB.
TEST_P(Traps, AnIntermediateMayExceedTheLimitsOfADevice) {
  if (GetParam() == LoadOnEvaluator) GTEST_SKIP() << "the evaluator has no such limits";
  Load(R"(g(float[n,1] a, float[n] b) => (float[n] y) <int64[1] rows = {0}> {
    all = Add(a, b)
    y = ReduceMax<keepdims=0>(all, rows)
  })");
  Expect({Generate({6000, 1}, std::identity()), Generate({6000}, std::identity())},
         Generate({6000}, [](int64_t i) { return i + 5999; }));
}

TEST_P(Traps, AnOutputMayNeedMoreThan65535Workgroups) {
  if (GetParam() == LoadOnEvaluator) GTEST_SKIP() << "the evaluator has no workgroups";
  constexpr int64_t kSide = 4400;
  Load("g(uint8[n,1] a, uint8[n] b) => (uint8[n,n] y) { y = Add(a, b) }");
  const auto small = [](int64_t i) { return i % 101; };
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> outputs,
                       subject_.run({{Generate({kSide, 1}, small, DType::kU8),
                                      Generate({kSide}, small, DType::kU8)}}));
  for (int64_t i = kSide * kSide - 1; i >= 0; i -= 251) {
    ASSERT_EQ(outputs[0].IntAt(i), small(i / kSide) + small(i % kSide)) << "at " << i;
  }
}

TEST_P(Traps, QuantisingRoundsHalfToEvenAndSaturates) {
  Load(
      "g(float[n] x) => (int8[n] y) <float s = {3}, int8 z = {1}> { y = QuantizeLinear(x, s, z) }");
  Expect({Floats({6}, {1.5, 4.5, 7.5, -1.5, 1e9, -1e9})}, Ints({6}, {1, 3, 3, 1, 127, -128}));
}

TEST_P(Traps, IntegerProductsAreExactPastFloatPrecision) {
  Load("g(uint8[1,k] a, uint8[k,1] b) => (int32[1,1] y) { y = MatMulInteger(a, b) }");
  const auto top = [](int64_t) { return 255; };
  Expect({Generate({1, 1001}, top, DType::kU8), Generate({1001, 1}, top, DType::kU8)},
         Ints({1, 1}, {1001 * 255 * 255}), 0);
}

TEST_P(Traps, FourBitWeightsKeepTheirSigns) {
  Load("g(float[1] s) => (float[3] y) <int4[3] w = {135, 15}> { y = DequantizeLinear(w, s) }");
  Expect({Floats({1}, {0.5})}, Floats({3}, {3.5, -4, -0.5}));
}

TEST_P(Traps, RandomNumbersHaveTheirMomentsAndDifferBetweenNodes) {
  Load(R"(g(float[n] x) => (float[3] y) {
    a = RandomNormalLike<mean=3.0, scale=2.0>(x)
    b = RandomNormalLike<mean=3.0, scale=2.0>(x)
    u = RandomUniformLike<low=1.0, high=2.0>(x)
    apart = Sub(a, b)
    square = Mul(apart, apart)
    p = ReduceMean(a) q = ReduceMean(square) r = ReduceMean(u)
    y = Concat<axis=0>(p, q, r)
  })");
  Expect({Generate({20'000}, std::identity())}, Floats({3}, {3, 8, 1.5}), 0.04);
}

TEST_P(Traps, RowsThatMeetAreNotBatched) {
  EXPECT_FALSE(Batches("float[n,2] x", "m = ReduceMean(x, zero) y = Sub(x, m)"));
  EXPECT_FALSE(Batches("float[n,2] x", "y = Softmax<axis=0>(x)"));
  EXPECT_FALSE(Batches("float[n,2] x", "t = Transpose(x) p = MatMul(x, t) y = MatMul(p, x)"));
  EXPECT_FALSE(Batches("float[n,2] x", "s = Shape<end=1>(x) c = Cast<to=1>(s) y = Div(x, c)"));
  EXPECT_FALSE(
      Batches("float[n,2] x", "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)"));
  EXPECT_FALSE(Batches("float[batch,3,2] x", "y = RNN<hidden_size=2>(x, w, w)"));
}

TEST_P(Traps, RowsThatOnlyMoveAreBatched) {
  EXPECT_TRUE(Batches("float[n,2] x", "t = Transpose(x) s = Softmax<axis=0>(t) y = Transpose(s)"));
  EXPECT_TRUE(Batches("float[n,s,4] x",
                      "d = Shape(x) f = Reshape(x, rows) p = MatMul(f, w) y = Reshape(p, d)"));
  EXPECT_TRUE(Batches("float[n,s,2] x",
                      "t = Transpose<perm=[1,0,2]>(x) h = RNN<hidden_size=2>(t, w, w) y = "
                      "Transpose<perm=[2,0,1,3]>(h)"));
}

}  // namespace
}  // namespace inferd
