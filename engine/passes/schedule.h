// A graph cut into steps, most of them one kernel each.

#ifndef INFERD_ENGINE_PASSES_SCHEDULE_H_
#define INFERD_ENGINE_PASSES_SCHEDULE_H_

#include <vector>

#include "engine/graph/graph.h"

namespace inferd {

// How an fp32 operand of a tf32 product is stored: as its bits plus half of tf32's last place. A
// matrix unit drops the low bits, and so rounds to nearest. Other readers subtract the half again.
inline constexpr DType kBiasedF32 = DType::kU32;
inline constexpr int kTf32Bias = 1 << 12;

// A value in device memory: row-major. An fp32 node's type there may be fp16 or kBiasedF32.
struct Stored {
  Value node = nullptr;
  DType dtype = DType::kF32;
};

// The upper half of an attention, whose second product takes Softmax(scores) as its left operand.
struct Attention {
  Value logits = nullptr;  // The first product.
  Value scores = nullptr;  // An element-wise function of it: scaled, masked, biased.
  bool zero_nan = false;   // Whether a row of NaN weights, as from a full mask, becomes zeros.
};

struct Step {
  enum Kind {
    kElementwise,
    kReduce,     // One or more reductions over the same rows, with the work between them.
    kMatMul,     // A product, with element-wise work on its result and maybe sums along rows.
    kAttention,  // Two products with a softmax between them.
    kScan,
    kSort,
    kScatter,  // Updates outputs[0] in place, after the runtime has copied inputs[0] into it.
    kRuntime,  // No kernel: `anchor` is a ReadSize, Loop or Host. Its outputs are Result nodes.
  };
  Kind kind = kElementwise;

  // The node that gives the step its kind and its loops. For attention, the second product.
  Value anchor = nullptr;

  // Every node between the outputs and the inputs is computed inside the step. For kRuntime,
  // `inputs` are the anchor's, in order and in their own types, and `outputs` the Results in use.
  std::vector<Stored> inputs;
  std::vector<Stored> outputs;

  DType operand_type = DType::kF32;  // What products round their operands to.
  Attention attention;

  // Whether the step reads only constants, and so runs once, at load.
  bool at_load = false;
};

// An input of a step is a graph input, a Constant node in its own type, or the output of an earlier
// step; a Stored is identified by both its fields.
struct Schedule {
  std::vector<Step> steps;

  // Where each output of the graph is. It has the output's type and elements but maybe not its
  // shape, may be an input or a constant, and may stand here twice.
  std::vector<Stored> outputs;
};

struct FuseOptions {
  int max_buffers = 8;           // DeviceInfo::max_buffers.
  int max_shared_bytes = 16384;  // DeviceInfo::max_shared_bytes.
  bool fp16 = false;      // Store fp32 values, and multiply matrices, in fp16 where that is safe.
  bool tf32 = false;      // Multiply fp32 matrices in tf32. The target must have a unit for that.
  bool row_sums = false;  // Let products do both stages of a sum: see IsBlockSum().
};

// The graph must outlive the schedule.
Schedule Fuse(const Graph& graph, const FuseOptions& options);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_SCHEDULE_H_
