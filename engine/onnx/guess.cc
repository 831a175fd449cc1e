#include "engine/onnx/guess.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/onnx/lower.h"

namespace inferd::importer {
namespace {

struct Typical {
  int64_t batch;
  int64_t height;
  int64_t width;
  int64_t length;
};
constexpr Typical kTypical[] = {{2, 224, 256, 128}, {2, 256, 256, 64},    {2, 640, 640, 512},
                                {2, 32, 32, 8},     {2, 512, 512, 16000}, {1, 224, 224, 1}};
constexpr int kMaxRepairs = 8;
constexpr int64_t kMaxSolvedSize = 1 << 20;

int64_t TypicalSize(const Dims& declared, size_t axis, std::string_view name,
                    const Typical& sizes) {
  if (absl::StrContainsIgnoreCase(name, "batch")) return sizes.batch;
  if (absl::StrContainsIgnoreCase(name, "total") || absl::StrContains(name, '+')) {
    return 2 * sizes.length;  // The past and the present tokens.
  }
  if (axis == 0) return sizes.batch;
  const int64_t varying = std::count(declared.begin() + 1, declared.end(), -1);
  if (varying < 2 || (declared.size() < 4 && declared[0] < 0)) return sizes.length;
  if (varying > 2 && axis == 1 && declared.back() < 0) return 3;  // Colours.
  const int64_t side = axis + 1 == declared.size() ? sizes.width : sizes.height;
  return declared.size() > 4 ? std::min<int64_t>(side, 64) : side;
}

// A value for each varying size of the inputs. Sizes with one name move together.
class Guess {
 public:
  Guess(const ModelDef& model, const Typical& typical) : model_(model) {
    absl::flat_hash_map<std::string_view, int> by_name;
    for (size_t input = 0; input < model.signature.inputs.size(); ++input) {
      const Dims& declared = model.signature.inputs[input].dims;
      const std::vector<std::string>& names = model.dim_names[input];
      for (size_t axis = 0; axis < declared.size(); ++axis) {
        if (declared[axis] >= 0) continue;
        // A name that one input repeats is a placeholder, such as "?".
        const bool named = !names[axis].empty() && std::ranges::count(names, names[axis]) == 1;
        const int own = static_cast<int>(values_.size());
        const int group = named ? by_name.emplace(names[axis], own).first->second : own;
        groups_.push_back(group);
        values_.push_back(group == own ? TypicalSize(declared, axis, names[axis], typical)
                                       : values_[group]);
      }
    }
    repaired_.resize(values_.size());
  }

  bool empty() const { return values_.empty(); }

  Example ToExample() const {
    Example example;
    auto next = values_.begin();
    for (const TensorSpec& spec : model_.signature.inputs) {
      for (int64_t& size : example.input_dims.emplace_back(spec.dims)) {
        if (size < 0) size = *next++;
      }
    }
    return example;
  }

  // Changes one size so that one of the inequalities among `guards` becomes an equality.
  bool Repair(std::span<const Guard> guards) {
    for (const Guard& guard : guards) {
      const auto is_input = [&](int symbol) { return symbol < std::ssize(values_); };
      if (guard.kind != Guard::kNonZero || !std::ranges::all_of(guard.value.Symbols(), is_input))
        continue;
      for (int symbol = static_cast<int>(values_.size()) - 1; symbol >= 0; --symbol) {
        if (repaired_[groups_[symbol]] || !guard.value.HasSymbol(symbol)) continue;
        if (const std::optional<int64_t> root = Solve(guard.value, groups_[symbol])) {
          values_ = With(groups_[symbol], *root);
          repaired_[groups_[symbol]] = true;
          return true;
        }
      }
    }
    return false;
  }

 private:
  std::vector<int64_t> With(int group, int64_t value) const {
    std::vector<int64_t> values = values_;
    for (size_t i = 0; i < values.size(); ++i) {
      if (groups_[i] == group) values[i] = value;
    }
    return values;
  }

  // Takes `e` to be monotonic. Strides give a run of roots, of which the roundest is the likeliest.
  std::optional<int64_t> Solve(const Expr& e, int group) const {
    const auto at = [&](int64_t size) { return e.Evaluate(With(group, size)); };
    const int64_t first = at(1);
    const auto same_sign = [&](int64_t size) { return first > 0 ? at(size) > 0 : at(size) < 0; };
    const auto sizes = std::views::iota(int64_t{1}, kMaxSolvedSize);
    const int64_t start = *std::ranges::partition_point(sizes.begin(), sizes.end() - 1, same_sign);
    std::optional<int64_t> best;
    for (int64_t size = start; size < start + 64 && at(size) == 0; ++size) {
      if (!best || std::countr_zero<uint64_t>(size) > std::countr_zero<uint64_t>(*best))
        best = size;
    }
    return best;
  }

  const ModelDef& model_;
  std::vector<int64_t> values_;  // Indexed by symbol.
  std::vector<int> groups_;      // The first symbol of the same name.
  std::vector<bool> repaired_;
};

// Whether the failure may have come of the guess: its node asked about sizes, or an earlier one
// took a path that other sizes would not.
bool MayDependOnSizes(const Lowered& failure) {
  const auto branches = [](const Guard& guard) {
    return guard.kind != Guard::kNonNegative && !EquatesSymbols(guard);
  };
  return !std::ranges::all_of(std::span(failure.guards).subspan(failure.failed_node_guards),
                              EquatesSymbols) ||
         std::ranges::any_of(failure.guards, branches) || failure.emptied_by_guard;
}

}  // namespace

absl::StatusOr<Graph> LowerWithGuessedSizes(const ModelDef& model) {
  std::optional<Graph> partial;
  absl::Status first_error;
  bool broken = true;
  for (const Typical& typical : kTypical) {
    Guess guess(model, typical);
    for (int repairs = 0; repairs <= kMaxRepairs; ++repairs) {
      Lowered lowered = Lower(model, guess.ToExample());
      if (guess.empty() || (lowered.graph.ok() && !lowered.is_partial) ||
          absl::IsUnimplemented(lowered.graph.status())) {
        return std::move(lowered.graph);
      }
      first_error.Update(lowered.graph.status());
      if (lowered.graph.ok() && !partial) partial = *std::move(lowered.graph);
      broken = broken && !MayDependOnSizes(lowered);
      const auto guards = std::span(lowered.guards).subspan(lowered.failed_node_guards);
      if (!guess.Repair(guards)) break;
    }
  }
  if (partial) return *std::move(partial);
  if (broken) return first_error;
  return absl::FailedPreconditionError(absl::StrCat(
      "the model took none of the input sizes that were tried; at first, ", first_error.message()));
}

}  // namespace inferd::importer
