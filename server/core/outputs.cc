#include "server/core/outputs.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "server/base/guarded_copy.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

constexpr int64_t kMaxClasses = 1'000'000;        // In one item.
constexpr int64_t kMaxListedClasses = 4'000'000;  // In one output.

void AppendString(std::string_view text, std::vector<std::byte>& bytes) {
  const auto length = static_cast<uint32_t>(text.size());
  const auto prefix = std::as_bytes(std::span(&length, 1));
  const auto body = std::as_bytes(std::span(text));
  bytes.insert(bytes.end(), prefix.begin(), prefix.end());
  bytes.insert(bytes.end(), body.begin(), body.end());
}

// The `wanted` highest values of each item, as "value:index" or "value:index:label".
absl::StatusOr<Tensor> Classify(const Tensor& tensor, const Port& port, uint64_t wanted,
                                bool batched) {
  const int64_t items = batched ? tensor.dims[0] : 1;
  const int64_t classes = ElementCount(std::span(tensor.dims).subspan(batched ? 1 : 0));
  const auto listed = static_cast<int64_t>(std::min<uint64_t>(wanted, classes));
  if (classes > kMaxClasses || items * listed > kMaxListedClasses) {
    return BadRequest("output ", Quoted(port.name), " of shape ", ShapeText(tensor.dims),
                      " is too large for classification");
  }
  std::vector<std::byte> bytes;
  std::vector<double> ranks(classes);
  std::vector<int64_t> order(classes);
  for (int64_t item = 0; item < items; ++item) {
    for (int64_t i = 0; i < classes; ++i) {
      const double value = tensor.DoubleAt(item * classes + i);
      ranks[i] = std::isnan(value) ? -std::numeric_limits<double>::infinity() : value;
    }
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(
        order.begin(), order.begin() + listed, order.end(),
        [&](int64_t a, int64_t b) { return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b; });
    for (const int64_t index : std::span(order).first(listed)) {
      const int64_t at = item * classes + index;
      std::string text = IsFloat(tensor.dtype) ? absl::StrFormat("%f", tensor.DoubleAt(at))
                         : tensor.dtype == DType::kU64
                             ? absl::StrCat(static_cast<uint64_t>(tensor.IntAt(at)))
                             : absl::StrCat(tensor.IntAt(at));
      absl::StrAppend(&text, ":", index);
      if (index < std::ssize(port.labels) && !port.labels[index].empty()) {
        absl::StrAppend(&text, ":", port.labels[index]);
      }
      AppendString(text, bytes);
    }
  }
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return Tensor{
      .dims = batched ? Dims{items, listed} : Dims{listed}, .bytes = *owner, .owner = owner};
}

absl::Status Write(const Tensor& tensor, const Port& port, std::span<std::byte> destination) {
  if (tensor.bytes.size() > destination.size()) {
    return BadRequest("output ", Quoted(port.name), " needs ", tensor.bytes.size(),
                      " bytes, and its shared memory has ", destination.size());
  }
  if (GuardedCopy(destination.data(), tensor.bytes.data(), tensor.bytes.size())) {
    return absl::OkStatus();
  }
  return BadRequest("the shared memory of output ", Quoted(port.name),
                    " was truncated by its owner");
}

}  // namespace

absl::StatusOr<std::vector<ResponseOutput>> BuildOutputs(std::span<const OutputPlan> plans,
                                                         std::span<const Tensor> tensors,
                                                         bool batched) {
  std::vector<ResponseOutput> outputs;
  outputs.reserve(plans.size());
  for (const OutputPlan& plan : plans) {
    const Port& port = *plan.port;
    ResponseOutput output{
        .name = port.name, .requested = plan.requested, .tensor = tensors[port.index]};
    Tensor& tensor = output.tensor;
    if (port.reshaped) tensor.dims = port.ToWire(tensor.dims);
    if (plan.classes > 0) {
      ABSL_ASSIGN_OR_RETURN(tensor,
                            Classify(tensor, port, plan.classes, batched && !tensor.dims.empty()));
      output.is_classes = true;
    } else if (plan.destination) {
      ABSL_RETURN_IF_ERROR(Write(tensor, port, plan.destination->bytes));
      tensor.bytes = {};
      output.in_shared_memory = true;
    }
    outputs.push_back(std::move(output));
  }
  return outputs;
}

std::vector<std::string_view> ClassTexts(const ResponseOutput& output) {
  std::vector<std::string_view> texts;
  for (std::span<const std::byte> rest = output.tensor.bytes; !rest.empty();) {
    uint32_t length = 0;
    std::memcpy(&length, rest.data(), sizeof length);
    texts.emplace_back(reinterpret_cast<const char*>(rest.data()) + sizeof length, length);
    rest = rest.subspan(sizeof length + length);
  }
  return texts;
}

}  // namespace inferd::server
