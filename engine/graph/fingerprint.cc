#include "engine/graph/fingerprint.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/hash/hash.h"
#include "base/mutex.h"
#include "engine/graph/graph.h"
#include "engine/graph/hash.h"

namespace inferd {
namespace {

constexpr size_t kMaxHashedBytes = size_t{64} << 10;

uint64_t NextSerial() {
  static std::atomic<uint64_t> serial = 0;
  return ++serial;
}

// Numbers the owners of large constants. An address alone would not do: once a constant is freed,
// a different one may come to lie there.
class OwnerSerials {
 public:
  uint64_t Find(const std::shared_ptr<const void>& owner) {
    const MutexLock lock(mutex_);
    if (serials_.size() >= sweep_at_) {
      std::erase_if(serials_, [](const auto& entry) { return entry.first.expired(); });
      sweep_at_ = 2 * serials_.size() + 64;
    }
    return serials_.try_emplace(owner, NextSerial()).first->second;
  }

 private:
  Mutex mutex_;
  std::map<std::weak_ptr<const void>, uint64_t, std::owner_less<>> serials_ ABSL_GUARDED_BY(mutex_);
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

struct Hasher {
  uint64_t state = 0;

  template <typename... Values>
  void Add(Values... values) {
    ((state = MixHash(state, static_cast<uint64_t>(values))), ...);
  }
  void AddList(const std::vector<Expr>& list) {
    Add(list.size());
    for (const Expr& e : list) Add(e.hash());
  }
  void AddList(const std::vector<std::optional<Expr>>& list) {
    for (const std::optional<Expr>& e : list) Add(e.has_value(), e.value_or(0).hash());
  }

  void operator()(const op::Input& op) { Add(op.index); }
  void operator()(const op::Constant& op) {
    static absl::NoDestructor<OwnerSerials> serials;
    const Tensor& tensor = op.tensor;
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes.data()),
                                 tensor.bytes.size());
    if (bytes.size() <= kMaxHashedBytes) {
      Add(absl::HashOf(bytes));
    } else {
      Add(reinterpret_cast<uintptr_t>(bytes.data()),
          tensor.owner ? serials->Find(tensor.owner) : 0);
    }
  }
  void operator()(const op::Iota& op) { Add(op.value.hash()); }
  void operator()(const op::Map& op) { Add(op.fn); }
  void operator()(const op::View& op) {
    AddList(op.index);
    AddList(op.conditions);
  }
  void operator()(const op::Concat& op) { Add(op.axis); }
  void operator()(const op::Gather& op) { AddList(op.index); }
  void operator()(const op::Scatter& op) {
    AddList(op.index);
    Add(op.combine.value_or(Fn::kCast));
  }
  void operator()(const op::Reduce& op) { Add(op.fn, op.axes); }
  void operator()(const op::Scan& op) { Add(op.fn); }
  void operator()(const op::ArgSort& op) { Add(op.descending); }
  void operator()(const op::MatMul& op) { Add(op.batch, op.m, op.n, op.k); }
  void operator()(const op::ReadSize& op) { Add(op.symbol); }
  void operator()(const op::Loop& op) {
    Add(op.trips.hash(), op.counter, op.carried, op.stop_when_false);
    for (const Value output : op.body->outputs) Add(output->fingerprint);
  }
  // What a function does cannot be seen, so no two are the same.
  void operator()(const op::Host&) { Add(NextSerial()); }
  void operator()(const op::Result& op) { Add(op.index); }
};

}  // namespace

uint64_t Fingerprint(const Node& node) {
  Hasher hasher;
  hasher.Add(node.op.index(), node.dtype);
  hasher.AddList(node.shape);
  for (const Value input : node.inputs) hasher.Add(input->fingerprint);
  std::visit(hasher, node.op);
  return hasher.state;
}

}  // namespace inferd
