#include "engine/kernels/units/regrouping.h"

#include <array>
#include <string>

#include "absl/strings/str_format.h"

namespace inferd {
namespace {

// The two lower bits of a thread's number choose its columns, and this one its row.
constexpr int kRowBit = 2;

Expr BitOfThread(KernelWriter& code, int bit) {
  return code.Name(Mod(FloorDiv(code.thread(), 1 << bit), 2), 2);
}

}  // namespace

Regrouping::Regrouping(KernelWriter* code, const Fragment& sums, int run, bool whole_lines)
    : code_(*code), result_(sums) {
  const int columns = static_cast<int>(sums.values[0].size()) * sums.threads_per_row;
  std::array<int, kRowBit + 1> strides = {sums.run, 2 * sums.run, 0};  // In columns, by bit.
  int step = 4 * sums.run;  // From one of a thread's runs to the next.
  for (int bit = 0; bit <= kRowBit && columns % (2 * step) == 0; ++bit) {
    if (bit == kRowBit && !whole_lines) break;
    if (bit < kRowBit && (result_.run >= run || strides[bit] != result_.run)) continue;
    if (bit < kRowBit) result_.run *= 2;
    bits_.push_back(bit);
    strides[bit] = step;
    step *= 2;
  }
  if (bits_.empty()) return;

  if (bits_.back() == kRowBit) {
    result_.threads_per_row *= 2;
    result_.rows.clear();
    const Expr even = FloorDiv(sums.rows[0], 2) * 2;
    for (const Expr& row : sums.rows) {
      for (const int odd : {0, 1}) result_.rows.push_back(even + (row - sums.rows[0]) + odd);
    }
  }
  Expr first = sums.first_column;
  for (int bit = 0; bit <= kRowBit; ++bit) first = first + strides[bit] * BitOfThread(code_, bit);
  result_.runs.clear();
  for (int column = 0; column < columns; column += step) result_.runs.push_back(first + column);
  result_.values.assign(result_.rows.size(), Lanes(result_.runs.size() * result_.run));
  for (Lanes& row : result_.values) {
    for (std::string& value : row) value = code_.Var("float", "0.0f");
  }
}

std::vector<Lanes> Regrouping::TradeAcross(Ptx& ptx, const std::vector<Lanes>& rows, int run,
                                           int bit) const {
  const std::string is_set = code_.Int(BitOfThread(code_, bit));
  const auto choose = [&](const std::string& if_set, const std::string& if_clear) {
    return code_.Var("float", absl::StrFormat("%s != 0 ? %s : %s", is_set, if_set, if_clear));
  };
  std::vector<Lanes> traded;
  for (const Lanes& row : rows) {
    // What came from the thread with the bit set goes on the same row, or starts the next.
    traded.resize(traded.size() + (bit == kRowBit ? 2 : 1));
    Lanes& from_set = traded.back();
    Lanes& from_clear = bit == kRowBit ? traded[traded.size() - 2] : from_set;
    for (size_t first = 0; first < row.size(); first += 2 * run) {
      const size_t second = first + run;
      Lanes given;
      for (int i = 0; i < run; ++i) given.push_back(choose(row[first + i], row[second + i]));
      const Lanes got = ptx.ShuffleXor(given, 1 << bit);
      for (int i = 0; i < run; ++i) from_clear.push_back(choose(got[i], row[first + i]));
      for (int i = 0; i < run; ++i) from_set.push_back(choose(row[second + i], got[i]));
    }
  }
  return traded;
}

void Regrouping::Trade(Ptx& ptx, const Fragment& sums) const {
  if (bits_.empty()) return;
  std::vector<Lanes> rows = sums.values;
  for (int run = sums.run; const int bit : bits_) {
    rows = TradeAcross(ptx, rows, run, bit);
    run *= 2;
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t j = 0; j < rows[i].size(); ++j) {
      code_.Line("%s = %s;", result_.values[i][j], rows[i][j]);
    }
  }
}

}  // namespace inferd
