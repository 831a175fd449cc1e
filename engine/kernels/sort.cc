// A workgroup sorts the positions of a row, in its output, with a bitonic network. Every comparator
// puts the smaller element first, so those that reach past the row's end can simply be left out.

#include <string>

#include "absl/strings/str_format.h"
#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"

namespace inferd {
namespace {

// Whether key `a` sorts strictly before key `b` in ascending order.
std::string Precedes(DType type, const std::string& a, const std::string& b) {
  if (type == DType::kBool) return absl::StrFormat("(!%s && %s)", a, b);
  if (!IsFloat(type)) return absl::StrFormat("(%s < %s)", a, b);
  return absl::StrFormat("(%1$s < %2$s || (!isnan(%1$s) && isnan(%2$s)))", a, b);
}

void CompareAndSwap(Emitter& emitter, const Expr& row, const Expr& low, const Expr& high) {
  KernelWriter& code = emitter.code();
  const Value sort = emitter.step().anchor;
  const auto position = [&](const Expr& slot) {
    return emitter.memory().Load(emitter.OutputAddress(0, row + slot, 1))[0];
  };
  const auto key = [&](const std::string& at) {
    const Expr column = code.Index(absl::StrFormat("CAST(int, %s)", at), sort->shape.back());
    return emitter.Compute(Elements::At(sort->inputs[0], row + column, 1))[0];
  };
  const std::string first = position(low);
  const std::string second = position(high);
  std::string a = key(first);
  std::string b = key(second);
  if (sort->As<op::ArgSort>()->descending) std::swap(a, b);

  const DType type = sort->inputs[0]->dtype;
  code.If(absl::StrFormat("%s || (!%s && %s < %s)", Precedes(type, b, a), Precedes(type, a, b),
                          second, first),
          [&] {
            emitter.Store(0, row + low, {second});
            emitter.Store(0, row + high, {first});
          });
}

}  // namespace

Launch GenerateSort(const Step& step, const Tiling& tiling, const Target& target) {
  const Shape& shape = step.anchor->shape;
  const Expr& length = shape.back();
  Emitter emitter(step, target.device, tiling, Product(std::span(shape).first(shape.size() - 1)));
  KernelWriter& code = emitter.code();
  const Expr row = emitter.group() * length;
  const auto for_each_slot = [&](KernelWriter::LoopBody body) {
    code.For(code.thread(), length, tiling.threads, length, body);
    code.Line("MEMORY_BARRIER();");
  };

  for_each_slot([&](const Expr& slot) {
    emitter.Store(0, row + slot,
                  {code.Let("i64", absl::StrFormat("CAST(i64, %s)", code.Int(slot)))});
  });
  code.Block(absl::StrFormat("for (int run = 1; run < %s; run *= 2)", code.Int(length)), [&] {
    code.Block("for (int gap = run; gap > 0; gap /= 2)", [&] {
      for_each_slot([&](const Expr& slot) {
        // The first round of a merge mirrors the second run.
        const std::string here = code.Int(slot);
        const std::string other =
            code.Var("int", absl::StrFormat("%s ^ (gap == run ? 2 * run - 1 : gap)", here));
        code.If(absl::StrFormat("%1$s > %2$s && %1$s < %3$s", other, here, code.Int(length)),
                [&] { CompareAndSwap(emitter, row, slot, code.Index(other, length)); });
      });
    });
  });
  return emitter.Finish("sort");
}

}  // namespace inferd
