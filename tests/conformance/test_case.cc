#include "tests/conformance/test_case.h"

#include <google/protobuf/json/json.h>
#include <google/protobuf/struct.pb.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/dtype.h"
#include "engine/onnx/parse.h"

namespace inferd {
namespace {

namespace fs = std::filesystem;

struct Claims {
  bool by_norm = false;
  std::optional<double> tolerance;
  std::string batch;
};

std::string ReadFile(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

absl::StatusOr<Claims> ReadClaims(const fs::path& file) {
  if (!fs::exists(file)) return Claims();
  google::protobuf::Struct json;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::JsonStringToMessage(ReadFile(file), &json));
  Claims claims = {.by_norm = true};
  for (const auto& [key, value] : json.fields()) {
    if (key == "tolerance") claims.tolerance = value.number_value();
    if (key == "batch") claims.batch = value.string_value();
  }
  return claims;
}

absl::StatusOr<std::vector<Tensor>> ReadTensors(const fs::path& folder, std::string_view prefix) {
  std::vector<Tensor> tensors;
  while (true) {
    const fs::path file = folder / absl::StrCat(prefix, "_", tensors.size(), ".pb");
    if (!fs::exists(file)) return tensors;
    ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), importer::ParseTensor(ReadFile(file)));
  }
}

std::string Describe(const Tensor& tensor) {
  return absl::StrCat(DTypeName(tensor.dtype), "[", absl::StrJoin(tensor.dims, ", "), "]");
}

Verdict Compare(const Tensor& got, const Tensor& expected, const Claims& claims) {
  if (got.dtype != expected.dtype || got.dims != expected.dims) {
    return {Verdict::kWrong, absl::StrCat("is ", Describe(got), ", not ", Describe(expected))};
  }
  const double relative = expected.dtype == DType::kBF16 ? 0x1p-6 : 1e-3;
  double error = 0;
  double norm = 0;
  std::string first_miss;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = got.DoubleAt(i);
    const double b = expected.DoubleAt(i);
    const auto miss = [&] { return absl::StrCat("has ", a, " at ", i, ", not ", b); };
    if (!IsFloat(got.dtype)) {
      if (got.IntAt(i) != expected.IntAt(i)) return {Verdict::kWrong, miss()};
    } else if (!std::isfinite(a) || !std::isfinite(b)) {
      if (a != b && !(std::isnan(a) && std::isnan(b))) return {Verdict::kWrong, miss()};
    } else {
      error += (a - b) * (a - b);
      norm += b * b;
      if (first_miss.empty() && std::abs(a - b) > 1e-7 + relative * std::abs(b))
        first_miss = miss();
    }
  }
  error = error == 0 ? 0 : std::sqrt(error / norm);
  const std::string detail = absl::StrCat("has a relative error of ", error, "; it ", first_miss);
  if (claims.by_norm) {
    const double tolerance = claims.tolerance.value_or(SizeOf(got.dtype) == 2 ? 1e-2 : 1e-4);
    return error <= tolerance ? Verdict() : Verdict{Verdict::kWrong, detail};
  }
  if (first_miss.empty()) return {};
  return {error < 1e-5 ? Verdict::kInexact : Verdict::kWrong, detail};
}

absl::StatusOr<Verdict> RunDataSet(const fs::path& folder, const Subject& subject,
                                   const Claims& claims) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, ReadTensors(folder, "input"));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> expected, ReadTensors(folder, "output"));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, subject.run(inputs));
  if (outputs.size() != expected.size())
    return Verdict{Verdict::kWrong, "the outputs differ in number"};
  Verdict worst;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Verdict verdict = Compare(outputs[i], expected[i], claims);
    if (verdict.kind <= worst.kind) continue;
    worst = {verdict.kind,
             absl::StrCat(folder.filename().string(), ": output ", i, " ", verdict.detail)};
  }
  return worst;
}

absl::StatusOr<Verdict> Run(const fs::path& folder, const Loader& load) {
  ABSL_ASSIGN_OR_RETURN(const Claims claims, ReadClaims(folder / "case.json"));
  ABSL_ASSIGN_OR_RETURN(const Subject subject, load(folder / "model.onnx"));
  Verdict worst = {Verdict::kWrong, "there is no data set"};
  for (int i = 0; fs::exists(folder / absl::StrCat("test_data_set_", i)); ++i) {
    ABSL_ASSIGN_OR_RETURN(const Verdict verdict,
                          RunDataSet(folder / absl::StrCat("test_data_set_", i), subject, claims));
    if (i == 0 || verdict.kind > worst.kind) worst = verdict;
  }
  if (claims.batch.empty()) return worst;
  const BatchVerdict& batching = subject.batching;
  if ((batching.kind == BatchVerdict::kIndependent) == (claims.batch == "independent"))
    return worst;
  return Verdict{
      Verdict::kWrong,
      absl::StrCat("the batch claim is `", claims.batch, "`, but the proof says: ",
                   batching.reason.empty() ? "independent" : batching.reason, " ", worst.detail)};
}

}  // namespace

std::string_view KindName(Verdict::Kind kind) {
  constexpr std::string_view kNames[] = {"passed", "inexact", "refused", "wrong"};
  return kNames[kind];
}

Verdict RunCase(const fs::path& folder, const Loader& load) {
  const absl::StatusOr<Verdict> verdict = Run(folder, load);
  if (verdict.ok()) return *verdict;
  const bool refused =
      absl::IsUnimplemented(verdict.status()) || absl::IsInvalidArgument(verdict.status());
  return {refused ? Verdict::kRefused : Verdict::kWrong, verdict.status().ToString()};
}

}  // namespace inferd
