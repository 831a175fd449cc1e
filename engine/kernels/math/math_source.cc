#include "engine/kernels/math/math_source.h"

#include <string_view>

// Nothing here needs fma to round once, which Vulkan does not promise. Coefficients written as
// fractions are Taylor's; the others are minimax or Chebyshev fits over the stated range.

namespace inferd {

constexpr std::string_view kFloatMathSource = R"(
FUNCTION bool isnan_$($ x) { return (AS_UINT(x) & 0x7fffffffu) > 0x7f800000u; }
FUNCTION bool isinf_$($ x) { return (AS_UINT(x) & 0x7fffffffu) == 0x7f800000u; }
FUNCTION bool signbit_$($ x) { return AS_UINT(x) >= 0x80000000u; }

// `magnitude` with its sign flipped if x is negative.
FUNCTION $ times_sign_$($ magnitude, $ x) {
  return AS_FLOAT(AS_UINT(magnitude) ^ (AS_UINT(x) & 0x80000000u));
}

FUNCTION $ power_of_two_$(int n) { return AS_FLOAT(CAST(uint, n + 127) << 23); }

// The bits of |x|, with the exponent field continued below zero for subnormals.
FUNCTION int normal_bits_$($ x) {
  int bits = CAST(int, AS_UINT(x) & 0x7fffffffu);
  return bits < 0x800000 ? CAST(int, AS_UINT(CAST($, bits))) - (149 << 23) : bits;
}

// A finite, non-zero |x| is fraction * 2^binade, with the fraction in [sqrt(1/2), sqrt(2)).
FUNCTION int binade_$($ x) { return (normal_bits_$(x) - 0x3f3504f3) >> 23; }
FUNCTION $ fraction_$($ x) {
  return AS_FLOAT(CAST(uint, normal_bits_$(x) - binade_$(x) * 0x800000));
}

// The leading half of the significand, so that products of two are exact.
FUNCTION $ head_$($ x) { return AS_FLOAT(AS_UINT(x) & 0xfffff000u); }

FUNCTION uint bf16_bits_$($ x) {
  uint bits = AS_UINT(x);
  return isnan_$(x) ? 0x7fc0u : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
}

// A GPU multiplies by the reciprocal, so 21 / 7 may fall short of 3. One Newton step mends that.
// A tiny `a` is scaled up for it, or the residual would underflow.
FUNCTION $ div_$($ a, $ b) {
  $ q = a / b;
  $ scale = FABS(a) < 1.0e-30 ? 16777216.0 : 1.0;
  $ residual = fma(-q * scale, b, a * scale);
  $ step = residual * APPROX_DIVIDE(1.0, b * scale);
  return FABS(step) < FABS(q) ? q + step : q;
}

FUNCTION $ round_$($ x) { return ROUND_EVEN(x); }

// Only n is clamped: what remains of x carries overflow, underflow and NaN through.
FUNCTION $ exp_$($ x) {
  $ clamped = FMIN(FMAX(x * 1.4426950409, -126.0), 127.0);
  PRECISE $ biased = clamped + 12583039.0;  // Rounds to n, and leaves n + 127 in the low bits.
  PRECISE $ n = biased - 12583039.0;
  PRECISE $ rest = fma(n, -3.1946183e-5, fma(n, -0.693115234375, x));
  return APPROX_EXP2(rest * 1.4426950409) * AS_FLOAT(AS_UINT(biased) << 23);
}

// For |x| up to log(2).
FUNCTION $ expm1_near_zero_$($ x) {
  return x * POLY(x; 1, 1/2, 1/6, 1/24, 1/120, 1/720, 1/5040, 1/40320, 1/362880);
}

// log((1 + s) / (1 - s)) / s - 2, where z = s^2 < 0.03.
FUNCTION $ log_tail_$($ z) { return z * POLY(z; 2/3, 2/5, 2/7, 2/9, 2/11); }

// Beyond this whole exponent, repeated squaring is less accurate than pow_positive.
FUNCTION $ squaring_limit_$() { return 15.0; }

// 2^(y * log2(x)) magnifies the logarithm's error, so it is carried as a head and a tail.
FUNCTION $ pow_positive_$($ x, $ y) {
  PRECISE $ f = fraction_$(x) - 1.0;
  $ s = f / (2.0 + f);
  $ s_head = head_$(s);
  PRECISE $ missing = f - 2.0 * s_head - s_head * head_$(f) - s_head * (f - head_$(f));
  $ ln_tail = 2.0 * missing / (2.0 + f) + s * log_tail_$(s * s);
  PRECISE $ high = s_head * 2.8857421875;
  PRECISE $ low = s_head * -3.5210571e-4 + ln_tail * 1.4426950409;
  $ e = CAST($, binade_$(x));
  $ log_head = head_$(e + high + low);
  PRECISE $ log_rest = e - log_head + high + low;
  PRECISE $ product = head_$(y) * log_head;
  PRECISE $ product_rest = (y - head_$(y)) * log_head + y * log_rest;
  $ n = ROUND_EVEN(FMIN(FMAX(product + product_rest, -126.0), 127.0));
  PRECISE $ rest = product - n + product_rest;
  return APPROX_EXP2(rest) * power_of_two_$(CAST(int, n));
}

// For |x| up to pi/4.
FUNCTION $ sin_near_zero_$($ x) {
  $ z = x * x;
  return x * POLY(z; 1, -1/6, 1/120, -1/5040, 1/362880);
}
FUNCTION $ cos_near_zero_$($ x) {
  $ z = x * x;
  return POLY(z; 1, -1/2, 1/24, -1/720, 1/40320, -1/3628800);
}

// x - n * pi/2 for |x| under quarter_turn_limit, with pi/2 in parts whose multiples are exact.
FUNCTION $ quarter_turn_limit_$() { return 4096.0; }
FUNCTION $ less_quarter_turns_$($ x, $ n) {
  PRECISE $ rest =
      x - n * 1.57080078125 + n * 4.453584551811218e-6 + n * 8.706138032721356e-10 -
      n * 6.223372e-14;
  return rest;
}

// For x in [0, 1].
FUNCTION $ atan_near_zero_$($ x) {
  $ z = x * x;
  return x * POLY(z; 1, -0.33333153, 0.19993773, -0.14211053, 0.10665993, -0.07552185, 0.04321148,
                  -0.016367672, 0.0029206232);
}

FUNCTION $ quick_tanh_$($ x) {
  return times_sign_$(
      fma(APPROX_DIVIDE(1.0, 1.0 + APPROX_EXP2(FABS(x) * 2.8853900818)), -2.0, 1.0), x);
}

FUNCTION $ tanh_$($ x) {
  $ z = x * x;
  $ small = x * POLY(z; 1, -0.33332598, 0.13313115, -0.05221171, 0.015612469);
  $ large = quick_tanh_$(x);
  return FABS(x) >= 0.6 ? large : small;
}

// Away from zero, erf(a) = 1 - 2^(a * p(a)).
FUNCTION $ erf_$($ x) {
  $ z = x * x;
  $ small = x * POLY(z; 1.1283791, -0.37612608, 0.112828225, -0.026757175, 0.0047179703);
  $ a = FMIN(FABS(x), 4.0);
  $ p = POLY(a; -1.6280494, -0.9174199, -0.15134479, 0.03256755, -0.0044489806, 0.00027899595);
  $ large = times_sign_$(1.0 - APPROX_EXP2(a * p), x);
  return FABS(x) >= 0.5 ? large : small;
}

// erfc(a) * exp(a^2) * (a + 3), where q = (a - 3) / (a + 3) and erfc(a) does not underflow.
FUNCTION $ scaled_erfc_$($ q) {
  return POLY(q; 1.074007, -0.88339514, 0.5902221, -0.31044877, 0.11960905, -0.02693,
              -0.0015977271, 0.003114748, 0.000100102574);
}

FUNCTION $ quick_div_$($ a, $ b) { return APPROX_DIVIDE(a, b); }
FUNCTION $ quick_exp_$($ x) { return APPROX_EXP2(x * 1.4426950409); }
FUNCTION $ quick_sigmoid_$($ x) {
  return APPROX_DIVIDE(1.0, 1.0 + APPROX_EXP2(x * -1.4426950409));
}

// A GPU's exp2 and reciprocal share one slow unit. This form uses it once, and tanh forms twice.
FUNCTION $ quick_erf_$($ x) {
  $ a = FABS(x);
  return times_sign_$(1.0 - APPROX_EXP2(a * POLY(a; -1.6272115, -0.9336661, -0.105629206)), x);
}
)";

// The contracts are those of the float functions of the same names.
constexpr std::string_view kDoubleMathSource = R"(
FUNCTION bool isnan_$($ x) { return (AS_U64(x) << 1) > MAKE_U64(0u, 0xffe00000u); }
FUNCTION bool isinf_$($ x) { return (AS_U64(x) << 1) == MAKE_U64(0u, 0xffe00000u); }
FUNCTION bool signbit_$($ x) { return AS_U64(x) >= MAKE_U64(0u, 0x80000000u); }

FUNCTION $ times_sign_$($ magnitude, $ x) {
  return AS_DOUBLE(AS_U64(magnitude) ^ (AS_U64(x) & MAKE_U64(0u, 0x80000000u)));
}

FUNCTION $ power_of_two_$(int n) { return AS_DOUBLE(MAKE_U64(0u, CAST(uint, n + 1023) << 20)); }

FUNCTION i64 normal_bits_$($ x) {
  i64 bits = CAST(i64, AS_U64(x) << 1 >> 1);
  return bits >> 52 == CAST(i64, 0) ? CAST(i64, AS_U64(CAST($, bits))) - (CAST(i64, 1074) << 52)
                                    : bits;
}
FUNCTION int binade_$($ x) {
  return CAST(int, (normal_bits_$(x) - CAST(i64, MAKE_U64(0x667f3bcdu, 0x3fe6a09eu))) >> 52);
}
FUNCTION $ fraction_$($ x) {
  return AS_DOUBLE(CAST(u64, normal_bits_$(x)) - (CAST(u64, CAST(i64, binade_$(x))) << 52));
}

FUNCTION $ head_$($ x) { return AS_DOUBLE(AS_U64(x) & MAKE_U64(0xf8000000u, 0xffffffffu)); }

FUNCTION $ div_$($ a, $ b) { return a / b; }

// Lavapipe's roundEven takes the double 1.5 to 1.
FUNCTION $ round_$($ x) {
  $ below = floor(FABS(x));
  PRECISE $ rest = FABS(x) - below;
  bool up = rest > 0.5 || (rest == 0.5 && floor(0.5 * below) != 0.5 * below);
  return times_sign_$(up ? below + 1.0 : below, x);
}

FUNCTION $ expm1_near_zero_$($ x) {
  return x * POLY(x; 1, 1/2, 1/6, 1/24, 1/120, 1/720, 1/5040, 1/40320, 1/362880, 1/3628800,
                  1/39916800, 1/479001600, 1/6227020800, 1/87178291200, 1/1307674368000,
                  1/20922789888000);
}

FUNCTION $ exp_$($ x) {
  $ clamped = FMIN(FMAX(x, -746.0), 710.0);
  $ n = ROUND_EVEN(clamped * 1.4426950408889634);
  PRECISE $ rest = clamped - n * 0.6931471806019545 + n * 4.2009150726810846e-11;
  return isnan_$(x) ? x : scale_$(1.0 + expm1_near_zero_$(rest), CAST(int, n));
}

FUNCTION $ log_tail_$($ z) {
  return z * POLY(z; 2/3, 2/5, 2/7, 2/9, 2/11, 2/13, 2/15, 2/17, 2/19, 2/21);
}

FUNCTION $ squaring_limit_$() { return 63.0; }

// Powers of two come out exact.
FUNCTION $ pow_positive_$($ x, $ y) {
  $ whole = y * CAST($, binade_$(x));
  $ part = y * log_$(fraction_$(x));
  $ n = ROUND_EVEN(FMIN(FMAX(fma(part, 1.4426950408889634, whole), -1100.0), 1100.0));
  return scale_$(exp_$(fma(whole - n, 0.6931471805599453, part)), CAST(int, n));
}

FUNCTION $ sin_near_zero_$($ x) {
  $ z = x * x;
  return x * POLY(z; 1, -1/6, 1/120, -1/5040, 1/362880, -1/39916800, 1/6227020800,
                  -1/1307674368000, 1/355687428096000);
}
FUNCTION $ cos_near_zero_$($ x) {
  $ z = x * x;
  return POLY(z; 1, -1/2, 1/24, -1/720, 1/40320, -1/3628800, 1/479001600, -1/87178291200,
              1/20922789888000);
}

FUNCTION $ quarter_turn_limit_$() { return 0.78; }
FUNCTION $ less_quarter_turns_$($ x, $ n) { return x; }

FUNCTION $ atan_near_zero_$($ x) {
  $ z = x * x;
  return x * POLY(z; 1, -0.3333333333333286, 0.19999999999929946, -0.14285714281592693,
                  0.11111110982087126, -0.09090906605656898, 0.0769227555520563,
                  -0.06666371187721098, 0.05880342002401543, -0.052527255573225747,
                  0.04719723992321112, -0.042125723963855326, 0.03651081352721035,
                  -0.02970071773623423, 0.021740213830758134, -0.013674139288399478,
                  0.007038646202989813, -0.0028047655531701315, 0.0008033604181626027,
                  -0.00014617088163625013, 1.2631178430477426e-5);
}

FUNCTION $ tanh_$($ x) {
  $ t = expm1_$(2.0 * FABS(x));
  return times_sign_$(FABS(x) > 20.0 ? 1.0 : t / (t + 2.0), x);
}

FUNCTION $ erf_$($ x) {
  $ z = x * x;
  $ small = x * POLY(z; 1.1283791670955126, -0.37612638903183476, 0.11283791670925353,
                     -0.026866170632887928, 0.00522397737302147, -0.0008548297753674966,
                     0.00012053335124353741, -1.4845849259707869e-5, 1.4725865480556744e-6);
  return FABS(x) >= 0.5 ? times_sign_$(1.0 - erfc_$(FABS(x)), x) : small;
}

FUNCTION $ scaled_erfc_$($ q) {
  return POLY(q; 1.0740069070883398, -0.8833944531698821, 0.5902283571040837, -0.3104672619007185,
              0.11952776128818769, -0.026827234620003935, -0.0012124166442561302,
              0.0030340619390956127, -0.0005483095286600927, -0.00027677736247180113,
              0.0001075605990166065, 3.039584891128676e-5, -1.746766803162181e-5,
              -4.742133653202221e-6, 2.7596922065799435e-6, 9.84823720457087e-7,
              -4.0162103758926835e-7, -2.157864166012418e-7, 4.29779244520316e-8,
              3.7197537906927945e-8, -1.497613186050551e-9, -3.045959081120807e-9);
}
)";

constexpr std::string_view kRealMathSource = R"(
// Against a constant, as in Relu, these are one comparison and one selection.
FUNCTION $ max_$($ a, $ b) { return a <= b || b != b ? b : a; }
FUNCTION $ min_$($ a, $ b) { return a >= b || b != b ? b : a; }

FUNCTION $ sign_$($ x) { return FABS(x) > 0.0 ? times_sign_$(1.0, x) : x; }

// Conversions that truncate and saturate, and take NaN to 0.
FUNCTION int to_int_$($ x) {
  int saturated = isnan_$(x) ? 0 : signbit_$(x) ? ~0x7fffffff : 0x7fffffff;
  return FABS(x) < 2147483648.0 ? CAST(int, x) : saturated;
}
FUNCTION uint to_uint_$($ x) {
  return x >= 4294967296.0 ? 0xffffffffu : x > 0.0 ? CAST(uint, x) : 0u;
}
FUNCTION i64 to_i64_$($ x) {
  i64 most = CAST(i64, MAKE_U64(0xffffffffu, 0x7fffffffu));
  i64 saturated = isnan_$(x) ? CAST(i64, 0) : signbit_$(x) ? ~most : most;
  return FABS(x) < 9223372036854775808.0 ? CAST(i64, x) : saturated;
}
// In halves, since NVIDIA's Vulkan driver gets 2^32 wrong in one conversion.
FUNCTION u64 to_u64_$($ x) {
  $ high = floor(x * (1.0 / 4294967296.0));
  u64 whole = MAKE_U64(CAST(uint, x - high * 4294967296.0), CAST(uint, high));
  return x >= 18446744073709551616.0 ? ~CAST(u64, 0) : x > 0.0 ? whole : CAST(u64, 0);
}

// x * 2^n, for n up to twice the largest exponent.
FUNCTION $ scale_$($ x, int n) {
  PRECISE $ scaled = x * power_of_two_$(n >> 1) * power_of_two_$(n - (n >> 1));
  return scaled;
}

// |x| / 2^(binade - 53), a whole number under 2^54.
FUNCTION u64 significand_$($ x) { return CAST(u64, fraction_$(x) * 9007199254740992.0); }

// Long division of the significands, ten bits at a time.
FUNCTION $ rem_$($ a, $ b) {
  if (isinf_$(a) || isnan_$(a) || !(FABS(b) > 0.0)) return NAN;
  if (FABS(a) < FABS(b)) return a;
  u64 divisor = significand_$(b);
  u64 rest = significand_$(a) % divisor;
  NO_UNROLL for (int bits = binade_$(a) - binade_$(b); bits > 0; bits -= 10) {
    rest = (rest << min(bits, 10)) % divisor;
  }
  return times_sign_$(scale_$(CAST($, rest), binade_$(b) - 53), a);
}

FUNCTION $ expm1_$($ x) {
  $ small = expm1_near_zero_$(x);
  $ large = exp_$(x) - 1.0;
  return FABS(x) < 0.69 ? small : large;
}

FUNCTION $ sigmoid_$($ x) { return 1.0 / (1.0 + exp_$(-x)); }

// With s = f / (2 + f), log(1 + f) = 2s + s * tail, and 2s = f - s * f.
FUNCTION $ log_$($ x) {
  PRECISE $ f = fraction_$(x) - 1.0;
  $ s = f / (2.0 + f);
  $ y = fma(CAST($, binade_$(x)), 0.6931471805599453, fma(s, log_tail_$(s * s) - f, f));
  return x > 0.0 && !isinf_$(x) ? y : x == 0.0 ? -INF : x < 0.0 ? NAN : x;
}

// Adds back, to first order, what rounding 1 + x lost.
FUNCTION $ log1p_$($ x) {
  PRECISE $ u = 1.0 + x;
  PRECISE $ lost = x - (u - 1.0);
  $ y = log_$(u) + (u > 0.0 && u < 1.0e18 ? lost / u : 0.0);
  return u == 1.0 ? x : y;
}

FUNCTION $ pow_$($ x, $ y) {
  bool whole = floor(y) == y;
  if (whole && y >= 0.0 && y <= squaring_limit_$()) {
    $ product = 1.0;
    $ square = x;
    UNROLL for (int bit = 1; bit < 64; bit *= 2) {
      product = (CAST(int, y) & bit) != 0 ? product * square : product;
      square = square * square;
    }
    return product;
  }
  $ a = FABS(x);
  $ magnitude = pow_positive_$(a, FMIN(FMAX(y, -1.0e22), 1.0e22));
  if (a == 0.0 || isinf_$(a)) magnitude = (a == 0.0) == (y < 0.0) ? INF : 0.0;
  if (x != 1.0 && (isnan_$(x) || isnan_$(y))) return NAN;
  if (x < 0.0 && !whole && !isinf_$(x)) return NAN;
  return whole && floor(0.5 * y) != 0.5 * y ? times_sign_$(magnitude, x) : magnitude;
}

// The fractional part of |x| / (2 pi) in units of 2^-64, for |x| over 1/2 (Payne and Hanek). Only
// 128 bits of 1 / (2 pi) matter: those before give whole turns, and those after too little.
FUNCTION u64 turns_$($ x) {
  uint inverse[38] = {
      0u, 0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u,
      0x7f9458eau, 0xf7aef158u, 0x6dc91b8eu, 0x909374b8u, 0x01924bbau, 0x82746487u, 0x3f877ac7u,
      0x2c4a69cfu, 0xba208d7du, 0x4baed121u, 0x3a671c09u, 0xad17df90u, 0x4e64758eu, 0x60d4ce7du,
      0x272117e2u, 0xef7e4a0eu, 0xc7fe25ffu, 0xf7816603u, 0xfbcbc462u, 0xd6829b47u, 0xdb4d9fb3u,
      0xc9f2c26du, 0xd3d18fd9u, 0xa797fa8bu, 0x5d49eeb1u, 0xfaf97c5eu, 0xcf41ce7du, 0xe294a4bau,
      0x9afed7ecu, 0x47e35742u};
  int first = max(binade_$(x) - 53 + 64, 0);
  u64 words[4];
  UNROLL for (int i = 0; i < 4; ++i) {
    int at = (first >> 5) + i;
    words[i] = MAKE_U64(inverse[at + 1], inverse[at]) << (first & 31) >> 32;
  }
  u64 m = significand_$(x);
  u64 high = m >> 32;
  u64 low = m << 32 >> 32;
  return m * (words[0] << 32 | words[1]) + high * words[2] + (high * words[3] >> 32) +
         (low * words[2] >> 32);
}

// sin(|x| + shift * pi/2).
FUNCTION $ shifted_sin_$($ x, int shift) {
  $ n = ROUND_EVEN(FABS(x) * 0.6366197723675814);
  $ rest = less_quarter_turns_$(FABS(x), n);
  int quadrant = CAST(int, n);
  if (!(FABS(x) < quarter_turn_limit_$())) {
    u64 turns = turns_$(x);
    quadrant = CAST(int, (turns + MAKE_U64(0u, 0x20000000u)) >> 62);
    rest = CAST($, CAST(i64, turns << 2)) * 8.515303950216386e-20;  // pi/2 * 2^-64
    if (isinf_$(x) || isnan_$(x)) rest = NAN;
  }
  quadrant += shift;
  $ y = (quadrant & 1) == 0 ? sin_near_zero_$(rest) : cos_near_zero_$(rest);
  return (quadrant & 2) == 0 ? y : -y;
}
FUNCTION $ sin_$($ x) { return times_sign_$(shifted_sin_$(x, 0), x); }
FUNCTION $ cos_$($ x) { return shifted_sin_$(x, 1); }
FUNCTION $ tan_$($ x) { return sin_$(x) / cos_$(x); }

FUNCTION $ atan_$($ x) {
  $ a = FABS(x);
  $ y = atan_near_zero_$(a > 1.0 ? 1.0 / a : a);
  return times_sign_$(a > 1.0 ? 1.5707963267948966 - y : y, x);
}
FUNCTION $ asin_$($ x) {
  PRECISE $ cosine_squared = (1.0 - x) * (1.0 + x);
  return FABS(x) > 1.0 ? NAN : atan_$(x / sqrt(cosine_squared));
}
FUNCTION $ acos_$($ x) {
  return FABS(x) > 1.0 ? NAN : 2.0 * atan_$(sqrt((1.0 - x) / (1.0 + x)));
}

// exp(|x|) / 2, also where exp(|x|) overflows.
FUNCTION $ half_exp_$($ x) {
  bool large = FABS(x) > 64.0;
  return exp_$(large ? FABS(x) - 1.0 : FABS(x)) * (large ? 1.3591409142295225 : 0.5);
}
FUNCTION $ sinh_$($ x) {
  $ t = expm1_near_zero_$(FABS(x));
  $ h = half_exp_$(x);
  return times_sign_$(FABS(x) < 0.69 ? 0.5 * (t + t / (t + 1.0)) : h - 0.25 / h, x);
}
FUNCTION $ cosh_$($ x) {
  $ h = half_exp_$(x);
  return h + 0.25 / h;
}

// Far from zero, where squaring could overflow, both are log(2x).
FUNCTION $ asinh_$($ x) {
  $ a = FABS(x);
  $ y = log1p_$(a > 1.0e18 ? a : a + a * a / (1.0 + sqrt(fma(a, a, 1.0))));
  return times_sign_$(a > 1.0e18 ? y + 0.6931471805599453 : y, x);
}
FUNCTION $ acosh_$($ x) {
  PRECISE $ t = x - 1.0;
  $ y = log1p_$(x > 1.0e18 ? x : t + sqrt(t * (x + 1.0)));
  return x < 1.0 ? NAN : x > 1.0e18 ? y + 0.6931471805599453 : y;
}
FUNCTION $ atanh_$($ x) {
  $ a = FABS(x);
  return a > 1.0 ? NAN : times_sign_$(0.5 * log1p_$(2.0 * a / (1.0 - a)), x);
}

// exp(-a^2) would magnify the rounding of a^2, so it is split at a's head, whose square is exact.
FUNCTION $ erfc_$($ x) {
  $ a = FMIN(FABS(x), 28.0);
  $ head = head_$(a);
  PRECISE $ rest = (head - a) * (head + a);
  $ y = scaled_erfc_$((a - 3.0) / (a + 3.0)) / (a + 3.0);
  y = fma(y, expm1_near_zero_$(rest), y) * exp_$(-head * head);
  return isnan_$(x) ? x : x < 0.0 ? 2.0 - y : y;
}
)";

// Signed overflow is undefined in OpenCL C, so whatever may wrap is done in u64.
constexpr std::string_view kIntegerMathSource = R"(
FUNCTION u64 magnitude_$($ x) { return x < CAST($, 0) ? CAST(u64, 0) - CAST(u64, x) : CAST(u64, x); }

FUNCTION $ div_$($ a, $ b) {
  $ zero = CAST($, 0);
  u64 quotient = magnitude_$(a) / (b == zero ? CAST(u64, 1) : magnitude_$(b));
  return b == zero ? zero : CAST($, (a < zero) != (b < zero) ? CAST(u64, 0) - quotient : quotient);
}

// GLSL leaves % undefined on negative operands.
FUNCTION $ rem_$($ a, $ b) {
  $ zero = CAST($, 0);
  u64 rest = magnitude_$(a) % (b == zero ? CAST(u64, 1) : magnitude_$(b));
  return CAST($, a < zero ? CAST(u64, 0) - rest : rest);
}

// A negative exponent truncates the result to 0, unless the base is 1 or -1.
FUNCTION $ pow_$($ base, $ exponent) {
  $ zero = CAST($, 0);
  bool vanishes = exponent < zero && base != CAST($, 1) && base != ~zero;
  u64 product = CAST(u64, 1);
  u64 square = CAST(u64, base);
  NO_UNROLL for (u64 bits = CAST(u64, exponent); bits != CAST(u64, 0); bits = bits >> 1) {
    if ((CAST(uint, bits) & 1u) != 0u) product *= square;
    square *= square;
  }
  return vanishes ? zero : CAST($, product);
}
)";

}  // namespace inferd
