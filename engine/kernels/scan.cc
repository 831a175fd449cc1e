// A workgroup scans a row: each thread folds a segment, learns what came before it, and rescans.

#include <string>

#include "absl/strings/str_format.h"
#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"

namespace inferd {

Launch GenerateScan(const Step& step, const Tiling& tiling, const Target& target) {
  const Value scan = step.anchor;
  const Fn fn = scan->As<op::Scan>()->fn;
  const std::string_view type = RegisterType(scan->dtype);
  const Expr& length = scan->shape.back();
  Emitter emitter(step, target.device, tiling,
                  Product(std::span(scan->shape).first(scan->rank() - 1)));
  KernelWriter& code = emitter.code();

  const std::string total = code.Var(type, IdentityLiteral(fn, scan->dtype));
  const auto add = [&](const std::string& value) {
    code.Line("%s = %s;", total, emitter.Combine(fn, scan->dtype, total, value));
  };
  const Expr segment = CeilDiv(length, tiling.threads);
  const Expr begin = code.thread() * segment;
  const auto scan_segment = [&](bool store) {
    code.For(begin, Min(begin + segment, length), 1, length, [&](const Expr& i) {
      const Expr offset = emitter.group() * length + i;
      add(emitter.Compute(Elements::At(scan->inputs[0], offset, 1))[0]);
      if (store) emitter.Store(0, offset, {code.Var(type, total)});
    });
  };

  scan_segment(false);
  const std::string totals = code.Shared(type, tiling.threads);
  code.Line("%s[THREAD_ID] = %s;", totals, total);
  code.Line("BARRIER();");
  code.Line("%s = %s;", total, IdentityLiteral(fn, scan->dtype));
  code.For(0, code.thread(), 1, tiling.threads, [&](const Expr& earlier) {
    add(code.Var(type, absl::StrFormat("%s[%s]", totals, code.Int(earlier))));
  });
  scan_segment(true);
  return emitter.Finish("scan");
}

}  // namespace inferd
