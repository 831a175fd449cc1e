// OpenCL C that gives the results of the instructions in ptx.h, for tests on a CPU driver. It
// follows the layouts in the PTX manual, and knows nothing of how the units use them.

#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/kernels/units/ptx.h"

namespace inferd {
namespace {

// `lanes` has 8 words for each thread, through which the threads of a warp see each other's.
constexpr std::string_view kFunctions = R"(
float stand_in_value(uint word, int high) { return high != 0 ? OPERAND_HIGH(word) : OPERAND_LOW(word); }

// Element (row, k) of the 16-row left operand that a warp holds in words 0 to 3.
float stand_in_left(local uint* lanes, int thread, int row, int k) {
  int holder = thread / 32 * 32 + row % 8 * 4 + k / PER_WORD % 4;
  return stand_in_value(lanes[holder * 8 + row / 8 + k / PER_WORD / 4 * 2], k % PER_WORD);
}

float stand_in_shared(local uint* tiles, int4 matrix, int outer, int k) {
  int line_bytes = matrix.y;
  int line = matrix.w != 0 ? k : outer;
  int byte = 4 / PER_WORD * (matrix.w != 0 ? outer : k);
  int at = matrix.x + byte / line_bytes * matrix.z + line * line_bytes + byte % line_bytes;
  at ^= (at >> 3) & (line_bytes - 16);
  return stand_in_value(tiles[at / 4], at / 2 % 2);
}

// Sum number `i` of a thread. An `a` with no line length stands for registers.
__attribute__((noinline))
float stand_in_wgmma(local uint* tiles, local uint* lanes, int thread, int4 a, int4 b, int i) {
  int row = thread % 32 / 4 + i / 2 % 2 * 8;
  int column = i / 4 * 8 + thread % 4 * 2 + i % 2;
  float sum = 0.0f;
  for (int k = 0; k < 8 * PER_WORD; ++k) {
    float left = a.y == 0 ? stand_in_left(lanes, thread, row, k)
                          : stand_in_shared(tiles, a, thread % 128 / 32 * 16 + row, k);
    sum += left * stand_in_shared(tiles, b, column, k);
  }
  return sum;
}

__attribute__((noinline)) float stand_in_mma(local uint* lanes, int thread, int i) {
  int column = thread % 4 * 2 + i % 2;
  float sum = 0.0f;
  for (int k = 0; k < 8 * PER_WORD; ++k) {
    int holder = thread / 32 * 32 + column * 4 + k / PER_WORD % 4;
    sum += stand_in_left(lanes, thread, thread % 32 / 4 + i / 2 * 8, k) *
           stand_in_value(lanes[holder * 8 + 4 + k / PER_WORD / 4], k % PER_WORD);
  }
  return sum;
}

__attribute__((noinline)) float stand_in_shuffle(local uint* lanes, int thread, int mask, int i) {
  return AS_FLOAT(lanes[(thread ^ mask) * 8 + i]);
}

// This thread's word of matrix `i`, whose line addresses the warp holds in word 0.
__attribute__((noinline))
uint stand_in_ldmatrix(local ushort* tiles, local uint* lanes, int thread, int i, int transpose) {
  uint word = 0;
  for (int e = 0; e < 2; ++e) {
    int row = thread % 32 / 4;
    int column = thread % 4 * 2 + e;
    uint line = lanes[(thread / 32 * 32 + i * 8 + (transpose != 0 ? column : row)) * 8];
    word |= (uint)tiles[line / 2 + (transpose != 0 ? row : column)] << 16 * e;
  }
  return word;
}
)";

std::string OperandMacros(DType type) {
  constexpr std::string_view kText =
      "#define PER_WORD %d\n#define OPERAND_LOW(w) %s\n#define OPERAND_HIGH(w) %s\n";
  if (type == kBiasedF32) return absl::StrFormat(kText, 1, "AS_FLOAT(w & 0xffffe000u)", "0.0f");
  if (type == DType::kF16) return absl::StrFormat(kText, 2, "HALF_LOW(w)", "HALF_HIGH(w)");
  return absl::StrFormat(kText, 2, "AS_FLOAT(w << 16)", "AS_FLOAT(w & 0xffff0000u)");
}

class PtxStandIns : public Ptx {
 public:
  PtxStandIns(Emitter* emitter, DType operand_type)
      : emitter_(*emitter), code_(emitter->code()), operand_type_(operand_type) {}

  std::string DeclareShared(int bytes, bool /*hopper*/) override {
    absl::StrAppend(&code_.source().functions, "#ifndef OPERAND_LOW\n",
                    OperandMacros(operand_type_), kFunctions, "#endif\n");
    tiles_ = code_.Shared("uint", bytes / 4);
    lanes_ = code_.Shared("uint", code_.threads() * 8);
    return "0";
  }

  void StoreShared(const std::string& address, const Words& words) override {
    for (int i = 0; i < 4; ++i) code_.Line("%s[(%s) / 4 + %d] = %s;", tiles_, address, i, words[i]);
  }

  void CopyAsync(const std::string& address, const Located& source, bool /*reread*/) override {
    StoreShared(address, emitter_.memory().LoadWords(source.address, source.test));
  }
  void CommitCopies() override {}
  void WaitForCopies(int /*pending*/) override {}

  Lanes ShuffleXor(const Lanes& values, int mask) override {
    Words words;
    for (const std::string& value : values) words.push_back(absl::StrCat("AS_UINT(", value, ")"));
    Share(words);
    Lanes others;
    for (size_t i = 0; i < values.size(); ++i) {
      others.push_back(code_.Var(
          "float", absl::StrFormat("stand_in_shuffle(%s, THREAD_ID, %d, %d)", lanes_, mask, i)));
    }
    return others;
  }

  Words LoadMatrices(const std::string& address, bool transpose) override {
    Share({address});
    Words words;
    for (int i = 0; i < 4; ++i) {
      words.push_back(code_.Var(
          "uint", absl::StrFormat("stand_in_ldmatrix((local ushort*)%s, %s, THREAD_ID, %d, %d)",
                                  tiles_, lanes_, i, transpose ? 1 : 0)));
    }
    return words;
  }

  void Mma(const Lanes& sums, const Words& a, std::span<const std::string> b) override {
    Share({a[0], a[1], a[2], a[3], b[0], b[1]});
    for (int i = 0; i < 4; ++i)
      code_.Line("%s += stand_in_mma(%s, THREAD_ID, %d);", sums[i], lanes_, i);
  }

  void PublishSharedWrites() override {}
  void BeginWgmmas(const Lanes& /*sums*/, const Words& /*operands*/) override {}
  void CommitWgmmas() override {}
  void WaitForWgmmas(int /*pending*/, const Lanes& /*sums*/) override {}

  void Wgmma(const Lanes& sums, const SharedMatrix& a, const SharedMatrix& b) override {
    for (size_t i = 0; i < sums.size(); ++i) {
      code_.Line("%s += stand_in_wgmma(%s, %s, THREAD_ID, %s, %s, %d);", sums[i], tiles_, lanes_,
                 Describe(a), Describe(b), i);
    }
  }

  void Wgmma(const Lanes& sums, const Words& a, const SharedMatrix& b) override {
    Share(a);
    Wgmma(sums, SharedMatrix{"0", 0}, b);
  }

  std::string ArriveLast(const std::string& counters, const std::string& index,
                         const std::string& count) override {
    const std::string counter = absl::StrFormat("(volatile global int*)%s + %s", counters, index);
    const std::string last =
        code_.Var("bool", absl::StrFormat("atomic_inc(%s) == %s - 1", counter, count));
    code_.Line("if (%s) atomic_xchg(%s, 0);", last, counter);
    return last;
  }

  Words LoadCoherent(const std::string& buffer, const std::string& index) override {
    return MemoryAccess::Split(
        code_.Var("u32x4", absl::StrFormat("((volatile global uint4*)%s)[%s]", buffer, index)));
  }

 private:
  static std::string Describe(const SharedMatrix& m) {
    return absl::StrFormat("(int4)(%s, %d, %d, %d)", m.address, m.line_bytes, m.panel_bytes,
                           m.transposed ? 1 : 0);
  }

  void Share(const Words& words) {
    code_.Line("BARRIER();");
    for (size_t i = 0; i < words.size(); ++i) {
      code_.Line("%s[THREAD_ID * 8 + %d] = %s;", lanes_, i, words[i]);
    }
    code_.Line("BARRIER();");
  }

  Emitter& emitter_;
  KernelWriter& code_;
  const DType operand_type_;
  std::string tiles_;
  std::string lanes_;
};

}  // namespace

std::unique_ptr<Ptx> NewPtxStandIns(Emitter* emitter, DType operand_type) {
  return std::make_unique<PtxStandIns>(emitter, operand_type);
}

}  // namespace inferd
