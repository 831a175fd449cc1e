#include "engine/kernels/emitter.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/graph/views.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

bool IsNarrowed(Value node, DType type) {
  return node->dtype == DType::kF32 && type == DType::kF16;
}
bool IsBiased(Value node, DType type) { return node->dtype == DType::kF32 && type == kBiasedF32; }

ScalarMath::Accuracy AccuracyOf(const Step& step) {
  // A model's own fp16 keeps full accuracy: its users compare to the last place.
  const auto is_narrowed = [](const Stored& output) {
    return IsNarrowed(output.node, output.dtype);
  };
  const auto is_statistic = [&](const Stored& output) {
    return step.kind == Step::kMatMul &&
           (output.node->Is<op::Reduce>() || HasElementPerRow(output.node, step.anchor));
  };
  const bool narrowed = std::ranges::any_of(step.outputs, is_narrowed) &&
                        std::ranges::all_of(step.outputs, [&](const Stored& output) {
                          return is_narrowed(output) || is_statistic(output);
                        });
  // What follows from operands that were rounded to fp16 is no more accurate, however it is stored.
  const bool multiplies_rounded =
      step.kind == Step::kMatMul && IsNarrowed(step.anchor->inputs[0], step.operand_type);
  return (narrowed || multiplies_rounded) && !step.at_load ? ScalarMath::Accuracy::kHalf
                                                           : ScalarMath::Accuracy::kSingle;
}

std::string BufferName(size_t index) { return absl::StrCat("b", index); }

std::string Zero(DType type) {
  return Literal(Tensor::FromInts(type, {}, std::array<int64_t, 1>{}));
}

// Null stands for zero.
bool IsZero(Value fill) {
  if (fill == nullptr) return true;
  const Tensor* uniform = AsUniform(fill);
  return uniform != nullptr &&
         std::ranges::all_of(uniform->bytes, [](std::byte b) { return b == std::byte{0}; });
}

Value FillOf(Value view) { return view->inputs.size() > 1 ? view->inputs[1] : nullptr; }

// The elements of its source that a view reads.
Elements Source(const Elements& elements) {
  const op::View& view = *elements.node->As<op::View>();
  Elements source{elements.node->inputs[0], {}, elements.width, elements.conditions};
  for (const Expr& e : view.index) source.coords.push_back(e.At(elements.coords));
  for (const Expr& e : view.conditions) source.conditions.push_back(e.At(elements.coords));
  return source;
}

// A condition without the lane that is equivalent for every lane, if there is one.
std::optional<Expr> ForAllLanes(const Expr& condition, int width) {
  if (!condition.HasVariable(kLaneId)) return condition;
  if (IsNonNegative(condition)) return Expr(0);
  const Expr first = AtLane(condition, 0);
  const Expr slope = condition - first;
  if (slope != Lane(width) && slope != -Lane(width)) return std::nullopt;
  const Expr least = slope == Lane(width) ? first : AtLane(condition, width - 1);
  return ExactDiv(least, width) ? std::optional(least) : std::nullopt;
}

std::optional<std::vector<Expr>> ForAllLanes(std::span<const Expr> conditions, int width) {
  std::vector<Expr> shared;
  for (const Expr& condition : conditions) {
    const std::optional<Expr> same = ForAllLanes(condition, width);
    if (!same) return std::nullopt;
    shared.push_back(*same);
  }
  return shared;
}

// Tells apart elements that have no conditions.
std::string KeyOf(const Elements& elements) {
  std::string key = absl::StrCat(elements.node->id, "x", elements.width);
  for (const Expr& coord : elements.coords) absl::StrAppend(&key, ",", coord.hash());
  return key;
}

Elements OneLane(const Elements& elements, int lane) {
  return {elements.node, AtLane(elements.coords, lane), 1, AtLane(elements.conditions, lane)};
}

}  // namespace

Elements Elements::At(Value node, const Expr& first, int width) {
  return {node, Unflatten(first + Lane(width), node->shape), width};
}

Emitter::Emitter(const Step& step, const DeviceInfo& device, const Tiling& tiling,
                 const Expr& groups)
    : step_(step),
      device_(device),
      code_(tiling.threads),
      math_(AccuracyOf(step)),
      memory_(&code_, &math_),
      faults_(&code_),
      group_(code_.Index("GROUP_ID", groups)) {
  launch_.groups = groups;
  code_.source().chained = tiling.chained;
  if (!step.at_load && UsePtx()) PrefetchWeights();
  if (step.kind != Step::kMatMul) AwaitEarlierSteps();
}

void Emitter::AwaitEarlierSteps() {
  if (code_.source().chained && !std::exchange(awaited_, true)) code_.Wait("AWAIT_EARLIER();");
}

bool Emitter::UsePtx() {
  if (!device_.Has(Extension::kPtx)) return false;
  code_.source().extension = std::max(code_.source().extension, Extension::kPtx);
  return true;
}

int Emitter::Preload(const Elements& elements, Value bound, bool constants) {
  if (!UsePtx()) return 0;
  const size_t before = preloaded_.size();
  absl::flat_hash_set<std::string> seen;
  for (std::vector<Elements> pending = {elements}; !pending.empty();) {
    const Elements source = SeeThroughViews(pending.back());
    pending.pop_back();
    if (source.node->is_constant && !constants) continue;
    if (source.node == bound || !source.conditions.empty()) continue;
    if (!seen.insert(KeyOf(source)).second) continue;
    if (const std::optional<Address> address = InputAddress(source)) {
      for (std::string& word : memory_.Preload(*address)) preloaded_.insert(std::move(word));
    } else if (source.node->Is<op::Map>()) {
      for (const Value input : source.node->inputs)
        pending.push_back({input, source.coords, source.width});
    }
  }
  return static_cast<int>(preloaded_.size() - before);
}

// Weights are seldom in the cache, and a short kernel would wait for each part of them in turn.
void Emitter::PrefetchWeights() {
  constexpr int kLineBytes = 128;
  for (size_t i = 0; i < step_.inputs.size(); ++i) {
    const Stored& input = step_.inputs[i];
    const int64_t bytes = input.node->size().constant() * SizeOf(input.dtype);
    // Outside a product, a large constant is a table of which little is read. A product by itself
    // does better to ask for its first tiles before the rest.
    const bool has_time = step_.kind == Step::kMatMul && code_.source().chained;
    if (!input.node->is_constant || bytes > (has_time ? 16 << 20 : 64 << 10)) continue;
    const Expr lines = CeilDiv(bytes, kLineBytes);
    code_.For(
        group_ * code_.threads() + code_.thread(), lines, launch_.groups * code_.threads(), lines,
        [&](const Expr& line) {
          code_.Line(R"(asm volatile("prefetch.global.L2 [%%0];" : : "l"(%s + %s));)",
                     BufferName(i), code_.Int(line * kLineBytes));
        },
        "NO_UNROLL");
  }
}

std::optional<Address> Emitter::InputAddress(const Elements& elements) const {
  const auto input = std::ranges::find(step_.inputs, elements.node, &Stored::node);
  if (input == step_.inputs.end()) return std::nullopt;
  return Address{BufferName(input - step_.inputs.begin()), input->dtype,
                 Flatten(elements.coords, elements.node->shape), elements.width};
}

Elements Emitter::SeeThroughViews(Elements elements) const {
  while (elements.node->Is<op::View>() && IsZero(FillOf(elements.node)) &&
         !std::ranges::contains(step_.inputs, elements.node, &Stored::node)) {
    elements = Source(elements);
  }
  return elements;
}

Lanes Emitter::Compute(const Elements& elements) {
  if (!elements.conditions.empty()) return ComputeWhere(SeeThroughViews(elements), nullptr);
  if (const auto bound = bound_.find(elements.node); bound != bound_.end()) {
    return bound->second.size() == 1 ? Lanes(elements.width, bound->second[0]) : bound->second;
  }
  return code_.Memoize(KeyOf(elements), [&] { return ComputeNode(elements); });
}

Lanes Emitter::Load(const Address& address, Value node, const std::string& test) {
  Lanes values = memory_.Load(address, test);
  if (!IsBiased(node, address.dtype)) return values;
  for (std::string& value : values) {
    value = code_.Let("float", absl::StrFormat("AS_FLOAT(%s - %du)", value, kTf32Bias));
  }
  return values;
}

// Makes values of `node` ready to be packed as `type`.
Lanes Emitter::Encode(const Lanes& values, Value node, DType type) {
  // A mask's infinities fit fp16. Elsewhere they are too rare to be worth telling apart.
  if (IsNarrowed(node, type)) {
    faults_.CheckNarrowing(values, /*allow_infinities=*/step_.kind == Step::kElementwise);
  }
  if (!IsBiased(node, type)) return values;
  Lanes bits;
  for (const std::string& value : values) {
    // The bias would carry out of the largest NaNs.
    bits.push_back(code_.Var(
        "uint",
        absl::StrFormat("(isnan(%1$s) ? 0x7fc00000u : AS_UINT(%1$s)) + %2$du", value, kTf32Bias)));
  }
  return bits;
}

Lanes Emitter::ComputeEachLane(const Elements& elements) {
  Lanes values;
  for (int lane = 0; lane < elements.width; ++lane) {
    values.push_back(Compute(OneLane(elements, lane))[0]);
  }
  return values;
}

Lanes Emitter::ComputeWhere(const Elements& elements, Value fill) {
  Lanes values;
  const std::optional<std::vector<Expr>> conditions =
      ForAllLanes(elements.conditions, elements.width);
  if (!conditions) {
    for (int lane = 0; lane < elements.width; ++lane) {
      values.push_back(ComputeWhere(OneLane(elements, lane), fill)[0]);
    }
    return values;
  }

  const Elements inside{elements.node, elements.coords, elements.width};
  const std::string test = code_.Test(*conditions);
  if (test.empty()) return Compute(inside);

  const std::string_view type = RegisterType(elements.node->dtype);
  const std::string outside = fill != nullptr ? Compute({fill, Shape(fill->shape.size(), 0)})[0]
                                              : Zero(elements.node->dtype);
  if (const std::optional<Address> address = InputAddress(inside)) {
    // A bare predicated load lets the compiler keep several in flight.
    values = Load(*address, inside.node, test);
    if (IsZero(fill) && !IsBiased(inside.node, address->dtype)) return values;
    for (std::string& value : values) {
      value = code_.Let(type, absl::StrFormat("%s ? %s : %s", test, value, outside));
    }
    return values;
  }
  for (int lane = 0; lane < elements.width; ++lane) values.push_back(code_.Var(type, outside));
  code_.If(test, [&] { Assign(values, Compute(inside)); });
  return values;
}

Lanes Emitter::ComputeNode(const Elements& elements) {
  const Value node = elements.node;
  if (const std::optional<Address> address = InputAddress(elements)) return Load(*address, node);
  if (node->Is<op::Map>()) return ComputeMap(elements);
  if (node->Is<op::View>()) return ComputeWhere(Source(elements), FillOf(node));
  if (node->Is<op::Concat>()) return ComputeConcat(elements, 0, 0);
  if (node->Is<op::Gather>()) return ComputeGather(elements);

  Lanes values(elements.width);
  if (const auto* iota = node->As<op::Iota>()) {
    const Expr value = iota->value.At(elements.coords);
    for (int lane = 0; lane < elements.width; ++lane) {
      values[lane] =
          code_.Let("i64", absl::StrCat("CAST(i64, ", code_.Int(AtLane(value, lane)), ")"));
    }
    return values;
  }
  // The schedule leaves nothing else to compute but constants of at most one element.
  const Tensor* uniform = AsUniform(node);
  std::ranges::fill(values, uniform != nullptr ? Literal(*uniform) : Zero(node->dtype));
  return values;
}

Lanes Emitter::ComputeMap(const Elements& elements) {
  const Value node = elements.node;
  std::vector<Lanes> inputs;
  for (const Value input : node->inputs) {
    inputs.push_back(Compute({input, elements.coords, elements.width}));
  }
  if (node->Is(Fn::kCopy)) return inputs[0];
  Lanes values;
  for (int lane = 0; lane < elements.width; ++lane) {
    std::vector<std::string> operands;
    for (const Lanes& input : inputs) operands.push_back(input[lane]);
    values.push_back(code_.Let(
        RegisterType(node->dtype),
        math_.Apply(node->As<op::Map>()->fn, node->dtype, node->inputs.back()->dtype, operands)));
  }
  return values;
}

Lanes Emitter::ComputeConcat(const Elements& elements, size_t first_part, const Expr& start) {
  const int axis = elements.node->As<op::Concat>()->axis;
  Elements part{elements.node->inputs[first_part], elements.coords, elements.width};
  part.coords[axis] = part.coords[axis] - start;
  const Expr end = start + part.node->shape[axis];
  const Expr room = end - 1 - elements.coords[axis];
  if (first_part + 1 == elements.node->inputs.size() || IsNonNegative(room)) return Compute(part);
  if (IsNonNegative(-room - 1)) return ComputeConcat(elements, first_part + 1, end);

  const std::optional<Expr> inside = ForAllLanes(room, elements.width);
  if (!inside) return ComputeEachLane(elements);
  const std::string test = code_.Test({{*inside}});
  if (test.empty()) return Compute(part);
  const DType type = elements.node->dtype;
  Lanes values;
  for (int i = 0; i < elements.width; ++i)
    values.push_back(code_.Var(RegisterType(type), Zero(type)));
  code_.If(test, [&] { Assign(values, Compute(part)); });
  code_.If(absl::StrCat("!(", test, ")"),
           [&] { Assign(values, ComputeConcat(elements, first_part + 1, end)); });
  return values;
}

Lanes Emitter::ComputeGather(const Elements& elements) {
  const Value node = elements.node;
  const auto indices = std::span(node->inputs).subspan(1);
  // Lanes stay together, as along a row of an embedding table, if they share their indices.
  for (const Value index : indices) {
    const Elements source = SeeThroughViews({index, elements.coords, elements.width});
    const auto has_lane = [](const Expr& e) { return e.HasVariable(kLaneId); };
    if (std::ranges::any_of(source.coords, has_lane) ||
        std::ranges::any_of(source.conditions, has_lane)) {
      return ComputeEachLane(elements);
    }
  }
  const Value data = node->inputs[0];
  return Compute({data,
                  Indirect(node->As<op::Gather>()->index, indices, data->shape, elements.coords),
                  elements.width});
}

std::vector<Expr> Emitter::Indirect(std::span<const std::optional<Expr>> index,
                                    std::span<const Value> indices, const Shape& shape,
                                    std::span<const Expr> coords) {
  std::vector<Expr> reached;
  size_t next = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (const std::optional<Expr>& direct = index[axis]) {
      reached.push_back(direct->At(coords));
      continue;
    }
    const Value tensor = indices[next++];
    const std::string_view type = RegisterType(tensor->dtype);
    const std::string given = Compute({tensor, AtLane(coords, 0)})[0];
    const std::string extent = code_.Int(shape[axis]);
    const std::string valid =
        code_.Let("bool", absl::StrFormat("%1$s >= CAST(%2$s, -%3$s) && %1$s < CAST(%2$s, %3$s)",
                                          given, type, extent));
    faults_.CheckIndex(valid);
    const std::string signed_index =
        code_.Let("int", absl::StrFormat("%s ? CAST(int, %s) : 0", valid, given));
    reached.push_back(code_.Index(
        absl::StrFormat("%1$s < 0 ? %1$s + %2$s : %1$s", signed_index, extent), shape[axis]));
  }
  return reached;
}

std::vector<Located> Emitter::Locate(const Elements& elements, DType type,
                                     const std::vector<Expr>& branch) {
  const Elements source = SeeThroughViews(elements);
  if (const std::optional<Address> address = InputAddress(source)) {
    const std::optional<std::vector<Expr>> test = ForAllLanes(source.conditions, source.width);
    const std::optional<std::vector<Expr>> taken = ForAllLanes(branch, source.width);
    if (address->dtype != type || address->VectorBytes() == 0 || !test || !taken) return {};
    return {{*address, code_.Test(*test), code_.Test(*taken)}};
  }
  const auto* concat = source.node->As<op::Concat>();
  if (concat == nullptr) return {};
  std::vector<Located> places;
  Elements part = source;
  Expr& position = part.coords[concat->axis];
  for (size_t i = 0; i < source.node->inputs.size(); ++i) {
    part.node = source.node->inputs[i];
    const Expr& length = part.node->shape[concat->axis];
    std::vector<Expr> inside = branch;
    if (i > 0) inside.push_back(position);
    if (i + 1 < source.node->inputs.size()) inside.push_back(length - 1 - position);
    const std::vector<Located> more = Locate(part, type, inside);
    if (more.empty()) return {};
    places.insert(places.end(), more.begin(), more.end());
    position = position - length;
  }
  return places;
}

Words Emitter::ComputeWords(const Elements& elements, DType type) {
  const std::vector<Located> places = Locate(elements, type);
  if (places.empty()) return memory_.Pack(type, Encode(Compute(elements), elements.node, type));
  if (places.size() == 1) return memory_.LoadWords(places[0].address, places[0].test);
  Words words(elements.width * SizeOf(type) / 4);
  for (std::string& word : words) word = code_.Var("uint", "0u");
  for (const Located& place : places) {
    code_.If(place.branch, [&] { Assign(words, memory_.LoadWords(place.address, place.test)); });
  }
  return words;
}

void Emitter::Bind(Value node, const Lanes& values) {
  Lanes copies;
  for (const std::string& value : values) {
    copies.push_back(code_.Var(RegisterType(node->dtype), value));
  }
  bound_[node] = std::move(copies);
}

std::string Emitter::Combine(Fn fn, DType type, const std::string& a, const std::string& b) {
  return math_.Apply(fn, type, type, {{a, b}});
}

void Emitter::Assign(const Lanes& variables, const Lanes& values) {
  for (size_t i = 0; i < values.size(); ++i) code_.Line("%s = %s;", variables[i], values[i]);
}

Address Emitter::OutputAddress(int output, const Expr& first, int width) const {
  return {BufferName(step_.inputs.size() + output), step_.outputs[output].dtype,
          first + Lane(width), width};
}

void Emitter::Store(int output, const Expr& first, const Lanes& values) {
  const Stored& stored = step_.outputs[output];
  memory_.Store(OutputAddress(output, first, static_cast<int>(values.size())),
                Encode(values, stored.node, stored.dtype));
}

void Emitter::StoreOutputs(std::span<const int> outputs, const Expr& first, int width,
                           const std::string& test) {
  if (outputs.empty()) return;
  std::vector<Lanes> values;
  for (const int output : outputs) {
    values.push_back(Compute(Elements::At(step_.outputs[output].node, first, width)));
  }
  code_.If(test, [&] {
    for (size_t i = 0; i < outputs.size(); ++i) Store(outputs[i], first, values[i]);
  });
}

std::vector<int> Emitter::AllOutputs() const {
  std::vector<int> outputs(step_.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return outputs;
}

std::pair<std::string, std::string> Emitter::UseScratch(const Expr& bytes) {
  launch_.uses_faults = true;
  launch_.scratch_bytes = bytes;
  const size_t faults = step_.inputs.size() + step_.outputs.size();
  return {BufferName(faults + 1), BufferName(faults + 2)};
}

Launch Emitter::Finish(std::string_view name) {
  const size_t tensors = step_.inputs.size() + step_.outputs.size();
  launch_.uses_faults |= faults_.Report(BufferName(tensors));
  launch_.scalars = code_.Finish();
  launch_.source = std::move(code_.source());
  launch_.source.name = name;
  launch_.source.functions.insert(0, math_.Definitions());
  launch_.source.num_buffers = static_cast<int>(tensors) + (launch_.uses_faults ? 1 : 0) +
                               (launch_.scratch_bytes == 0 ? 0 : 2);
  return std::move(launch_);
}

}  // namespace inferd
