#include "engine/runtime/tuner.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/describe.h"
#include "engine/runtime/disk_cache.h"
#include "engine/runtime/kernel_cache.h"
#include "engine/runtime/parallel.h"
#include "engine/runtime/test_bench.h"

namespace inferd {
namespace {

constexpr std::string_view kChoiceKind = "tiling";
constexpr std::string_view kEffortKind = "effort";

// Choices that are the same question, as in the layers of a transformer.
struct Job {
  std::string key;
  std::vector<Choice*> choices;
  double priority = 0;
  std::vector<absl::StatusOr<Candidate>> candidates;

  void Decide(size_t tiling) const {
    for (Choice* choice : choices) choice->chosen = tiling;
  }
};

std::string KeyOf(const Choice& choice) {
  const std::span<const int64_t> symbols = choice.sample->symbols;
  std::string key =
      absl::StrCat(DigestOf(choice.first->source), " ", choice.first->groups.Evaluate(symbols));
  for (const Expr& scalar : choice.first->scalars) {
    absl::StrAppend(&key, " ", scalar.Evaluate(symbols));
  }
  for (const Tiling& tiling : choice.tilings) absl::StrAppend(&key, "/", DescribeTiling(tiling));
  return key;
}

// Proportional to a task's time on a typical GPU. It only orders the work.
double EstimateCost(const Choice& choice) {
  constexpr double kBytesPerLaunch = 5e6;
  return kBytesPerLaunch +
         Binding(*choice.program, choice.sample->symbols).EstimateCost(*choice.task);
}

// A job's priority is its share of each sample's run, so that small batches get their turn.
std::vector<Job> GatherJobs(std::span<Choice* const> choices) {
  std::vector<double> costs;
  absl::flat_hash_map<const Sample*, double> totals;
  for (const Choice* choice : choices) {
    totals[choice->sample] += costs.emplace_back(EstimateCost(*choice));
  }
  std::vector<Job> jobs;
  absl::flat_hash_map<std::string, size_t> job_of_key;
  for (size_t i = 0; i < choices.size(); ++i) {
    const Sample* sample = choices[i]->sample;
    if (choices[i]->tilings.size() < 2 || sample->importance == 0) continue;
    const auto [it, is_new] = job_of_key.try_emplace(KeyOf(*choices[i]), jobs.size());
    if (is_new) jobs.push_back({it->first});
    jobs[it->second].choices.push_back(choices[i]);
    jobs[it->second].priority += sample->importance * costs[i] / totals[sample];
  }
  std::ranges::stable_sort(jobs, std::greater(), &Job::priority);
  return jobs;
}

bool Recall(const DiskCache& disk, const Job& job) {
  const std::optional<std::string> saved = disk.Get(kChoiceKind, job.key);
  size_t tiling = 0;
  if (!saved || !absl::SimpleAtoi(*saved, &tiling)) return false;
  if (tiling >= job.choices.front()->tilings.size()) return false;
  job.Decide(tiling);
  return true;
}

// Returns the first jobs, whose candidates were all begun by the deadline.
std::span<Job> CompileCandidates(DeviceContext& context, std::span<Job> jobs, absl::Time deadline) {
  std::vector<std::pair<Job*, size_t>> places;
  for (Job& job : jobs) {
    job.candidates.resize(job.choices.front()->tilings.size());
    for (size_t i = 0; i < job.candidates.size(); ++i) places.emplace_back(&job, i);
  }
  std::vector<std::atomic<bool>> late(jobs.size());
  ParallelFor(places.size(), [&](size_t i) {
    const auto [job, tiling] = places[i];
    if (absl::Now() >= deadline) {
      late[job - jobs.data()] = true;
      return;
    }
    const Choice& choice = *job->choices.front();
    job->candidates[tiling] =
        MakeCandidate(context, *choice.program, *choice.task, choice.tilings[tiling]);
  });
  return jobs.first(std::ranges::find(late, true, [](const auto& is) { return is.load(); }) -
                    late.begin());
}

using Times = std::vector<absl::StatusOr<absl::Duration>>;

// Each candidate's time, or why it has none. Fails only if the device does.
absl::StatusOr<Times> Race(TestBench& bench, const Job& job) {
  const Choice& choice = *job.choices.front();
  Times times;
  std::vector<size_t> runners;
  for (size_t i = 0; i < job.candidates.size(); ++i) {
    if (job.candidates[i].ok()) {
      runners.push_back(i);
      times.emplace_back();
    } else {
      times.emplace_back(job.candidates[i].status());
    }
  }
  const auto run = [&](std::span<const size_t> heat) {
    std::vector<const Candidate*> candidates;
    for (const size_t i : heat) candidates.push_back(&*job.candidates[i]);
    const auto result =
        bench.Time(*choice.program, *choice.task, choice.sample->symbols, candidates);
    for (size_t i = 0; i < heat.size(); ++i) {
      times[heat[i]] = result.ok() ? Times::value_type((*result)[i]) : result.status();
    }
    return result.status();
  };
  const absl::Status together = runners.empty() ? absl::OkStatus() : run(runners);
  if (IsDeviceFailure(together)) return together;
  if (together.ok()) return times;
  // One that cannot launch must not take the others with it.
  for (const size_t& runner : runners) {
    if (const absl::Status alone = run({&runner, 1}); IsDeviceFailure(alone)) return alone;
  }
  return times;
}

std::optional<size_t> FindWinner(const Times& times) {
  absl::Duration best = absl::InfiniteDuration();
  for (const auto& time : times) best = std::min(best, time.value_or(best));
  // Within the noise of the clock, the cost model's order stands.
  for (size_t i = 0; i < times.size(); ++i) {
    if (times[i].ok() && *times[i] <= best * 1.01) return i;
  }
  return std::nullopt;
}

void Log(const TuningOptions& options, const Job& job, int number, const Times& times) {
  const Choice& choice = *job.choices.front();
  const Step& step = *choice.task->step;
  for (size_t i = 0; i < times.size(); ++i) {
    options.log({.kernel = choice.first->source.name,
                 .origin = step.anchor->origin,
                 .shapes = DescribeShapes(step, choice.sample->symbols),
                 .job = number,
                 .rank = static_cast<int>(i),
                 .tiling = choice.tilings[i],
                 .time = times[i],
                 .chosen = FindWinner(times) == i});
  }
}

}  // namespace

absl::StatusOr<std::vector<std::shared_ptr<const Kernel>>> Tune(DeviceContext& context,
                                                                std::span<Choice* const> choices,
                                                                const TuningBudget& budget) {
  std::vector<std::shared_ptr<const Kernel>> winners;
  std::vector<Job> jobs = GatherJobs(choices);
  std::string all_keys;
  for (const Job& job : jobs) absl::StrAppend(&all_keys, job.key, "\n");
  const bool logging = budget.options.log != nullptr;
  std::erase_if(jobs, [&](const Job& job) { return Recall(context.disk, job) && !logging; });
  if (jobs.empty() || absl::Now() >= budget.deadline) return winners;

  // A program that has had this much time gets no more, or every start would spend it again.
  absl::Duration spent;
  if (absl::ParseDuration(context.disk.Get(kEffortKind, all_keys).value_or(""), &spent) &&
      spent >= budget.granted && !logging) {
    return winners;
  }

  absl::StatusOr<std::unique_ptr<TestBench>> bench;
  if (!budget.options.compile_only) {
    bench = TestBench::Create(&context);
    if (IsDeviceFailure(bench.status())) return bench.status();
    if (!bench.ok()) {
      context.warn(absl::StrCat("cannot tune: ", bench.status().message()));
      return winners;
    }
  }
  // Compiling and timing take turns: a busy host disturbs timings, and an idle GPU slows down.
  const size_t wave = std::max(2, ParallelThreads());
  for (size_t begin = 0; begin < jobs.size() && absl::Now() < budget.deadline; begin += wave) {
    const std::span<Job> batch = CompileCandidates(
        context, std::span(jobs).subspan(begin, std::min(wave, jobs.size() - begin)),
        budget.deadline);
    if (budget.options.compile_only) continue;
    // Models that load together would time each other's kernels.
    static std::mutex stopwatch;
    const std::lock_guard lock(stopwatch);
    for (Job& job : batch) {
      ABSL_ASSIGN_OR_RETURN(const Times times, Race(**bench, job));
      if (logging) Log(budget.options, job, static_cast<int>(&job - jobs.data()), times);
      const std::optional<size_t> winner = FindWinner(times);
      if (!winner) continue;
      job.Decide(*winner);
      winners.push_back(job.candidates[*winner]->kernel);
      context.Remember(kChoiceKind, job.key, absl::StrCat(*winner));
    }
  }
  if (!budget.options.compile_only) {
    context.Remember(kEffortKind, all_keys, absl::FormatDuration(budget.granted));
  }
  return winners;
}

}  // namespace inferd
