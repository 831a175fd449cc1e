#include "engine/kernels/generate.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "engine/kernels/generators.h"
#include "engine/kernels/product.h"

namespace inferd {
namespace {

constexpr std::array<std::string_view, 4> kUnitNames = {"fma", "coopmat", "mma", "wgmma"};

// The unit hands each thread a run of 8 sums of a fragment.
bool FitsCooperativeMatrices(const DeviceInfo& device) {
  const FragmentShape& shape = device.fp16_fragment;
  return shape.n % 8 == 0 && shape.k % 8 == 0 && std::max({shape.m, shape.n, shape.k}) <= 16 &&
         shape.m * shape.n <= 8 * device.subgroup_size;
}

Expr ProductFlops(Value matmul) { return matmul->size() * MatrixProduct(matmul).k * 2; }

std::vector<Tiling> ProposeForKind(const Step& step, const Target& target, Symbols symbols) {
  const DeviceInfo& device = target.device;
  switch (step.kind) {
    case Step::kElementwise:
      return ProposeElementwise(step, target, symbols);
    case Step::kReduce:
      return ProposeReduce(step, target, symbols);
    case Step::kMatMul:
      return ProposeMatMul(step, target, symbols);
    case Step::kAttention:
      return ProposeAttention(step, target, symbols);
    case Step::kScan:
    case Step::kSort: {
      const bool is_long = !device.is_cpu && step.anchor->shape.back().Evaluate(symbols) > 1024;
      return {{.threads = std::min(is_long ? 512 : 64, device.max_threads)}};
    }
    default:
      return {{.threads = std::min(128, device.max_threads)}};
  }
}

}  // namespace

std::string_view MatrixUnitName(MatrixUnit unit) { return kUnitNames[std::to_underlying(unit)]; }

std::optional<MatrixUnit> ParseMatrixUnit(std::string_view name) {
  const auto found = std::ranges::find(kUnitNames, name);
  if (found == kUnitNames.end()) return std::nullopt;
  return static_cast<MatrixUnit>(found - kUnitNames.begin());
}

std::vector<MatrixUnit> ClaimedMatrixUnits(const DeviceInfo& device) {
  std::vector<MatrixUnit> units;
  if (device.Has(Extension::kPtxHopper)) units.push_back(MatrixUnit::kWgmma);
  if (device.Has(Extension::kPtx)) units.push_back(MatrixUnit::kMmaSync);
  if (device.Has(Extension::kCooperativeMatrix) && FitsCooperativeMatrices(device)) {
    units.push_back(MatrixUnit::kCooperativeMatrix);
  }
  units.push_back(MatrixUnit::kFma);
  return units;
}

Target Target::Chained() const {
  Target target = *this;
  target.chained = true;
  target.device.max_threads = std::min(device.max_threads, 128);  // One warpgroup.
  return target;
}

std::vector<Tiling> ProposeTilings(const Step& step, const Target& target, Symbols symbols) {
  std::vector<Tiling> tilings = ProposeForKind(step, target, symbols);
  if (!target.chained) return tilings;
  // Tiles in SharedArrays would add to those of the PTX units, and leave no room for a second
  // group.
  const bool multiplies = step.kind == Step::kMatMul || step.kind == Step::kAttention;
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return tiling.threads != target.device.max_threads ||
           (multiplies && UnitFor(target, step) != target.unit);
  });
  for (Tiling& tiling : tilings) tiling.chained = true;
  return tilings;
}

absl::StatusOr<Launch> Generate(const Step& step, const Tiling& tiling, const Target& target) {
  const auto is_fp64 = [](const Stored& value) { return value.dtype == DType::kF64; };
  if (!target.device.has_fp64 &&
      (std::ranges::any_of(step.inputs, is_fp64) || std::ranges::any_of(step.outputs, is_fp64))) {
    return absl::UnimplementedError(
        absl::StrFormat("%s needs fp64, which this device lacks", step.anchor->origin));
  }
  switch (step.kind) {
    case Step::kElementwise:
      return GenerateElementwise(step, tiling, target);
    case Step::kReduce:
      return GenerateReduce(step, tiling, target);
    case Step::kMatMul:
      return GenerateMatMul(step, tiling, target);
    case Step::kAttention:
      return GenerateAttention(step, tiling, target);
    case Step::kScan:
      return GenerateScan(step, tiling, target);
    case Step::kSort:
      return GenerateSort(step, tiling, target);
    case Step::kScatter:
      return GenerateScatter(step, tiling, target);
    case Step::kRuntime:
      break;
  }
  return absl::InternalError("a runtime step has no kernel");
}

Expr CountFlops(const Step& step) {
  switch (step.kind) {
    case Step::kMatMul:
      return ProductFlops(step.anchor);
    case Step::kAttention:
      return ProductFlops(step.anchor) + ProductFlops(step.attention.logits);
    case Step::kReduce:
      return step.anchor->inputs[0]->size();
    case Step::kRuntime:
      return 0;
    default:
      return step.anchor->size();
  }
}

}  // namespace inferd
