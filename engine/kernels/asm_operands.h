#ifndef INFERD_ENGINE_KERNELS_ASM_OPERANDS_H_
#define INFERD_ENGINE_KERNELS_ASM_OPERANDS_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace inferd {

// The operands of one asm statement. Outputs must be added before inputs.
class AsmOperands {
 public:
  std::string Out(std::string_view constraint, const std::string& name) {
    return Add(outputs_, constraint, name);
  }
  std::string In(std::string_view constraint, const std::string& value) {
    return Add(inputs_, constraint, value);
  }
  std::string Outs(std::string_view constraint, std::span<const std::string> names) {
    return AddList(outputs_, constraint, names);
  }
  std::string Ins(std::string_view constraint, std::span<const std::string> values) {
    return AddList(inputs_, constraint, values);
  }

  std::string Statement(std::string_view instructions, bool touches_memory = true) const {
    return absl::StrFormat("asm volatile(\"%s\" : %s : %s%s);", instructions,
                           absl::StrJoin(outputs_, ", "), absl::StrJoin(inputs_, ", "),
                           touches_memory ? " : \"memory\"" : "");
  }

 private:
  std::string Add(std::vector<std::string>& list, std::string_view constraint,
                  const std::string& value) {
    list.push_back(absl::StrFormat("\"%s\"(%s)", constraint, value));
    return absl::StrCat("%", outputs_.size() + inputs_.size() - 1);
  }
  std::string AddList(std::vector<std::string>& list, std::string_view constraint,
                      std::span<const std::string> values) {
    std::vector<std::string> numbers;
    for (const std::string& value : values) numbers.push_back(Add(list, constraint, value));
    return absl::StrCat("{", absl::StrJoin(numbers, ", "), "}");
  }

  std::vector<std::string> outputs_;
  std::vector<std::string> inputs_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_ASM_OPERANDS_H_
