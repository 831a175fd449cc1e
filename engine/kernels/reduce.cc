// Reductions: softmax and norms along rows, and pooling, depthwise convolution and column sums
// across them. A team of threads folds each row, then does the work that follows from the result.

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/kernels/collective.h"
#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"
#include "engine/kernels/step_queries.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

constexpr int kMaxUnrolledVectors = 8;  // Of a row, kept in registers between passes.
constexpr int kMaxUnrolledWindow = 49;

// The step as `rows` rows of `length` elements.
struct Rows {
  explicit Rows(const Step& step)
      : rows(step.anchor->size()), length(RowLength(step.anchor)), reductions(ReductionsIn(step)) {
    for (int i = 0; const Stored& output : step.outputs) {
      (output.node->size() == rows ? row_outputs : full_outputs).push_back(i++);
    }
  }

  Expr rows;
  Expr length;
  std::vector<Value> reductions;
  std::vector<int> row_outputs;   // With one element a row.
  std::vector<int> full_outputs;  // With `length` elements a row.
};

// Whether neighbouring results, rather than neighbouring terms, read neighbouring memory.
bool RunsAcrossRows(const Step& step, const Rows& rows, Symbols symbols) {
  const int kept = step.anchor->rank();
  if (kept == 0 || rows.reductions.size() > 1 || !rows.full_outputs.empty()) return false;
  const std::vector<int64_t> strides = ReadStrides(step, step.anchor->inputs[0], symbols);
  const int64_t length = rows.length.Evaluate(symbols);
  if (strides.empty()) return length < 4;
  return std::abs(strides[kept - 1]) == 1 || std::abs(strides.back()) != 1 ||
         length <= kMaxUnrolledWindow;
}

int CeilPowerOfTwo(int64_t n, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(n, 1, limit))));
}

std::vector<Tiling> ProposeAlongRows(const Step& step, const Rows& rows, const Target& target,
                                     Symbols symbols) {
  const DeviceInfo& device = target.device;
  const int width = PowerOfTwoDividing(rows.length, PreferredWidth(step));
  const int64_t vectors = rows.length.Evaluate(symbols) / width;
  const int64_t count = std::max<int64_t>(rows.rows.Evaluate(symbols), 1);
  // A workgroup so large pays only if it lets later passes find the row in registers.
  const bool needs_all =
      rows.reductions.size() + rows.full_outputs.size() > 1 && vectors > 512 * kMaxUnrolledVectors;
  const int largest = std::min(device.subgroup_size == 0 ? 32
                               : needs_all               ? 1024
                                                         : 512,
                               device.max_threads);
  const int busy = CeilPowerOfTwo(
      std::min(ResidentThreads(target) / (target.chained ? 1 : 2) / count, vectors), largest);
  const int best = std::max({CeilPowerOfTwo((vectors + 3) / 4, largest), busy});

  std::vector<Tiling> tilings;
  for (const int team : {best, best / 2, best * 2}) {
    if (team < 1 || team > largest) continue;
    const int threads = std::max(team, std::min(128, device.max_threads));
    tilings.push_back(
        {.rows = 1, .columns = 0, .depth = width, .threads = threads, .splits = team});
  }
  return tilings;
}

std::vector<Tiling> ProposeAcrossRows(const Step& step, const Rows& rows, const Target& target,
                                      Symbols symbols) {
  const DeviceInfo& device = target.device;
  const Shape& shape = step.anchor->shape;
  const int width = PowerOfTwoDividing(shape.back(), PreferredWidth(step));
  const int threads = std::min(128, device.max_threads);
  const int64_t vectors = std::max<int64_t>(rows.rows.Evaluate(symbols) / width, 1);
  const int64_t length = rows.length.Evaluate(symbols);
  const Tiling plain{.rows = 1, .columns = width, .depth = 1, .threads = threads};
  std::vector<Tiling> tilings = {plain};

  const int team = CeilPowerOfTwo(std::min(ResidentThreads(target) / vectors, length / 8), 32);
  Tiling shared = plain;
  shared.splits = team;
  shared.threads = std::min(256, device.max_threads);
  if (team > 1 && Collective::SharedBytes(device, {team, shared.threads / team}, shared.threads,
                                          step.anchor->dtype, width) <= device.max_shared_bytes) {
    tilings.insert(tilings.begin(), shared);
  }

  // Neighbouring windows overlap, so a thread that takes several loads less for each.
  if (shape.size() < 2 || !rows.length.AsConstant() || length > kMaxUnrolledWindow) return tilings;
  int64_t largest_input = 1;
  for (const Stored& input : step.inputs)
    largest_input = std::max(largest_input, input.node->size().Evaluate(symbols));
  const int64_t overlap = vectors * width * length / largest_input;
  for (const int block : {2, 7, 4}) {
    if (!ExactDiv(shape[shape.size() - 2], block)) continue;
    Tiling blocked = plain;
    blocked.rows = block;
    blocked.columns = std::min(width, block * length > 64 ? 4 : 8);
    const bool pays =
        !device.is_cpu && overlap >= 4 && vectors / block >= ResidentThreads(target) / 4;
    tilings.insert(pays ? tilings.begin() : tilings.end(), blocked);
  }
  if (width > 2) {
    tilings.push_back(plain);
    tilings.back().columns = 2;
  }
  return tilings;
}

class ReduceGenerator {
 public:
  ReduceGenerator(const Step& step, const Tiling& tiling, const DeviceInfo& device)
      : rows_(step),
        tiling_(tiling),
        across_(tiling.columns > 0),
        row_width_(std::max(tiling.columns, 1)),
        teams_per_group_(tiling.threads / tiling.splits),
        teams_(FloorDiv(rows_.rows, row_width_ * tiling.rows)),
        emitter_(step, device, tiling, CeilDiv(teams_, teams_per_group_)),
        code_(emitter_.code()),
        collective_(&emitter_, {tiling.splits, across_ ? teams_per_group_ : 1}) {}

  Launch Generate() {
    // Whichever index walks memory changes fastest from thread to thread.
    const Expr& thread = code_.thread();
    member_ = code_.Name(across_ ? FloorDiv(thread, teams_per_group_) : Mod(thread, tiling_.splits),
                         tiling_.splits);
    const Expr team = emitter_.group() * teams_per_group_ +
                      (across_ ? Mod(thread, teams_per_group_) : FloorDiv(thread, tiling_.splits));
    in_range_ = teams_ - 1 - team;
    for (const Expr& row : FirstRows(code_.Clamp(team, teams_))) {
      for (const Value reduction : rows_.reductions) Fold(reduction, row);
      emitter_.StoreOutputs(rows_.row_outputs, row, row_width_,
                            code_.Test({{in_range_, -member_}}));
      if (rows_.full_outputs.empty()) continue;
      ForEachVector([&](const Expr& first, const Expr& valid) {
        emitter_.StoreOutputs(rows_.full_outputs, row * rows_.length + first, tiling_.depth,
                              code_.Test({{in_range_, valid}}));
      });
    }
    return emitter_.Finish(across_ ? "window" : "rows");
  }

 private:
  // The first of the `row_width_` rows in each of the team's blocks.
  std::vector<Expr> FirstRows(const Expr& team) {
    if (!across_) return {team};
    const Shape& shape = emitter_.step().anchor->shape;
    Shape blocks = shape;
    blocks.back() = FloorDiv(shape.back(), row_width_);
    const size_t outer = std::max<size_t>(shape.size(), 2) - 2;
    blocks[outer] = FloorDiv(blocks[outer], tiling_.rows);
    std::vector<Expr> coords = Unflatten(team, blocks);
    for (size_t i = 0; i < coords.size(); ++i) coords[i] = code_.Name(coords[i], blocks[i]);
    coords.back() = coords.back() * row_width_;
    coords[outer] = coords[outer] * tiling_.rows;

    std::vector<Expr> firsts;
    for (int i = 0; i < tiling_.rows; ++i) {
      firsts.push_back(Flatten(coords, shape));
      coords[outer] = coords[outer] + 1;
    }
    return firsts;
  }

  // Visits this thread's share of a row. A short row is unrolled without branches, so that a later
  // pass finds its values in registers; there a visit with `valid` < 0 must have no effect.
  void ForEachVector(absl::FunctionRef<void(const Expr& first, const Expr& valid)> visit) {
    const Expr vectors = FloorDiv(rows_.length, tiling_.depth);
    const int64_t visits = CeilDiv(vectors, tiling_.splits).AsConstant().value_or(INT64_MAX);
    const bool window = across_ && tiling_.splits == 1 && !emitter_.device().is_cpu;
    if (visits > (window || tiling_.rows > 1 ? kMaxUnrolledWindow : kMaxUnrolledVectors)) {
      code_.For(member_, vectors, tiling_.splits, vectors,
                [&](const Expr& vector) { visit(vector * tiling_.depth, 0); });
      return;
    }
    for (int i = 0; i < visits; ++i) {
      const Expr vector = member_ + i * tiling_.splits;
      if (std::ssize(unrolled_) == i) unrolled_.push_back(code_.Clamp(vector, vectors));
      visit(unrolled_[i] * tiling_.depth, vectors - 1 - vector);
    }
  }

  void Fold(Value reduction, const Expr& row) {
    const Fn fn = reduction->As<op::Reduce>()->fn;
    const DType type = reduction->dtype;
    const Value input = reduction->inputs[0];
    const auto reduced = std::span(input->shape).subspan(reduction->rank());
    const std::vector<Expr> kept = Unflatten(row + Lane(row_width_), reduction->shape);

    Lanes totals;
    for (int i = 0; i < row_width_; ++i) {
      totals.push_back(code_.Var(RegisterType(type), IdentityLiteral(fn, type)));
    }
    ForEachVector([&](const Expr& first, const Expr& valid) {
      Elements terms{input, kept, row_width_ * tiling_.depth};
      for (Expr& e : Unflatten(first + Lane(tiling_.depth), reduced)) terms.coords.push_back(e);
      const Lanes values = emitter_.Compute(terms);
      code_.If(code_.Test({{valid}}), [&] {
        for (size_t i = 0; i < values.size(); ++i) {
          const std::string& total = totals[i % totals.size()];
          code_.Line("%s = %s;", total, emitter_.Combine(fn, type, total, values[i]));
        }
      });
    });
    collective_.Fold(fn, type, totals);
    emitter_.Bind(reduction, totals);
  }

  const Rows rows_;
  const Tiling tiling_;
  const bool across_;
  const int row_width_;
  const int teams_per_group_;
  const Expr teams_;
  Emitter emitter_;
  KernelWriter& code_;
  Collective collective_;
  Expr member_;    // This thread's place in its team.
  Expr in_range_;  // Negative in the teams past the last row, which repeat its work.
  std::vector<Expr> unrolled_;
};

}  // namespace

std::vector<Tiling> ProposeReduce(const Step& step, const Target& target, Symbols symbols) {
  const Rows rows(step);
  return RunsAcrossRows(step, rows, symbols) ? ProposeAcrossRows(step, rows, target, symbols)
                                             : ProposeAlongRows(step, rows, target, symbols);
}

Launch GenerateReduce(const Step& step, const Tiling& tiling, const Target& target) {
  return ReduceGenerator(step, tiling, target.device).Generate();
}

}  // namespace inferd
