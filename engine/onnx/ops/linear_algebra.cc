#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/loop_builder.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/einsum.h"

namespace inferd::importer {
namespace {

Array Scaled(const Array& x, double factor) {
  return factor == 1 ? x : (x.Wide() * factor).Cast(x.dtype());
}

Array Factor(Call& c, int input) {
  Array x = c.input(input);
  if (c.Flag(input == 0 ? "transBatchA" : "transBatchB")) x = x.MoveAxis(0, -2);
  return c.Flag(input == 0 ? "transA" : "transB") ? x.MoveAxis(-1, -2) : x;
}

Outputs Multiply(Call& c) { return MatMul(c.input(0), c.input(1)); }

Outputs Gemm(Call& c) {
  if (c.input(0).rank() != 2 || c.input(1).rank() != 2) {
    return c.Fail("needs matrices, not ", c.input(0).ToString(), " and ", c.input(1).ToString());
  }
  const Array y = Scaled(MatMul(Factor(c, 0), Factor(c, 1)), c.Float("alpha", 1));
  const double beta = c.Float("beta", 1);
  return c.optional(2) && beta != 0 ? y + Scaled(c.input(2), beta).Broadcast(y.shape()) : y;
}

Outputs FusedMatMul(Call& c) {
  return Scaled(MatMul(Factor(c, 0), Factor(c, 1)), c.Float("alpha", 1));
}

Outputs EinsumOperator(Call& c) { return Einsum(c.String("equation"), c.inputs()); }

// Gaussian elimination with partial pivoting, a column in each trip. Rows stay in their places: a
// pivot's row becomes zero, and the sign comes from the unused rows that it passed over.
Outputs Det(Call& c) {
  const Array x = c.input(0).Wide();
  if (x.rank() < 2 || !c.sizes().Equal(x.dim(-1), x.dim(-2))) {
    return c.Fail("needs square matrices, not ", x.ToString());
  }
  const Array one = x.Scalar(1);
  LoopBuilder loop(&c.builder(), {{x, one.Broadcast(x.dims(0, -1)), one.Broadcast(x.dims(0, -2))}});
  const Array matrix = loop.carried()[0];
  const Array unused = loop.carried()[1];
  const Array column = matrix.At(-1, loop.counter());
  const Array best = Abs(column).ArgExtreme(Fn::kMax, -1, true);
  const Array rows = column.Positions(-1, DType::kI32);
  const Array pivot = column.TakeAlong(-1, best);
  const Array pivot_row = matrix.TakeAlong(-2, best.Trailing(1).Broadcast(matrix.ShapeWith(-2, 1)));
  const Array factors = Where(Equal(pivot, 0), column, column / pivot);
  const Array others = Not(Equal(rows, best));
  const Array sign = 1 - Apply(Fn::kRem, Where(rows < best, unused, 0).Sum({-1}), 2) * 2;

  const absl::StatusOr<std::vector<Array>> results =
      loop.Finish(x.dim(-1),
                  {{Where(others.Trailing(1), matrix - factors.Trailing(1) * pivot_row, 0),
                    Where(others, unused, 0), loop.carried()[2] * pivot.At(-1, 0) * sign}},
                  {});
  return results.ok() ? (*results)[2].Cast(c.input(0).dtype()) : c.Refuse(results.status());
}

constexpr Operator kOperators[] = {
    {"Det", Det},
    {"Einsum", EinsumOperator, "Operands are multiplied from left to right."},
    {"Gemm", Gemm},
    {"MatMul", Multiply},
    {"com.microsoft.FusedMatMul", FusedMatMul},
};

}  // namespace

Family LinearAlgebraOperators() { return {"Linear algebra", kOperators}; }

}  // namespace inferd::importer
