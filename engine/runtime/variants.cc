#include "engine/runtime/variants.h"

#include <malloc.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/compile.h"
#include "engine/runtime/context.h"
#include "engine/runtime/samples.h"
#include "engine/runtime/saved_variants.h"
#include "engine/runtime/symbols.h"

namespace inferd {
namespace {

constexpr std::string_view kKind = "variants";
constexpr size_t kMostSaved = 8;  // Each lengthens the next load.

bool Suits(const Variant& variant, const Need& need) {
  if (need.without_fp16 ? variant.program->options.fp16 : variant.is_fallback) return false;
  std::optional<Symbols> symbols = Symbols::Foresee(*variant.program, need.dims, need.inputs);
  return symbols && symbols->Assume(need.reads);
}

// If a guess is wrong about a size that the host can read, the reads up to that one.
std::optional<std::vector<int64_t>> FindWrongGuess(const Program& program, const Need& need) {
  const std::optional<Symbols> symbols = Symbols::Foresee(program, need.dims, need.inputs);
  if (!symbols || !symbols->needs_other_program() || symbols->reads().size() <= need.reads.size()) {
    return std::nullopt;
  }
  return symbols->reads();
}

// For variants that are built only in case they are needed.
absl::Status KeepDeviceFailure(const absl::Status& status) {
  return IsDeviceFailure(status) ? status : absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> Variant::BytesFor(std::span<const Dims> dims) const {
  std::vector<int64_t> key;
  for (const Dims& each : dims) key.insert(key.end(), each.begin(), each.end());
  {
    const MutexLock lock(mutex_);
    if (const auto it = known_bytes_.find(key); it != known_bytes_.end()) return it->second;
  }
  const std::optional<Symbols> symbols = Symbols::Foresee(*program, dims);
  if (!symbols) return absl::InternalError("a program does not take the sizes it was built for");
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, RunBytes(*program, symbols->values()));
  constexpr size_t kMostKnown = 1024;
  const MutexLock lock(mutex_);
  if (known_bytes_.size() == kMostKnown) known_bytes_.clear();
  return known_bytes_[std::move(key)] = bytes;
}

ProgramOptions OptionsFor(const Target& target, Precision precision) {
  const bool fp16 = precision == Precision::kFp16;
  const bool tf32 = precision == Precision::kTf32 && target.MultipliesBf16AndTf32();
  return {.target = target,
          .fp16 = fp16,
          .tf32 = tf32,
          .split_fp32_products = !fp16 && !tf32 && target.MultipliesBf16AndTf32(),
          .chains = target.PrefersChains()};
}

Variants::Variants(std::shared_ptr<OnnxModel> model, std::string identity, Accelerator* accelerator,
                   const ModelOptions& options, Mode mode)
    : model_(std::move(model)),
      identity_(absl::StrCat(identity, "\n", static_cast<int>(options.precision))),
      accelerator_(accelerator),
      options_(options),
      mode_(mode) {}

absl::StatusOr<std::shared_ptr<const Variant>> Variants::Load() {
  const MutexLock lock(build_mutex_);
  const TuningBudget tuning{options_.tune_time, absl::Now() + options_.tune_time, options_.tuning};
  std::shared_ptr<const Variant> example;
  const auto consider = [&](const std::shared_ptr<const Variant>& variant) {
    if (example == nullptr && !variant->is_dead_end() && !variant->is_fallback) example = variant;
  };

  if (const absl::StatusOr<Graph> graph = model_->LowerWithGuessedSizes(); graph.ok()) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Program> program, Plan(*graph, false));
    ABSL_ASSIGN_OR_RETURN(
        const auto guessed,
        Finish(*graph, std::move(program), {InputDims(*graph, graph->examples)}, false, tuning));
    consider(guessed);
    // A batch of one is the commonest, and the likeliest to have guards of its own.
    if (!accelerator_->info().is_cpu) {
      const std::vector<Dims> lone = DimsAtBatch(*graph, 1);
      ABSL_RETURN_IF_ERROR(KeepDeviceFailure(FindOrBuild({lone}, tuning).status()));
    }
  } else if (!absl::IsFailedPrecondition(graph.status())) {
    return graph.status();
  }
  for (const std::vector<Dims>& dims : options_.tuning_shapes) {
    ABSL_ASSIGN_OR_RETURN(const auto variant, FindOrBuild({dims}, tuning));
    consider(variant);
  }
  const std::string saved = accelerator_->context().disk.Get(kKind, identity_).value_or("");
  for (const SavedVariant& old : ParseSavedVariants(saved)) {
    const Built variant =
        FindOrBuild({old.example.input_dims, old.example.read_sizes, old.without_fp16}, tuning);
    ABSL_RETURN_IF_ERROR(KeepDeviceFailure(variant.status()));
    if (variant.ok()) consider(*variant);
  }
  return example;
}

std::shared_ptr<const Variant> Variants::Find(const Need& need) const {
  const MutexLock lock(mutex_);
  const auto it = std::ranges::find_if(variants_, [&](const auto& v) { return Suits(*v, need); });
  if (it == variants_.end()) return nullptr;
  std::rotate(variants_.begin(), it, it + 1);
  return variants_.front();
}

absl::StatusOr<std::shared_ptr<const Variant>> Variants::Get(const Need& need) {
  if (std::shared_ptr<const Variant> variant = Find(need)) return variant;
  for (const Dims& dims : need.dims) {
    if (std::ranges::any_of(dims, [](int64_t size) { return size < 0; })) {
      return absl::InvalidArgumentError("an input has a negative size");
    }
    if (ElementCount(dims) > kMaxElements) {
      return absl::ResourceExhaustedError(
          absl::StrCat("an input has more than the limit of ", kMaxElements, " elements"));
    }
  }
  const MutexLock lock(build_mutex_);
  // Timing kernels beside live requests would slow those and mislead the tuner.
  ABSL_ASSIGN_OR_RETURN(auto variant, FindOrBuild(need, {.options = options_.tuning}));
  if (mode_ != kReference) Save();
  return variant;
}

Variants::Built Variants::FindOrBuild(Need need, const TuningBudget& tuning) {
  Example example{{need.dims.begin(), need.dims.end()}, {need.reads.begin(), need.reads.end()}};
  while (true) {
    need.reads = example.read_sizes;
    if (std::shared_ptr<const Variant> variant = Find(need)) return variant;
    ABSL_ASSIGN_OR_RETURN(const Graph graph, Lower(example));
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Program> program, Plan(graph, need.without_fp16));
    if (std::optional<std::vector<int64_t>> reads = FindWrongGuess(*program, need)) {
      example.read_sizes = *std::move(reads);
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, RunBytes(*program, graph.examples));
    if (program->reads.empty()) {
      ABSL_RETURN_IF_ERROR(accelerator_->context().allocator.CheckPossible(bytes));
    }
    return Finish(graph, std::move(program), std::move(example), need.without_fp16, tuning);
  }
}

// A client that sends a wrong shape tends to send it again, and lowering is slow.
absl::StatusOr<Graph> Variants::Lower(const Example& example) {
  std::string key = SavedVariant{example}.ToString();
  if (const auto it = refusals_.find(key); it != refusals_.end()) return it->second;
  absl::StatusOr<Graph> graph = model_->Lower(example);
  if (absl::IsInvalidArgument(graph.status())) {
    constexpr size_t kMostRefusals = 64;
    if (refusals_.size() == kMostRefusals) refusals_.clear();
    refusals_[std::move(key)] = graph.status();
  }
  return graph;
}

absl::StatusOr<std::unique_ptr<Program>> Variants::Plan(const Graph& graph,
                                                        bool without_fp16) const {
  const Precision precision =
      without_fp16 || !weights_fit_fp16_ ? Precision::kModel : options_.precision;
  ProgramOptions options = OptionsFor({accelerator_->info(), accelerator_->unit()}, precision);
  if (mode_ != kFastest) options.split_fp32_products = false;
  if (mode_ == kReference) options.chains = false;
  return PlanProgram(graph, options);
}

Variants::Built Variants::Finish(const Graph& graph, std::unique_ptr<Program> program,
                                 Example example, bool is_fallback, const TuningBudget& tuning) {
  const absl::Cleanup give_back_host_memory = [&] {
    model_->ReleaseHostMemory();
    malloc_trim(0);
  };
  DeviceContext& context = accelerator_->context();
  const auto compile = [&] {
    // A CPU driver compiles too slowly for more size classes than are asked for.
    const bool spread = !accelerator_->info().is_cpu && mode_ != kReference;
    return CompileProgram(context, weights_,
                          {ChooseSamples(*program, options_.tuning_shapes, spread), tuning},
                          *program);
  };
  absl::Status status = compile();
  if (absl::IsOutOfRange(status) && program->options.fp16) {
    context.warn("a model has weights beyond the range of fp16, and keeps its own precision");
    weights_fit_fp16_ = false;
    ABSL_ASSIGN_OR_RETURN(program, Plan(graph, true));
    status = compile();
  }
  ABSL_RETURN_IF_ERROR(status);

  auto variant = std::make_shared<Variant>();
  variant->example = std::move(example);
  variant->is_fallback = is_fallback;
  variant->program = std::move(program);
  variant->batching = variant->is_dead_end()
                          ? BatchVerdict{BatchVerdict::kUnproven, "its shapes depend on its data"}
                          : ProveBatching(graph);
  Insert(variant);
  return variant;
}

void Variants::Insert(std::shared_ptr<const Variant> variant) {
  std::shared_ptr<const Variant> evicted;  // Freed after the lock is.
  const MutexLock lock(mutex_);
  variants_.insert(variants_.begin(), std::move(variant));
  if (std::ssize(variants_) > std::max(options_.max_variants, 1)) {
    evicted = std::move(variants_.back());
    variants_.pop_back();
  }
}

void Variants::Save() const {
  std::vector<std::string> lines;
  {
    const MutexLock lock(mutex_);
    for (const auto& variant : variants_) {
      if (variant->is_dead_end() || lines.size() == kMostSaved) continue;
      lines.push_back(SavedVariant{variant->example, variant->is_fallback}.ToString());
    }
  }
  std::string text;
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) text += *line;
  accelerator_->context().Remember(kKind, identity_, text);
}

}  // namespace inferd
