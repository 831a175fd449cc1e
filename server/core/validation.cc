#include "server/core/validation.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "server/base/text.h"
#include "server/base/time.h"

namespace inferd::server {
namespace {

// Kernels index with 32 bits. It holds for each size too, since a size of 0 hides the others.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - 1;

absl::StatusOr<const Port*> FindPort(const std::vector<Port>& ports, std::string_view name,
                                     std::string_view role) {
  const auto port = std::ranges::find(ports, name, &Port::name);
  if (port != ports.end()) return &*port;
  const auto quote = [](std::string* out, const Port& known) { *out += Quoted(known.name); };
  constexpr size_t kMostListed = 16;
  return BadRequest(
      "unexpected inference ", role, " ", Quoted(name), ": the model has ",
      absl::StrJoin(std::span(ports).first(std::min(ports.size(), kMostListed)), ", ", quote));
}

// Triton has no tensors without dimensions of their own, so its clients send a scalar as [1].
bool IsScalarAsVector(const Port& port, const Dims& shape, bool batched) {
  return port.dims.size() == (batched ? 1U : 0U) && shape.size() == port.dims.size() + 1 &&
         shape.back() == 1;
}

absl::StatusOr<Tensor> BindInput(const RequestInput& input, const Port& port, bool batched,
                                 const SharedMemory& shared_memory) {
  const std::string_view name = input.name;
  if (input.datatype != DTypeName(port.dtype)) {
    return BadRequest("unexpected datatype for input ", Quoted(name), ": expected ",
                      DTypeName(port.dtype), ", got ", Quoted(input.datatype));
  }
  Dims shape = input.shape;
  if (IsScalarAsVector(port, shape, batched)) shape.pop_back();
  if (!Matches(port.dims, shape) || std::ranges::any_of(shape, [](int64_t n) { return n < 0; })) {
    return BadRequest("unexpected shape for input ", Quoted(name), ": expected ",
                      ShapeText(port.dims), ", got ", ShapeText(input.shape));
  }
  const int64_t elements = ElementCount(shape);
  if (elements > kMaxElements ||
      std::ranges::any_of(shape, [](int64_t n) { return n > kMaxElements; })) {
    return BadRequest("input ", Quoted(name), " of shape ", ShapeText(shape), " has over ",
                      kMaxElements, " elements");
  }

  Tensor tensor{.dtype = port.dtype, .dims = port.ToModel(shape)};
  ABSL_ASSIGN_OR_RETURN(auto range, shared_memory.Find(input.parameters),
                        _.SetPrepend() << "input " << Quoted(name) << ": ");
  if (range && input.data) {
    return BadRequest("input ", Quoted(name), " has both data and shared memory");
  }
  if (range) {
    tensor.bytes = range->bytes;
    tensor.owner = std::move(range->mapping);
  } else if (input.data) {
    tensor.bytes = *input.data;
  }
  const int64_t size = elements * SizeOf(port.dtype);
  if (std::ssize(tensor.bytes) != size) {
    return BadRequest("input byte size mismatch for input ", Quoted(name), ": expected ", size,
                      " bytes for ", elements, " elements of ", input.datatype, " in shape ",
                      ShapeText(input.shape), ", got ", tensor.bytes.size());
  }
  return tensor;
}

// The input that a body with nothing but tensor bytes stands for.
absl::StatusOr<RequestInput> DescribeRawBody(std::span<const std::byte> body,
                                             const Interface& interface) {
  if (interface.inputs.size() != 1) {
    return BadRequest("a raw request needs a model with one input, and this has ",
                      interface.inputs.size());
  }
  const Port& port = interface.inputs[0];
  Dims shape = port.dims;
  if (interface.max_batch_size > 0) shape[0] = 1;
  if (std::ranges::count(shape, -1) > 1) {
    return BadRequest("a raw request needs an input with at most one variable size, and ",
                      Quoted(port.name), " has shape ", ShapeText(port.dims));
  }
  if (const auto variable = std::ranges::find(shape, -1); variable != shape.end()) {
    *variable = 1;
    *variable = std::ssize(body) / SizeOf(port.dtype) / std::max<int64_t>(ElementCount(shape), 1);
  }
  return RequestInput{.name = port.name,
                      .datatype = std::string(DTypeName(port.dtype)),
                      .shape = std::move(shape),
                      .data = body};
}

absl::Status CountRows(const Interface& interface, Job& job) {
  if (interface.max_batch_size == 0 || job.inputs.empty()) return absl::OkStatus();
  const Port& first = interface.inputs[0];
  const int64_t rows = job.inputs[first.index].dims[0];
  for (const Port& port : interface.inputs) {
    const int64_t own_rows = job.inputs[port.index].dims[0];
    if (own_rows == rows) continue;
    if (!interface.limits_requests) return absl::OkStatus();  // The model may broadcast.
    return BadRequest("input ", Quoted(port.name), " has batch size ", own_rows, ", but ",
                      Quoted(first.name), " has ", rows);
  }
  if (interface.limits_requests && rows > interface.max_batch_size) {
    return BadRequest("inference request batch-size must be <= ", interface.max_batch_size,
                      ", and input ", Quoted(first.name), " has ", rows);
  }
  job.has_rows = rows > 0;
  job.rows = std::max<int64_t>(rows, 1);
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadScheduling(const InferRequest& request, Job& job) {
  for (const auto& [key, value] : request.parameters.entries()) {
    if (key.starts_with("triton_") && key != "triton_enable_empty_final_response") {
      return BadRequest("parameter ", Quoted(key), " is reserved");
    }
  }
  ABSL_ASSIGN_OR_RETURN(const auto priority, request.parameters.Count("priority"));
  ABSL_ASSIGN_OR_RETURN(const auto timeout, request.parameters.Count("timeout"));
  job.priority = priority.value_or(0);
  if (timeout > 0U) job.timeout = job.arrival + Microseconds(*timeout);
  job.deadline = request.deadline;
  job.cancelled = &request.cancelled;
  job.spare_thread = request.spare_thread;
  return absl::OkStatus();
}

absl::Status BindInputs(const InferRequest& request, const Interface& interface,
                        const SharedMemory& shared_memory, Job& job) {
  std::span<const RequestInput> inputs = request.inputs;
  RequestInput raw;
  if (request.raw_body) {
    ABSL_ASSIGN_OR_RETURN(raw, DescribeRawBody(*request.raw_body, interface));
    inputs = {&raw, 1};
  }
  job.inputs.resize(interface.inputs.size());
  std::vector<bool> bound(interface.inputs.size());
  for (const RequestInput& input : inputs) {
    ABSL_ASSIGN_OR_RETURN(const Port* port, FindPort(interface.inputs, input.name, "input"));
    if (bound[port->index]) return BadRequest("input ", Quoted(input.name), " is given twice");
    bound[port->index] = true;
    ABSL_ASSIGN_OR_RETURN(job.inputs[port->index],
                          BindInput(input, *port, interface.max_batch_size > 0, shared_memory));
  }
  for (const Port& port : interface.inputs) {
    if (bound[port.index]) continue;
    return BadRequest("input ", Quoted(port.name), " is missing: expected ", DTypeName(port.dtype),
                      " of shape ", ShapeText(port.dims));
  }
  return CountRows(interface, job);
}

absl::StatusOr<std::vector<OutputPlan>> PlanOutputs(const InferRequest& request,
                                                    const Interface& interface,
                                                    const SharedMemory& shared_memory) {
  std::vector<OutputPlan> plans;
  if (request.outputs.empty()) {
    for (const Port& port : interface.outputs) plans.push_back({.port = &port});
  }
  for (const RequestedOutput& output : request.outputs) {
    OutputPlan plan{.requested = &output};
    ABSL_ASSIGN_OR_RETURN(plan.port, FindPort(interface.outputs, output.name, "output"));
    if (std::ranges::contains(plans, plan.port, &OutputPlan::port)) {
      return BadRequest("output ", Quoted(output.name), " is requested twice");
    }
    ABSL_ASSIGN_OR_RETURN(const auto classes, output.parameters.Count("classification"));
    ABSL_ASSIGN_OR_RETURN(plan.destination, shared_memory.Find(output.parameters),
                          _.SetPrepend() << "output " << Quoted(output.name) << ": ");
    plan.classes = classes.value_or(0);
    if (plan.classes > 0 && plan.destination) {
      return BadRequest("output ", Quoted(output.name),
                        " cannot have both classification and shared memory");
    }
    plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace inferd::server
