// Reductions and running folds.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

// Each of these keeps the axes that it folds, at size 1.
Array Sum(const Array& x, const Axes& axes) { return x.Sum(axes, true); }
Array Mean(const Array& x, const Axes& axes) { return x.Mean(axes, true); }
Array Prod(const Array& x, const Axes& axes) { return x.Reduce(Fn::kMul, axes, true); }
Array L1(const Array& x, const Axes& axes) { return Sum(Abs(x), axes); }
Array LogSum(const Array& x, const Axes& axes) { return Log(Sum(x.Wide(), axes)); }

Array SumSquare(const Array& input, const Axes& axes) {
  const Array x = input.WideIfFloat();
  return Sum(x * x, axes);
}

Array L2(const Array& x, const Axes& axes) { return Sqrt(SumSquare(x.Wide(), axes)); }

template <Fn kFn>
Array Extreme(const Array& x, const Axes& axes) {
  return (x.dtype() == DType::kBool ? x.Cast(DType::kU8) : x).Reduce(kFn, axes, true);
}

Array LogSumExp(const Array& input, const Axes& axes) {
  const Array x = input.Wide();
  const Array largest = x.Reduce(Fn::kMax, axes, true);
  const Array shift = Where(Not(Apply(Fn::kIsInf, largest)), largest, 0);
  return Log(Sum(Exp(x - shift), axes)) + shift;
}

template <Array (*kFold)(const Array&, const Axes&)>
Outputs Reduce(Call& c) {
  const Array x = c.input(0);
  Axes axes = c.CheckAxes(c.IntList("axes", 1), x.rank());
  if (axes.empty() && !c.Flag("noop_with_empty_axes")) axes = AxisRange(0, x.rank());
  const Array y = kFold(x, axes).Cast(x.dtype());
  if (c.Flag("keepdims", true)) return y;
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::contains(axes, axis)) kept.push_back(x.dim(axis));
  }
  return y.Reshape(kept);
}

template <Fn kFn>
Outputs Arg(Call& c) {
  const Array x = c.input(0);
  const std::optional<int> axis = x.Axis(c.Int("axis", 0));
  if (!axis) return x;
  if (x.dim(*axis) == 0) return c.Fail("has nothing to choose from in ", x.ToString());
  return x.ArgExtreme(kFn, *axis, c.Flag("keepdims", true), c.Flag("select_last_index"))
      .Cast(DType::kI64);
}

template <Fn kFn>
Outputs Cumulative(Call& c) {
  Array x = c.input(0);
  const std::optional<int> axis = x.Axis(c.read().Int(c.input(1), 0));
  if (!axis) return x;
  if (c.Flag("reverse")) x = x.Flip(*axis);
  if (c.Flag("exclusive")) x = x.Pad(*axis, 1, x.dim(*axis), x.Scalar(kFn == Fn::kMul ? 1 : 0));
  x = x.Scan(kFn, *axis);
  return c.Flag("reverse") ? x.Flip(*axis) : x;
}

constexpr Operator kOperators[] = {
    {"ArgMax", Arg<Fn::kMax>},
    {"ArgMin", Arg<Fn::kMin>},
    {"CumProd", Cumulative<Fn::kMul>},
    {"CumSum", Cumulative<Fn::kAdd>},
    {"ReduceL1", Reduce<L1>},
    {"ReduceL2", Reduce<L2>},
    {"ReduceLogSum", Reduce<LogSum>},
    {"ReduceLogSumExp", Reduce<LogSumExp>},
    {"ReduceMax", Reduce<Extreme<Fn::kMax>>},
    {"ReduceMean", Reduce<Mean>},
    {"ReduceMin", Reduce<Extreme<Fn::kMin>>},
    {"ReduceProd", Reduce<Prod>},
    {"ReduceSum", Reduce<Sum>},
    {"ReduceSumSquare", Reduce<SumSquare>},
};

}  // namespace

Family ReductionOperators() { return {"Reductions", kOperators}; }

}  // namespace inferd::importer
