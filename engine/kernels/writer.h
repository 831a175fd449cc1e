#ifndef INFERD_ENGINE_KERNELS_WRITER_H_
#define INFERD_ENGINE_KERNELS_WRITER_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "backends/kernel_source.h"
#include "engine/graph/expr.h"

namespace inferd {

// A thread works on `width` neighbouring elements at once. Expressions tell them apart by this
// variable, which never reaches the kernel's text.
inline constexpr int kLaneId = 64;
inline Expr Lane(int width) { return Expr::Variable(kLaneId, width); }
Expr AtLane(const Expr& e, int lane);
std::vector<Expr> AtLane(std::span<const Expr> exprs, int lane);

// One name or literal for each lane.
using Lanes = std::vector<std::string>;

// Prints the body of a kernel. Index arithmetic is given as Exprs, and each part of it is computed
// once, in the outermost block that can: on the host if it depends on symbols alone.
class KernelWriter {
 public:
  explicit KernelWriter(int threads);

  const Expr& thread() const { return thread_; }
  int threads() const { return source_.threads; }

  // An index variable in [0, extent), set from text or from another expression. Naming an
  // expression hides its structure from the simplifier, and promises the range.
  Expr Index(std::string_view text, const Expr& extent);
  Expr Name(const Expr& value, const Expr& extent);

  // `value` where it is below `extent`, and the last valid position elsewhere.
  Expr Clamp(const Expr& value, const Expr& extent);

  // Bitwise a ^ b, for operands below `extent`, a power of two.
  Expr Xor(const Expr& a, const Expr& b, int extent);

  // A name or literal with the value of `e`, which must not mention the lane.
  std::string Int(const Expr& e);

  // A test that every condition is >= 0. Empty if that is always so.
  std::string Test(std::span<const Expr> conditions);

  // Names a value, or finds the name that it already has. `text` must read nothing that changes.
  std::string Let(std::string_view type, std::string_view text);

  // A new variable, in the current block or at the top of the kernel.
  std::string Var(std::string_view type, std::string_view initial);
  std::string TopVar(std::string_view type, std::string_view initial);
  std::string Shared(std::string_view type, int length);
  std::string NewName(std::string_view prefix);

  template <typename... Args>
  void Line(const absl::FormatSpec<Args...>& format, const Args&... args) {
    Append(depth(), absl::StrFormat(format, args...));
  }

  using Body = absl::FunctionRef<void()>;
  using LoopBody = absl::FunctionRef<void(const Expr& index)>;

  void Block(std::string_view header, Body body);
  void If(std::string_view test, Body body);  // Just the body if `test` is empty.

  // Loops over begin, begin + step, ... below `end`, which is at most `extent`.
  void For(const Expr& begin, const Expr& end, const Expr& step, const Expr& extent, LoopBody body,
           std::string_view pragma = "");
  void For(const Expr& count, LoopBody body, std::string_view pragma = "") {
    For(0, count, 1, count, body, pragma);
  }

  // A statement, outside any block, at which the workgroup may be held up. Later index arithmetic
  // that can be done before it is.
  void Wait(std::string_view statement);

  // What `compute` gave for this key in an enclosing block, or else gives now.
  Lanes Memoize(const std::string& key, absl::FunctionRef<Lanes()> compute);

  KernelSource& source() { return source_; }

  // Completes source(), and returns the values of its scalars.
  std::vector<Expr> Finish();

 private:
  struct Scope {
    std::string text;
    absl::flat_hash_map<std::string, Lanes> known;
  };

  // A name or literal, and the depth of the outermost block in which it has a value.
  struct Placed {
    std::string text;
    int depth = 0;
  };

  int depth() const { return static_cast<int>(scopes_.size()) - 1; }
  void Append(int depth, std::string_view line);
  const Lanes* Find(const std::string& key) const;
  Placed LetAt(int depth, std::string_view type, std::string_view text);
  Expr NewVariable(Placed placed, const Expr& extent);
  Placed Place(const Expr& e);
  Placed PlaceAtom(const Atom& atom);
  Placed PlaceUniform(const Expr& e);

  KernelSource source_;
  std::vector<Scope> scopes_;
  std::vector<Placed> variables_;  // By id, from kLaneId + 1.
  std::vector<Expr> scalars_;
  absl::flat_hash_map<std::pair<std::string, Expr>, Expr> named_;
  int names_ = 0;
  Expr thread_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_WRITER_H_
