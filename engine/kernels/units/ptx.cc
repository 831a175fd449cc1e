#include "engine/kernels/units/ptx.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/kernels/asm_operands.h"

namespace inferd {
namespace {

// Text that only the second, sm_90a build of a kernel assembles.
std::string ForHopper(std::string_view text) { return absl::StrCat("/*@ ", text, " @*/"); }

class InlinePtx : public Ptx {
 public:
  InlinePtx(Emitter* emitter, DType operand_type)
      : code_(emitter->code()),
        type_(operand_type == kBiasedF32     ? "tf32"
              : operand_type == DType::kBF16 ? "bf16"
                                             : "f16"),
        terms_(32 / SizeOf(operand_type)) {}

  std::string DeclareShared(int bytes, bool hopper) override {
    code_.source().extension = hopper ? Extension::kPtxHopper : Extension::kPtx;
    code_.source().ptx_shared_bytes = bytes;
    return "PTX_SHARED";
  }

  void StoreShared(const std::string& address, const Words& words) override {
    AsmOperands operands;
    const std::string to = operands.In("r", address);
    Emit(operands, absl::StrFormat("st.shared.v4.b32 [%s], %s;", to, operands.Ins("r", words)));
  }

  void CopyAsync(const std::string& address, const Located& source, bool reread) override {
    AsmOperands operands;
    const std::string to = operands.In("r", address);
    const std::string from = operands.In(
        "l", absl::StrFormat("(global %s*)%s + %s", type_ == "tf32" ? "uint" : "ushort",
                             source.address.buffer, code_.Int(AtLane(source.address.offset, 0))));
    const std::string size =
        source.test.empty() ? "" : ", " + operands.In("r", source.test + " ? 16 : 0");
    Emit(operands, absl::StrFormat("cp.async.%s.shared.global [%s], [%s], 16%s;",
                                   reread ? "ca" : "cg", to, from, size));
  }

  void CommitCopies() override { Emit({}, "cp.async.commit_group;"); }
  void WaitForCopies(int pending) override {
    Emit({}, absl::StrFormat("cp.async.wait_group %d;", pending));
  }

  Lanes ShuffleXor(const Lanes& values, int mask) override {
    Lanes others;
    for (const std::string& value : values) {
      others.push_back(code_.Var("float", absl::StrFormat("SHUFFLE_XOR(%s, %d)", value, mask)));
    }
    return others;
  }

  Words LoadMatrices(const std::string& address, bool transpose) override {
    Words words = NewWords();
    AsmOperands operands;
    const std::string out = operands.Outs("=r", words);
    Emit(operands, absl::StrFormat("ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 %s, [%s];",
                                   transpose ? ".trans" : "", out, operands.In("r", address)));
    return words;
  }

  void Mma(const Lanes& sums, const Words& a, std::span<const std::string> b) override {
    AsmOperands operands;
    const std::string d = operands.Outs("+f", sums);
    const std::string left = operands.Ins("r", a);
    Emit(operands,
         absl::StrFormat(
             "mma.sync.aligned.m16n8k%5$d.row.col.f32.%1$s.%1$s.f32 %2$s, %3$s, %4$s, %2$s;", type_,
             d, left, operands.Ins("r", b), terms_),
         /*touches_memory=*/false);
  }

  void PublishSharedWrites() override { Emit({}, "fence.proxy.async.shared::cta;"); }

  void BeginWgmmas(const Lanes& sums, const Words& registers) override {
    // Naming the registers keeps the compiler from moving their last writes past the fence.
    AsmOperands operands;
    operands.Outs("+f", sums);
    operands.Outs("+r", registers);
    Emit(operands, ForHopper("wgmma.fence.sync.aligned;"));
  }

  void Wgmma(const Lanes& sums, const SharedMatrix& a, const SharedMatrix& b) override {
    AsmOperands operands;
    const std::string d = operands.Outs("+f", sums);
    EmitWgmma(operands, sums, d, operands.In("l", Descriptor(a)), ", 0", b);
  }

  void Wgmma(const Lanes& sums, const Words& a, const SharedMatrix& b) override {
    AsmOperands operands;
    const std::string d = operands.Outs("+f", sums);
    EmitWgmma(operands, sums, d, operands.Ins("r", a), "", b);
  }

  void CommitWgmmas() override { Emit({}, ForHopper("wgmma.commit_group.sync.aligned;")); }

  void WaitForWgmmas(int pending, const Lanes& sums) override {
    AsmOperands operands;
    operands.Outs("+f", sums);
    Emit(operands, ForHopper(absl::StrFormat("wgmma.wait_group.sync.aligned %d;", pending)));
  }

  std::string ArriveLast(const std::string& counters, const std::string& index,
                         const std::string& count) override {
    const std::string earlier = code_.Var("int", "0");
    AsmOperands operands;
    const std::string out = operands.Out("=r", earlier);
    const std::string at =
        operands.In("l", absl::StrFormat("(global uint*)%s + %s", counters, index));
    Emit(operands, absl::StrFormat("atom.acq_rel.gpu.global.inc.u32 %s, [%s], %s;", out, at,
                                   operands.In("r", count + " - 1")));
    return absl::StrFormat("%s == %s - 1", earlier, count);
  }

  Words LoadCoherent(const std::string& buffer, const std::string& index) override {
    Words words = NewWords();
    AsmOperands operands;
    const std::string out = operands.Outs("=r", words);
    Emit(operands, absl::StrFormat(
                       "ld.global.cg.v4.b32 %s, [%s];", out,
                       operands.In("l", absl::StrFormat("(global uint4*)%s + %s", buffer, index))));
    return words;
  }

 private:
  void Emit(const AsmOperands& operands, std::string_view text, bool touches_memory = true) {
    code_.Line("%s", operands.Statement(text, touches_memory));
  }

  Words NewWords() {
    Words words(4);
    for (std::string& word : words) word = code_.Var("uint", "0u");
    return words;
  }

  // From the low bits up, in units of 16 bytes: the address, the distance between panels, and the
  // distance between groups of 8 lines. The top two bits name the swizzle.
  static std::string Descriptor(const SharedMatrix& matrix) {
    const uint32_t swizzle = matrix.line_bytes == 128 ? 1 : matrix.line_bytes == 64 ? 2 : 3;
    const uint32_t panels = matrix.transposed ? matrix.panel_bytes / 16 : 1;
    return absl::StrFormat("MAKE_U64(CAST(uint, %s >> 4) + %du, %du)", matrix.address, panels << 16,
                           swizzle << 30 | matrix.line_bytes * 8 / 16);
  }

  void EmitWgmma(AsmOperands& operands, const Lanes& sums, const std::string& d,
                 const std::string& a, std::string_view transpose_a, const SharedMatrix& b) {
    const std::string right = operands.In("l", Descriptor(b));
    const std::string transposes =
        type_ == "tf32" ? "" : absl::StrCat(transpose_a, ", ", b.transposed ? 1 : 0);
    Emit(operands,
         ForHopper(absl::StrFormat(
             "wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%s %s, %s, %s, 1, 1, 1%s;",
             2 * sums.size(), terms_, type_, type_, d, a, right, transposes)),
         /*touches_memory=*/false);
  }

  KernelWriter& code_;
  const std::string_view type_;
  const int terms_;  // Of one instruction.
};

}  // namespace

std::unique_ptr<Ptx> Ptx::Create(Emitter* emitter, DType operand_type) {
  if (!emitter->device().Has(Extension::kPtx)) {
    return NewPtxStandIns(emitter, operand_type);
  }
  return std::make_unique<InlinePtx>(emitter, operand_type);
}

}  // namespace inferd
