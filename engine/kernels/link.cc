#include "engine/kernels/link.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace inferd {

Linked Link(std::span<const KernelSource* const> parts) {
  Linked linked{{.name = "chain", .threads = parts.front()->threads, .chained = true}};
  KernelSource& source = linked.source;
  absl::flat_hash_map<std::string_view, int> entry_of_body;
  std::string cases;
  for (const KernelSource* part : parts) {
    const auto [known, is_new] = entry_of_body.try_emplace(part->body, entry_of_body.size());
    linked.entries.push_back(known->second);
    if (is_new) {
      absl::StrAppend(&cases, "case ", known->second, ": {\n", part->body, "} break;\n");
      source.functions += part->functions;  // Each definition has a guard.
    }
    source.num_buffers = std::max(source.num_buffers, part->num_buffers);
    source.num_scalars = std::max(source.num_scalars, part->num_scalars);
    source.ptx_shared_bytes = std::max(source.ptx_shared_bytes, part->ptx_shared_bytes);
    source.extension = std::max(source.extension, part->extension);
    // Arrays of one name have one type, and the parts take turns at them.
    for (const SharedArray& array : part->shared) {
      const auto same = std::ranges::find(source.shared, array.name, &SharedArray::name);
      if (same == source.shared.end()) {
        source.shared.push_back(array);
      } else {
        same->length = std::max(same->length, array.length);
      }
    }
  }
  source.body = absl::StrCat("switch (s", source.num_scalars++, ") {\n", cases, "}\n");
  return linked;
}

}  // namespace inferd
