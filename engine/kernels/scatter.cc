// Threads take updates that cannot meet. Those that might are combined in order by one thread.

#include <algorithm>
#include <string>
#include <vector>

#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"

namespace inferd {

Launch GenerateScatter(const Step& step, const Tiling& tiling, const Target& target) {
  const Value node = step.anchor;
  const op::Scatter& scatter = *node->As<op::Scatter>();
  const Value updates = node->inputs[1];

  // An axis that is an index by itself keeps its updates apart.
  const std::vector<Expr> axes = Coords(updates->shape);
  Shape parallel;
  Shape serial;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const bool apart = !scatter.combine || std::ranges::contains(scatter.index, axes[axis]);
    parallel.push_back(apart ? updates->shape[axis] : 1);
    serial.push_back(apart ? 1 : updates->shape[axis]);
  }

  const Expr count = Product(parallel);
  Emitter emitter(step, target.device, tiling, CeilDiv(count, tiling.threads));
  KernelWriter& code = emitter.code();
  const Expr item = emitter.group() * tiling.threads + code.thread();
  code.If(code.Test({{count - 1 - item}}), [&] {
    const std::vector<Expr> outer = Unflatten(code.Name(item, count), parallel);
    code.For(Product(serial), [&](const Expr& turn) {
      std::vector<Expr> coords = Unflatten(turn, serial);
      for (size_t axis = 0; axis < coords.size(); ++axis) coords[axis] = coords[axis] + outer[axis];
      const Expr offset = Flatten(
          emitter.Indirect(scatter.index, std::span(node->inputs).subspan(2), node->shape, coords),
          node->shape);
      std::string value = emitter.Compute({updates, coords})[0];
      if (scatter.combine) {
        const std::string old = emitter.memory().Load(emitter.OutputAddress(0, offset, 1))[0];
        value = code.Var(RegisterType(node->dtype),
                         emitter.Combine(*scatter.combine, node->dtype, old, value));
      }
      emitter.Store(0, offset, {value});
    });
  });
  return emitter.Finish("scatter");
}

}  // namespace inferd
