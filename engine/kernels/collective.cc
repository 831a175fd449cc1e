#include "engine/kernels/collective.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace inferd {
namespace {

// What is left of a team after the members within each subgroup have folded.
Team AfterShuffles(const DeviceInfo& device, Team team, DType type) {
  while (RegisterType(type) == "float" && team.size > 1 && team.stride < device.subgroup_size) {
    team = {team.size / 2, team.stride * 2};
  }
  return team;
}

}  // namespace

int Collective::SharedBytes(const DeviceInfo& device, Team team, int threads, DType type,
                            int count) {
  if (AfterShuffles(device, team, type).size == 1) return 0;
  return threads * count * std::max(SizeOf(type), 4);
}

void Collective::Fold(Fn fn, DType type, const Lanes& variables) {
  KernelWriter& code = emitter_.code();
  const Team rest = AfterShuffles(emitter_.device(), team_, type);
  for (int mask = team_.stride; mask < rest.stride; mask *= 2) {
    for (const std::string& variable : variables) {
      const std::string other =
          code.Var("float", absl::StrFormat("SHUFFLE_XOR(%s, %d)", variable, mask));
      code.Line("%s = %s;", variable, emitter_.Combine(fn, type, variable, other));
    }
  }
  if (rest.size > 1) FoldInMemory(fn, type, variables, rest);
}

void Collective::FoldInMemory(Fn fn, DType type, const Lanes& variables, Team rest) {
  KernelWriter& code = emitter_.code();
  const std::string_view spelling = RegisterType(type);
  const int length = code.threads() * static_cast<int>(variables.size());
  std::string& array = arrays_[absl::StrCat(spelling, length)];
  if (array.empty()) array = code.Shared(spelling, length);
  const auto slot = [&](size_t variable, const Expr& thread) {
    return absl::StrFormat("%s[%s]", array,
                           code.Int(thread + static_cast<int>(variable) * code.threads()));
  };

  const Expr leader =
      code.thread() - rest.stride * Mod(FloorDiv(code.thread(), rest.stride), rest.size);
  for (size_t i = 0; i < variables.size(); ++i) {
    code.Line("%s = %s;", slot(i, code.thread()), variables[i]);
  }
  code.Line("BARRIER();");
  for (size_t i = 0; i < variables.size(); ++i)
    code.Line("%s = %s;", variables[i], slot(i, leader));
  code.For(1, rest.size, 1, rest.size, [&](const Expr& member) {
    for (size_t i = 0; i < variables.size(); ++i) {
      const std::string other = code.Var(spelling, slot(i, leader + member * rest.stride));
      code.Line("%s = %s;", variables[i], emitter_.Combine(fn, type, variables[i], other));
    }
  });
  code.Line("BARRIER();");
}

}  // namespace inferd
