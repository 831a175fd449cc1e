// VK_KHR_cooperative_matrix. The extension does not say which thread holds which sum, so sums reach
// the kernel through shared memory.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/kernels/units/portable_unit.h"

namespace inferd {
namespace {

constexpr std::string_view kRowMajor = "gl_CooperativeMatrixLayoutRowMajor";
constexpr std::string_view kColumnMajor = "gl_CooperativeMatrixLayoutColumnMajor";
constexpr std::string_view kSubgroupBarrier =
    "controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, "
    "gl_SemanticsAcquireRelease);";

class CooperativeMatrixUnit : public PortableUnit {
 public:
  CooperativeMatrixUnit(Emitter* emitter, const Options& options)
      : PortableUnit(emitter, options),
        shape_(emitter->device().fp16_fragment),
        grid_(ArrangeTeams(options, code().threads() / emitter->device().subgroup_size, shape_.m)),
        subgroup_(code().Name(FloorDiv(code().thread(), emitter->device().subgroup_size),
                              grid_.down * grid_.across)),
        // In a subgroup with more threads than a fragment has runs, the rest repeat the first.
        run_(code().Name(Mod(code().thread(), RunsPerFragment()), RunsPerFragment())),
        exchange_(code().Shared("u32x4", grid_.down * grid_.across * RunsPerFragment() * 2)) {
    code().source().extension = Extension::kCooperativeMatrix;
  }

  Fragment Zeros(int right) override {
    const int columns = ProductColumns(right) / grid_.across;
    Fragment sums{.first_column = FirstColumn(columns),
                  .threads_per_row = shape_.n / width(),
                  .hidden = code().NewName("sums")};
    for (int row = 0; row < grid_.rows; row += shape_.m) {
      sums.rows.push_back(FirstRow() + row + FloorDiv(run_, sums.threads_per_row));
    }
    for (int column = 0; column < columns; column += shape_.n) {
      sums.runs.push_back(FirstColumn(columns) + column +
                          Mod(run_, sums.threads_per_row) * width());
    }
    DeclareValues(sums, DType::kF32);
    for (size_t i = 0; i < sums.rows.size(); ++i) {
      for (size_t j = 0; j < sums.runs.size(); ++j) {
        code().Line("%1$s %2$s = %1$s(0.0);", SumType(), Sum(sums, i, j));
      }
    }
    return sums;
  }

  void Settle(Fragment& sums) override {
    const Expr base = subgroup_ * RunsPerFragment() * 2;
    for (size_t i = 0; i < sums.rows.size(); ++i) {
      for (size_t j = 0; j < sums.runs.size(); ++j) {
        code().Line("coopMatStore(%s, %s, %s, %d, %s);", Sum(sums, i, j), exchange_,
                    code().Int(base), shape_.n / 4, kRowMajor);
        code().Line("%s = %s(0.0);", Sum(sums, i, j), SumType());
        code().Line("%s", kSubgroupBarrier);
        size_t next = j * width();
        for (int half = 0; half < 2; ++half) {
          const std::string chunk = code().Var(
              "u32x4", absl::StrFormat("%s[%s]", exchange_, code().Int(base + run_ * 2 + half)));
          for (const std::string& word : MemoryAccess::Split(chunk)) {
            code().Line("%s += AS_FLOAT(%s);", sums.values[i][next++], word);
          }
        }
        code().Line("%s", kSubgroupBarrier);
      }
    }
  }

 private:
  int RunsPerFragment() const { return shape_.m * shape_.n / width(); }
  Expr FirstRow() const { return FloorDiv(subgroup_, grid_.across) * grid_.rows; }
  Expr FirstColumn(int columns) const { return Mod(subgroup_, grid_.across) * columns; }

  static std::string Type(std::string_view element, int rows, int columns, std::string_view use) {
    return absl::StrFormat("coopmat<%s, gl_ScopeSubgroup, %d, %d, gl_MatrixUse%s>", element, rows,
                           columns, use);
  }
  std::string SumType() const { return Type("float", shape_.m, shape_.n, "Accumulator"); }
  static std::string Sum(const Fragment& sums, size_t i, size_t j) {
    return absl::StrCat(sums.hidden, "_", i, "_", j);
  }

  std::string Load(const std::string& type, const Memory& memory, const Expr& line,
                   const Expr& column, std::string_view layout) {
    const std::string name = code().NewName("fragment");
    const std::string offset = code().Int(line * memory.pitch + FloorDiv(column, width()));
    code().Line("%s %s;", type, name);
    code().Line("coopMatLoad(%s, %s, %s, %d, %s);", name, memory.array, offset, memory.pitch,
                layout);
    return name;
  }

  void MultiplyTiles(const Memory& left, const Memory& right, bool transposed,
                     Fragment& sums) override {
    const std::string left_type = Type("float16_t", shape_.m, shape_.k, "A");
    const std::string right_type = Type("float16_t", shape_.k, shape_.n, "B");
    const int runs = static_cast<int>(sums.runs.size());
    const auto multiply_fragments = [&](const Expr& index) {
      const Expr k = index * shape_.k;
      std::vector<std::string> lefts;
      for (int row = 0; row < grid_.rows; row += shape_.m) {
        lefts.push_back(Load(left_type, left, FirstRow() + row, k, kRowMajor));
      }
      for (int j = 0; j < runs; ++j) {
        const Expr column = FirstColumn(runs * shape_.n) + j * shape_.n;
        const std::string b = transposed ? Load(right_type, right, k, column, kRowMajor)
                                         : Load(right_type, right, column, k, kColumnMajor);
        for (size_t i = 0; i < lefts.size(); ++i) {
          code().Line("%1$s = coopMatMulAdd(%2$s, %3$s, %1$s);", Sum(sums, i, j), lefts[i], b);
        }
      }
    };
    code().For(left.columns / shape_.k, multiply_fragments,
               emitter().device().is_cpu ? "NO_UNROLL" : "UNROLL");
  }

  const FragmentShape shape_;
  const TeamGrid grid_;
  const Expr subgroup_;
  const Expr run_;  // Which run of each fragment this thread holds.
  const std::string exchange_;
};

}  // namespace

std::unique_ptr<Unit> NewCooperativeMatrixUnit(Emitter* emitter, const Unit::Options& options) {
  return std::make_unique<CooperativeMatrixUnit>(emitter, options);
}

}  // namespace inferd
