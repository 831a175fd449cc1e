#ifndef INFERD_ENGINE_KERNELS_EMITTER_H_
#define INFERD_ENGINE_KERNELS_EMITTER_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "backends/device.h"
#include "engine/graph/graph.h"
#include "engine/kernels/fault_watch.h"
#include "engine/kernels/generate.h"
#include "engine/kernels/math/scalar_math.h"
#include "engine/kernels/memory_access.h"
#include "engine/kernels/writer.h"
#include "engine/passes/schedule.h"

namespace inferd {

// Some elements of a node, one for each lane. They count as zero where a condition is negative.
struct Elements {
  Value node = nullptr;
  std::vector<Expr> coords;
  int width = 1;
  std::vector<Expr> conditions;

  // The elements at row-major offsets first, first + 1, ...
  static Elements At(Value node, const Expr& first, int width);
};

// Where one vector load can fetch some elements as they are, if `branch` holds. They are zeros
// unless `test` holds too.
struct Located {
  Address address;
  std::string test;
  std::string branch;
};

// Prints the code for any element of any node of a step, from the step's inputs. This is all there
// is to fusion: a generator lays out its loops, binds the values that only it can compute, and
// asks for the elements that it needs.
class Emitter {
 public:
  // Starts a kernel of `groups` workgroups. The step and the device must outlive the emitter.
  Emitter(const Step& step, const DeviceInfo& device, const Tiling& tiling, const Expr& groups);

  const Step& step() const { return step_; }
  const DeviceInfo& device() const { return device_; }
  KernelWriter& code() { return code_; }
  MemoryAccess& memory() { return memory_; }
  const Expr& group() const { return group_; }

  Lanes Compute(const Elements& elements);

  // The elements as `type`, packed. Elements that are stored so are not converted.
  Words ComputeWords(const Elements& elements, DType type);

  // The places that the elements may lie in, of which exactly one's branch holds. None if they must
  // be computed.
  std::vector<Located> Locate(const Elements& elements, DType type,
                              const std::vector<Expr>& branch = {});

  // On a device with PTX, starts to load what the elements need, so that Compute() need not wait.
  // Leaves out `bound`, and constants unless asked. Returns how many more registers that ties up.
  int Preload(const Elements& elements, Value bound, bool constants = true);

  // In a chain, waits for earlier steps. The constructor does so unless the step is a product,
  // which has weights to fetch first.
  void AwaitEarlierSteps();

  // Makes `values` the value of `node` at whatever position is asked for next. One value stands for
  // all lanes. They are copied, and so may be variables.
  void Bind(Value node, const Lanes& values);

  // An expression for fn(a, b) in the given type.
  std::string Combine(Fn fn, DType type, const std::string& a, const std::string& b);

  // The coordinates that a Gather or Scatter reaches from the one position `coords`, where
  // `indices` are its index tensors and `shape` is its data's.
  std::vector<Expr> Indirect(std::span<const std::optional<Expr>> index,
                             std::span<const Value> indices, const Shape& shape,
                             std::span<const Expr> coords);

  Address OutputAddress(int output, const Expr& first, int width) const;
  void Store(int output, const Expr& first, const Lanes& values);

  // Computes these outputs at offsets from `first`, and stores them where `test` holds.
  void StoreOutputs(std::span<const int> outputs, const Expr& first, int width,
                    const std::string& test);
  std::vector<int> AllOutputs() const;

  // Gives the kernel a fault word, scratch and counters, and returns the names of the last two.
  std::pair<std::string, std::string> UseScratch(const Expr& bytes);

  Launch Finish(std::string_view name);

 private:
  std::optional<Address> InputAddress(const Elements& elements) const;
  Elements SeeThroughViews(Elements elements) const;
  Lanes Load(const Address& address, Value node, const std::string& test = "");
  Lanes Encode(const Lanes& values, Value node, DType type);
  Lanes ComputeEachLane(const Elements& elements);
  Lanes ComputeWhere(const Elements& elements, Value fill);
  Lanes ComputeNode(const Elements& elements);
  Lanes ComputeMap(const Elements& elements);
  Lanes ComputeConcat(const Elements& elements, size_t first_part, const Expr& start);
  Lanes ComputeGather(const Elements& elements);
  bool UsePtx();
  void PrefetchWeights();
  void Assign(const Lanes& variables, const Lanes& values);

  const Step& step_;
  const DeviceInfo& device_;
  KernelWriter code_;
  ScalarMath math_;
  MemoryAccess memory_;
  FaultWatch faults_;
  Expr group_;
  Launch launch_;
  absl::flat_hash_map<Value, Lanes> bound_;
  absl::flat_hash_set<std::string> preloaded_;
  bool awaited_ = false;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_EMITTER_H_
