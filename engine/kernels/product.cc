#include "engine/kernels/product.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace inferd {
namespace {

// Results whose side inputs are loaded before any of them is stored, so that the loads overlap.
constexpr int kResultsInFlight = 64;

// The operand's axes are those of the batch, then its own, then the terms'.
Tile OperandTile(Value matmul, int side, const Expr& index) {
  const op::MatMul& axes = *matmul->As<op::MatMul>();
  const Value operand = matmul->inputs[side];
  const std::span<const Expr> shape = operand->shape;
  const auto own = shape.subspan(axes.batch, side == 0 ? axes.m : axes.n);
  const auto terms = shape.last(axes.k);
  return {.node = operand,
          .coords =
              [=, batch = Unflatten(index, shape.first(axes.batch))](const Expr& line,
                                                                     const Expr& column) {
                std::vector<Expr> coords = batch;
                for (const Expr& e : Unflatten(line, own)) coords.push_back(e);
                for (const Expr& e : Unflatten(column, terms)) coords.push_back(e);
                return coords;
              },
          .line_count = Product(own),
          .column_count = Product(terms),
          .role = side == 0 ? Tile::kLeft : Tile::kRight};
}

}  // namespace

MatrixProduct::MatrixProduct(Value matmul) : node(matmul) {
  const op::MatMul& axes = *matmul->As<op::MatMul>();
  const std::span<const Expr> shape = matmul->shape;
  batch = Product(shape.first(axes.batch));
  m = Product(shape.subspan(axes.batch, axes.m));
  n = Product(shape.last(axes.n));
  k = Product(std::span(matmul->inputs[0]->shape).last(axes.k));
}

Tile MatrixProduct::Left(const Expr& index) const { return OperandTile(node, 0, index); }

Tile MatrixProduct::Right(const Expr& index) const { return OperandTile(node, 1, index); }

Tile MatrixProduct::RightTransposed(const Expr& index) const {
  Tile tile = Right(index);
  tile.coords = [coords = tile.coords](const Expr& line, const Expr& column) {
    return coords(column, line);
  };
  std::swap(tile.line_count, tile.column_count);
  tile.role = Tile::kRightTransposed;
  return tile;
}

std::vector<Results> MatrixProduct::Locate(KernelWriter& code, const Fragment& sums,
                                           const Expr& index, const Expr& first_row,
                                           const Expr& first_column) const {
  const int width = PowerOfTwoDividing(n, sums.run);
  const Expr vectors = FloorDiv(n, width);
  std::vector<Results> results;
  for (int first = 0; first < std::ssize(sums.values[0]); first += width) {
    const Expr vector =
        FloorDiv(first_column + sums.runs[first / sums.run] + first % sums.run, width);
    const Expr column = code.Clamp(vector, vectors) * width;
    for (size_t i = 0; i < sums.rows.size(); ++i) {
      const Expr row = first_row + sums.rows[i];
      results.push_back({std::span(sums.values[i]).subspan(first, width),
                         (index * m + code.Clamp(row, m)) * n + column, m - 1 - row,
                         vectors - 1 - vector});
    }
  }
  return results;
}

void MatrixProduct::PreloadSideInputs(Emitter& emitter, std::span<const Results> results,
                                      int registers) const {
  for (const Results& some : results) {
    if (registers <= 0) return;
    for (const Stored& output : emitter.step().outputs) {
      registers -= emitter.Preload(some.Of(output.node), node);
    }
  }
}

void MatrixProduct::Store(Emitter& emitter, std::span<const Results> results) const {
  const size_t batch = kResultsInFlight / results.front().sums.size();
  for (size_t begin = 0; begin < results.size(); begin += batch) {
    const auto some = results.subspan(begin, std::min(batch, results.size() - begin));
    PreloadSideInputs(emitter, some, kResultsInFlight);
    std::vector<Lanes> values;
    for (const Results& each : some) {
      each.BindTo(emitter, node);
      for (const Stored& output : emitter.step().outputs) {
        values.push_back(emitter.Compute(each.Of(output.node)));
      }
    }
    auto next = values.begin();
    for (const Results& each : some) {
      emitter.code().If(emitter.code().Test({{each.row_in_range, each.column_in_range}}), [&] {
        for (const int output : emitter.AllOutputs()) emitter.Store(output, each.offset, *next++);
      });
    }
  }
}

}  // namespace inferd
