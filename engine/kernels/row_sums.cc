#include "engine/kernels/row_sums.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"
#include "engine/kernels/step_queries.h"
#include "engine/passes/rows.h"

namespace inferd {

RowSums::RowSums(Emitter* emitter, const MatrixProduct* product, const Fragment* sums,
                 const Expr& first_column)
    : emitter_(*emitter),
      code_(emitter->code()),
      product_(*product),
      sums_(*sums),
      member_(Mod(code_.thread(), sums->threads_per_row)),
      first_column_(first_column + sums->first_column),
      team_(emitter, {sums->threads_per_row}) {}

Lanes RowSums::Zeros() {
  Lanes totals(sums_.rows.size());
  for (std::string& total : totals) total = code_.Var("float", "0.0f");
  return totals;
}

void RowSums::Accumulate(const std::string& total, const Lanes& terms, const Expr& in_range) {
  std::string sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) absl::StrAppendFormat(&sum, " + %s", terms[i]);
  code_.If(code_.Test({{in_range}}), [&] { code_.Line("%s += %s;", total, sum); });
}

void RowSums::AddUpEarlierBlocks(std::span<Results> results) {
  constexpr int kMostUnrolled = 4;
  const std::span<const Results> rows = results.first(sums_.rows.size());
  std::vector<Value> reductions = ReductionsIn(emitter_.step());
  std::erase_if(reductions, [&](Value node) { return !HasElementPerRow(node, product_.node); });
  if (reductions.empty()) return;

  // No total is touched until all have their loads under way.
  const Expr length = RowLength(reductions[0]);
  const int width = PowerOfTwoDividing(length, 4);
  const Expr vectors = FloorDiv(length, width);
  const int visits = static_cast<int>(
      std::min<int64_t>(CeilDiv(vectors, sums_.threads_per_row).constant(), kMostUnrolled));
  std::vector<Lanes> totals(reductions.size());
  for (Lanes& each : totals) each = Zeros();
  const auto add_some = [&](const Expr& round) {
    std::vector<Lanes> terms;
    const auto vector = [&](int visit) {
      return (round * visits + visit) * sums_.threads_per_row + member_;
    };
    for (int visit = 0; visit < visits; ++visit) {
      const Expr column = code_.Clamp(vector(visit), vectors) * width;
      for (const Value reduction : reductions) {
        for (const Results& row : rows) {
          terms.push_back(emitter_.Compute(
              Elements::At(reduction->inputs[0], row.row * length + column, width)));
        }
      }
    }
    auto next = terms.begin();
    for (int visit = 0; visit < visits; ++visit) {
      for (const Lanes& each : totals) {
        for (const std::string& total : each)
          Accumulate(total, *next++, vectors - 1 - vector(visit));
      }
    }
  };
  code_.For(CeilDiv(vectors, visits * sums_.threads_per_row), add_some);

  for (size_t r = 0; r < reductions.size(); ++r) {
    team_.Fold(Fn::kAdd, DType::kF32, totals[r]);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].row_sums.emplace_back(reductions[r], totals[r][i % rows.size()]);
    }
  }
}

void RowSums::StoreRowOutputs(std::span<const Results> rows) {
  std::vector<int> outputs = emitter_.AllOutputs();
  std::erase_if(outputs, [&](int i) {
    return !HasElementPerRow(emitter_.step().outputs[i].node, product_.node);
  });
  if (outputs.empty()) return;
  for (const Results& row : rows) {
    for (const auto& [reduction, total] : row.row_sums) emitter_.Bind(reduction, {total});
    emitter_.StoreOutputs(outputs, row.row, 1,
                          code_.Test({{row.row_in_range, -first_column_, -member_}}));
  }
}

void RowSums::StoreAll(std::span<const Results> results) {
  const std::vector<Stored>& stored = emitter_.step().outputs;
  std::vector<int> outputs = emitter_.AllOutputs();
  std::erase_if(outputs, [&](int i) {
    return !stored[i].node->Is<op::Reduce>() || HasElementPerRow(stored[i].node, product_.node);
  });
  std::vector<Lanes> totals(outputs.size());
  for (Lanes& each : totals) each = Zeros();
  product_.Store(emitter_, results, [&](const Results& some) {
    const size_t row = (&some - results.data()) % sums_.rows.size();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value terms = stored[outputs[i]].node->inputs[0];
      Accumulate(totals[i][row], emitter_.Compute(product_.ElementsOf(terms, some)),
                 some.column_in_range);
    }
  });
  for (size_t i = 0; i < outputs.size(); ++i) {
    team_.Fold(Fn::kAdd, DType::kF32, totals[i]);
    StoreBlocks(outputs[i], totals[i], results.first(sums_.rows.size()));
  }
  StoreRowOutputs(results.first(sums_.rows.size()));
}

// Only the total of a row's blocks is ever used, so the first of these takes the sum of them all.
void RowSums::StoreBlocks(int output, const Lanes& totals, std::span<const Results> rows) {
  const int count = static_cast<int>(sums_.values[0].size()) * sums_.threads_per_row / kSumBlock;
  const Expr per_row = FloorDiv(product_.n, kSumBlock);
  for (int first = 0; first < count; first += sums_.threads_per_row) {
    const Expr block = FloorDiv(first_column_, kSumBlock) + first + member_;
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::string value =
          first > 0 ? "0.0f"
                    : absl::StrFormat("(%s == 0 ? %s : 0.0f)", code_.Int(member_), totals[i]);
      code_.If(
          code_.Test({{rows[i].row_in_range, count - 1 - first - member_, per_row - 1 - block}}),
          [&] { emitter_.Store(output, rows[i].row * per_row + block, {value}); });
    }
  }
}

}  // namespace inferd
