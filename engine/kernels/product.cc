#include "engine/kernels/product.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/kernels/step_queries.h"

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

Lanes LanesOfGate(Value gate, std::span<const std::string> sums) {
  const int64_t gates = gate->inputs[0]->shape.back().constant();
  Lanes lanes;
  for (size_t i = GateIndex(gate).value_or(0); i < sums.size(); i += gates)
    lanes.push_back(sums[i]);
  return lanes;
}

}  // namespace

int StoredRun(const Step& step) {
  int narrowest = kVectorBytes / kMaxGates;  // Even a run of wide elements must hold all gates.
  for (const Stored& output : step.outputs) narrowest = std::min(narrowest, SizeOf(output.dtype));
  return kVectorBytes / std::max(narrowest, 2);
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
                                           const Expr& first_column, bool has_all_columns) const {
  const int width = PowerOfTwoDividing(n, sums.run);
  const Expr vectors = FloorDiv(n, width);
  const auto vector_at = [&](int value) {
    return FloorDiv(first_column + sums.runs[value / sums.run] + value % sums.run, width);
  };
  // Where none needs clamping, the columns are one name plus constants, which addresses can absorb.
  const int values = static_cast<int>(sums.values[0].size());
  const Expr last = vector_at(values - width);
  has_all_columns |= IsNonNegative(vectors - 1 - last);
  const Expr base =
      has_all_columns ? code.Name(vector_at(0), vectors - (last - vector_at(0))) : Expr(0);
  std::vector<Results> results;
  for (int first = 0; first < values; first += width) {
    const Expr vector = vector_at(first);
    const Expr column =
        (has_all_columns ? base + vector - vector_at(0) : code.Clamp(vector, vectors)) * width;
    for (size_t i = 0; i < sums.rows.size(); ++i) {
      const Expr row = first_row + sums.rows[i];
      const Expr clamped = index * m + code.Clamp(row, m);
      results.push_back({std::span(sums.values[i]).subspan(first, width), clamped * n + column,
                         m - 1 - row, has_all_columns ? 0 : vectors - 1 - vector, clamped});
    }
  }
  return results;
}

Elements MatrixProduct::ElementsOf(Value member, const Results& results) const {
  const int64_t gates = member->size() == node->size() ? 1 : node->shape.back().constant();
  return Elements::At(member, FloorDiv(results.offset, gates),
                      static_cast<int>(std::ssize(results.sums) / gates));
}

void MatrixProduct::Bind(Emitter& emitter, const Results& results) const {
  emitter.Bind(node, Lanes(results.sums.begin(), results.sums.end()));
  for (const auto& [reduction, sum] : results.row_sums) emitter.Bind(reduction, {sum});
}

std::vector<int> MatrixProduct::OutputsOfResults(const Emitter& emitter) const {
  std::vector<int> outputs = emitter.AllOutputs();
  std::erase_if(outputs, [&](int i) {
    const Value output = emitter.step().outputs[i].node;
    return output->Is<op::Reduce>() || HasElementPerRow(output, node);
  });
  return outputs;
}

void MatrixProduct::PreloadSideInputs(Emitter& emitter, std::span<const Results> results,
                                      int registers) const {
  const std::vector<int> outputs = OutputsOfResults(emitter);
  // Constants come last, since all rows share them and so find them in the nearest cache.
  for (const bool constants : {false, true}) {
    for (const Results& some : results) {
      if (registers <= 0) return;
      for (const int output : outputs) {
        const Value member = emitter.step().outputs[output].node;
        registers -= emitter.Preload(ElementsOf(member, some), node, constants);
      }
    }
  }
}

void MatrixProduct::Store(Emitter& emitter, std::span<const Results> results,
                          absl::FunctionRef<void(const Results&)> also) const {
  const std::vector<Stored>& stored = emitter.step().outputs;
  const std::vector<int> outputs = OutputsOfResults(emitter);
  std::vector<Value> gates = NodesIn(emitter.step());
  std::erase_if(gates, [&](Value view) { return !GateIndex(view) || view->inputs[0] != node; });
  const size_t batch = kResultsInFlight / results.front().sums.size();
  for (size_t begin = 0; begin < results.size(); begin += batch) {
    const auto some = results.subspan(begin, std::min(batch, results.size() - begin));
    PreloadSideInputs(emitter, some, kResultsInFlight);
    std::vector<Lanes> values;
    for (const Results& each : some) {
      Bind(emitter, each);
      for (const Value gate : gates) emitter.Bind(gate, LanesOfGate(gate, each.sums));
      for (const int output : outputs) {
        values.push_back(emitter.Compute(ElementsOf(stored[output].node, each)));
      }
      also(each);
    }
    auto next = values.begin();
    for (const Results& each : some) {
      emitter.code().If(emitter.code().Test({{each.row_in_range, each.column_in_range}}), [&] {
        for (const int output : outputs) {
          const Elements elements = ElementsOf(stored[output].node, each);
          emitter.Store(output, FloorDiv(each.offset, std::ssize(each.sums) / elements.width),
                        *next++);
        }
      });
    }
  }
}

}  // namespace inferd
