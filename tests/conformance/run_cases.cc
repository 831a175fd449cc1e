// Runs the test cases under the folders given, on the reference evaluator or on a backend.

#include <fnmatch.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "tests/conformance/subject.h"
#include "tests/conformance/test_case.h"

ABSL_FLAG(std::string, on, "evaluator", "evaluator, vulkan or opencl");
ABSL_FLAG(std::vector<std::string>, filter, {"*"},
          "Run only the cases whose names match one of these globs");
ABSL_FLAG(int, shards, 1, "Deal the cases into this many shards");
ABSL_FLAG(int, shard, 0, "The shard to run, from 0");
ABSL_FLAG(std::string, not_passed, "", "A file that lists the cases that are known not to pass");
ABSL_FLAG(bool, verbose, false, "Print every case, with its time");

namespace inferd {
namespace {

namespace fs = std::filesystem;

bool Matches(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

// Lines of a verdict and a glob. See not_passed.txt.
class NotPassed {
 public:
  explicit NotPassed(const fs::path& file) {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
      const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (words.size() >= 2 && !line.starts_with('#')) entries_.emplace_back(words[0], words[1]);
    }
  }

  // Empty if the case is not listed.
  std::string Listing(const std::string& name) const {
    for (const auto& [verdict, glob] : entries_) {
      if (Matches(glob, name)) return verdict;
    }
    return "";
  }

 private:
  std::vector<std::pair<std::string, std::string>> entries_;
};

bool IsExpected(Verdict::Kind kind, const std::string& listing) {
  if (listing == "inexact") return kind <= Verdict::kInexact;  // Drivers round differently.
  return kind == (listing.empty() ? Verdict::kPassed : Verdict::kRefused);
}

std::vector<fs::path> FindCases(std::span<char* const> roots) {
  const std::vector<std::string> filters = absl::GetFlag(FLAGS_filter);
  std::vector<fs::path> cases;
  for (const char* root : roots) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root, error)) {
      const fs::path folder = entry.path().parent_path();
      const auto matches = [&](const std::string& glob) {
        return Matches(glob, folder.filename());
      };
      if (entry.path().filename() == "model.onnx" && std::ranges::any_of(filters, matches))
        cases.push_back(folder);
    }
  }
  std::ranges::sort(cases);
  return cases;
}

int RunCases(std::span<char* const> roots, const Loader& load) {
  const NotPassed not_passed(absl::GetFlag(FLAGS_not_passed));
  const std::vector<fs::path> cases = FindCases(roots);
  std::map<std::string, int> counts;
  int unexpected = 0;
  for (size_t i = absl::GetFlag(FLAGS_shard); i < cases.size();
       i += std::max(absl::GetFlag(FLAGS_shards), 1)) {
    const std::string name = cases[i].filename();
    const std::string listing = not_passed.Listing(name);
    if (listing == "random") {
      ++counts["out of scope"];
      continue;
    }
    const absl::Time start = absl::Now();
    const Verdict verdict = RunCase(cases[i], load);
    const bool expected = IsExpected(verdict.kind, listing);
    ++counts[expected && listing == "out-of-scope" ? "out of scope"
                                                   : std::string(KindName(verdict.kind))];
    if (!expected) ++unexpected;
    if (expected && !absl::GetFlag(FLAGS_verbose)) continue;
    absl::PrintF("%-7s %s (%.2f s) %s%s\n", KindName(verdict.kind), name,
                 absl::ToDoubleSeconds(absl::Now() - start), verdict.detail,
                 expected || listing.empty() ? "" : " [but it is listed as " + listing + "]");
    std::fflush(stdout);
  }
  for (const auto& [kind, count] : counts) absl::PrintF("%d %s, ", count, kind);
  absl::PrintF("%d unexpected\n", unexpected);
  if (counts.empty()) absl::PrintF("No case was found.\n");
  return unexpected == 0 && !counts.empty() ? 0 : 1;
}

}  // namespace
}  // namespace inferd

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("[flags] FOLDER...");
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  const std::string on = absl::GetFlag(FLAGS_on);
  setenv("INFERD_TEST_BACKEND", on.c_str(), 1);
  const int status =
      inferd::RunCases(std::span(arguments).subspan(1),
                       on == "evaluator" ? inferd::LoadOnEvaluator : inferd::LoadOnTestDevice);
  // Vulkan's validation layer reports through GoogleTest.
  return testing::UnitTest::GetInstance()->Failed() ? 1 : status;
}
