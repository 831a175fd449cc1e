#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "client/inferctl/classes.h"
#include "client/inferctl/commands.h"
#include "client/inferctl/input_generator.h"
#include "client/inferctl/inputs.h"
#include "client/inferctl/latency.h"
#include "client/inferctl/text.h"
#include "client/messages.h"
#include "client/wire/event_loop.h"
#include "client/wire/json_tensor.h"

namespace inferd::client {
namespace {

struct Side {
  static absl::StatusOr<Side> Open(const Endpoint& endpoint, ModelRef model) {
    ABSL_ASSIGN_OR_RETURN(Client client, Client::Create(endpoint));
    ABSL_ASSIGN_OR_RETURN(const ServerInfo server, client.GetServerInfo());
    return Side{std::move(client), endpoint.Url(), server.name + " " + server.version,
                std::move(model)};
  }

  absl::StatusOr<InferResponse> Infer(InferRequest& request, bool timed) {
    request.model = model;
    const Clock::time_point start = Clock::now();
    absl::StatusOr<InferResponse> response = client.Infer(request);
    if (timed) latency.Record(Clock::now() - start);
    if (response.ok()) return response;
    return absl::Status(response.status().code(),
                        absl::StrCat(url, ": ", response.status().message()));
  }

  Client client;
  std::string url;
  std::string server;
  ModelRef model;
  LatencyHistogram latency;
};

// One output's worst disagreement over all requests.
struct Difference {
  void Add(const Tensor& a, const Tensor& b) {
    if (a.shape != b.shape || a.type != b.type) {
      mismatch = absl::StrCat("A gave ", Describe(a), " and B gave ", Describe(b));
    } else if (!IsFloat(a.type) && a.data != b.data) {
      mismatch = absl::StrCat("the ", TypeName(a.type), " values of ", a.name, " differ");
    }
    if (a.shape != b.shape || a.type == DataType::kBytes || b.type == DataType::kBytes) return;

    Number squared_error = 0;
    Number squared_norm = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      const Number x = a.At(i);
      const Number y = b.At(i);
      if (std::isfinite(x) && std::isfinite(y)) {
        squared_error += (x - y) * (x - y);
        squared_norm += x * x;
        max_absolute = std::max(max_absolute, static_cast<double>(std::abs(x - y)));
      } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
        mismatch = absl::StrFormat("element %d of %s is %g from A and %g from B", i, a.name, x, y);
      }
    }
    if (squared_error > 0) {
      relative_l2 = std::max<double>(relative_l2, std::sqrt(squared_error / squared_norm));
    }
    const auto top_a = TopClasses(a, 1, false);
    const auto top_b = TopClasses(b, 1, false);
    for (size_t row = 0; row < top_a.size(); ++row, ++rows) {
      if (top_a[row][0].index == top_b[row][0].index) ++same_top;
    }
  }

  bool Within(double tolerance) const { return mismatch.empty() && relative_l2 <= tolerance; }
  double SameTopShare() const { return rows > 0 ? same_top / rows : 1; }

  double relative_l2 = 0;
  double max_absolute = 0;
  double rows = 0;
  double same_top = 0;
  std::string mismatch;  // A difference that no tolerance covers.
};

using Differences = std::map<std::string, Difference>;
using Sides = std::array<Side, 2>;

void AddDifferences(const InferResponse& a, const InferResponse& b, Differences& differences) {
  for (const Tensor& output : a.outputs) {
    const auto other = std::ranges::find(b.outputs, output.name, &Tensor::name);
    if (other == b.outputs.end()) {
      differences[output.name].mismatch = "only A gave " + output.name;
    } else {
      differences[output.name].Add(output, *other);
    }
  }
  for (const Tensor& output : b.outputs) {
    if (!std::ranges::contains(a.outputs, output.name, &Tensor::name)) {
      differences[output.name].mismatch = "only B gave " + output.name;
    }
  }
}

std::string ComparisonText(const Sides& sides, const Differences& differences, bool alike,
                           const CompareOptions& options) {
  Table servers = {{"", "server", "url", "mean ms", "p50 ms", "p99 ms"}};
  for (const Side& side : sides) {
    const Latency latency = side.latency.Summarize();
    servers.push_back({&side == sides.data() ? "A" : "B", side.server, side.url,
                       Figure(latency.mean), Figure(latency.p50()), Figure(latency.p99())});
  }
  Table outputs = {{"output", "relative L2", "max absolute", "same top-1", ""}};
  for (const auto& [name, difference] : differences) {
    const std::string verdict = difference.Within(options.tolerance) ? "ok" : "over the tolerance";
    outputs.push_back({name, absl::StrFormat("%.2e", difference.relative_l2),
                       absl::StrFormat("%.2e", difference.max_absolute),
                       absl::StrFormat("%.1f%%", 100 * difference.SameTopShare()),
                       difference.mismatch.empty() ? verdict : difference.mismatch});
  }
  return absl::StrFormat(
      "%s\n%s\nOver %d requests, the answers %s a relative L2 error of %g. B's median latency is "
      "%s times A's.\n",
      TableText(servers), TableText(outputs), options.requests,
      alike ? "agree within" : "DO NOT agree within", options.tolerance,
      Figure(sides[1].latency.Summarize().p50() / sides[0].latency.Summarize().p50()));
}

std::string ComparisonJson(const Sides& sides, const Differences& differences, bool alike,
                           const CompareOptions& options) {
  Json json = {{"passed", alike}, {"requests", options.requests}, {"tolerance", options.tolerance}};
  for (const Side& side : sides) {
    json[&side == sides.data() ? "a" : "b"] = {{"url", side.url},
                                               {"server", side.server},
                                               {"latency_ms", side.latency.Summarize().ByName()}};
  }
  for (const auto& [name, difference] : differences) {
    json["outputs"][name] = {{"passed", difference.Within(options.tolerance)},
                             {"relative_l2", difference.relative_l2},
                             {"max_absolute", difference.max_absolute},
                             {"same_top1", difference.SameTopShare()},
                             {"mismatch", difference.mismatch}};
  }
  return JsonText(json, 2) + "\n";
}

}  // namespace

absl::StatusOr<bool> Compare(const Endpoint& a, const Endpoint& b, const CompareOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Side side_a, Side::Open(a, options.model));
  ABSL_ASSIGN_OR_RETURN(
      Side side_b,
      Side::Open(b, options.model_b.empty() ? options.model : ModelRef{options.model_b}));
  Sides sides = {std::move(side_a), std::move(side_b)};
  ABSL_ASSIGN_OR_RETURN(const ModelInfo model, sides[0].client.GetModelInfo(options.model));
  ABSL_ASSIGN_OR_RETURN(InputGenerator generator, InputGenerator::Create(model, options.inputs));

  Differences differences;
  for (int i = 0; i < options.requests; ++i) {
    InferRequest request;
    ABSL_ASSIGN_OR_RETURN(request.inputs, generator.Next());
    if (i == 0) {
      for (Side& side : sides) ABSL_RETURN_IF_ERROR(side.Infer(request, /*timed=*/false).status());
    }
    ABSL_ASSIGN_OR_RETURN(const InferResponse from_a, sides[0].Infer(request, /*timed=*/true));
    ABSL_ASSIGN_OR_RETURN(const InferResponse from_b, sides[1].Infer(request, /*timed=*/true));
    AddDifferences(from_a, from_b, differences);
  }
  const bool alike = std::ranges::all_of(
      differences, [&](const auto& named) { return named.second.Within(options.tolerance); });
  absl::PrintF(
      "%s", (options.json ? ComparisonJson : ComparisonText)(sides, differences, alike, options));
  return alike;
}

}  // namespace inferd::client
