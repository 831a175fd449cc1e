#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "client/inferctl/classes.h"
#include "client/inferctl/commands.h"
#include "client/inferctl/files.h"
#include "client/inferctl/inputs.h"
#include "client/inferctl/npy.h"
#include "client/inferctl/text.h"
#include "client/messages.h"
#include "client/wire/codec.h"
#include "client/wire/json_tensor.h"

namespace inferd::client {
namespace {

constexpr size_t kShownValues = 16;

using Ranking = std::vector<std::vector<Class>>;
using Labels = std::map<size_t, std::string>;

// A server shares its labels only as the classification of a request, so this sends one more.
Labels ServerLabels(Client& client, InferRequest request, const std::string& output, int top) {
  const absl::StatusOr<ServerInfo> server = client.GetServerInfo();
  if (!server.ok() || !server->Has("classification")) return {};
  request.outputs = {{output, top}};
  const absl::StatusOr<InferResponse> response = client.Infer(request);
  if (!response.ok() || response->outputs.empty()) return {};
  Labels labels;
  for (std::string_view entry : response->outputs.front().Strings()) {
    const std::vector<std::string_view> parts = absl::StrSplit(entry, absl::MaxSplits(':', 2));
    size_t index = 0;
    if (parts.size() == 3 && absl::SimpleAtoi(parts[1], &index)) labels[index] = parts[2];
  }
  return labels;
}

// Only the outputs that have a score for each line of the labels file are ranked with it.
absl::StatusOr<std::map<std::string, Ranking>> Rank(Client& client, const InferRequest& request,
                                                    const InferResponse& response,
                                                    const InferOptions& options) {
  const bool from_file = !options.labels_file.empty();
  std::vector<std::string> lines;
  if (from_file) {
    ABSL_ASSIGN_OR_RETURN(lines, ReadLines(options.labels_file));
  }
  std::map<std::string, Ranking> rankings;
  for (const Tensor& output : response.outputs) {
    if (output.type == DataType::kBytes) continue;
    if (from_file && ClassCount(output) != lines.size()) continue;
    Labels labels = from_file ? Labels() : ServerLabels(client, request, output.name, options.top);
    Ranking& ranking = rankings[output.name] = TopClasses(output, options.top, options.softmax);
    for (std::vector<Class>& row : ranking) {
      for (Class& entry : row) entry.label = from_file ? lines[entry.index] : labels[entry.index];
    }
  }
  if (from_file && rankings.empty()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("'%s' has %d labels, one a line, and no output has as many classes: %s",
                        options.labels_file, lines.size(), Describe(response.outputs)));
  }
  return rankings;
}

std::string RankingText(const Ranking& ranking) {
  Table table = {{"row", "class", "score", "label"}};
  for (size_t row = 0; row < ranking.size(); ++row) {
    for (const Class& entry : ranking[row]) {
      table.push_back({&entry == &ranking[row].front() ? absl::StrCat(row) : "",
                       absl::StrCat(entry.index), absl::StrFormat("%.4f", entry.score),
                       entry.label});
    }
  }
  return TableText(table);
}

Json RankingJson(const Ranking& ranking) {
  Json rows = Json::array();
  for (const std::vector<Class>& row : ranking) {
    Json& entries = rows.emplace_back(Json::array());
    for (const Class& entry : row) {
      entries.push_back({{"class", entry.index}, {"score", entry.score}, {"label", entry.label}});
    }
  }
  return rows;
}

std::string ValuesText(const Tensor& tensor) {
  const bool is_text = tensor.type == DataType::kBytes;
  const auto strings = is_text ? tensor.Strings() : std::vector<std::string_view>();
  const size_t count = is_text ? strings.size() : tensor.size();
  std::string text = " ";
  for (size_t i = 0; i < std::min(count, kShownValues); ++i) {
    text += is_text ? absl::StrCat(" \"", Printable(strings[i]), "\"")
                    : absl::StrFormat(" %.*g", IsFloat(tensor.type) ? 6 : 20, tensor.At(i));
  }
  if (count > kShownValues) {
    absl::StrAppend(&text, " ... (", count, " values: --json or --save gives all)");
  }
  return text + "\n";
}

absl::Status Save(const std::vector<Tensor>& outputs, const std::filesystem::path& dir) {
  std::error_code reported_by_write;
  std::filesystem::create_directories(dir, reported_by_write);
  for (const Tensor& output : outputs) {
    // Escaping keeps any name inside the folder, and different names apart.
    ABSL_RETURN_IF_ERROR(
        WriteFile(dir / (EscapePathSegment(output.name) + ".npy"), EncodeNpy(output)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> Infer(const Endpoint& endpoint, const InferOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Client client, Client::Create(endpoint));
  ABSL_ASSIGN_OR_RETURN(const ModelInfo model, client.GetModelInfo(options.model));
  InferRequest request{options.model};
  ABSL_ASSIGN_OR_RETURN(request.inputs, ReadInputs(options.inputs, model, options.image));
  if (request.inputs.empty() && !model.inputs.empty()) {
    return absl::InvalidArgumentError("give each input as NAME=FILE: " + Describe(model.inputs));
  }
  for (const std::string& name : options.outputs) request.outputs.push_back({name});
  ABSL_ASSIGN_OR_RETURN(const InferResponse response, client.Infer(request));

  if (!options.save_dir.empty()) {
    ABSL_RETURN_IF_ERROR(Save(response.outputs, options.save_dir));
  }
  std::map<std::string, Ranking> rankings;
  if (options.top > 0) {
    ABSL_ASSIGN_OR_RETURN(rankings, Rank(client, request, response, options));
  }

  Json outputs = Json::array();
  for (const Tensor& output : response.outputs) {
    const bool ranked = rankings.contains(output.name);
    if (options.json) {
      outputs.push_back(TensorToJson(output, !ranked));
      if (ranked) outputs.back()["top"] = RankingJson(rankings[output.name]);
    } else {
      absl::PrintF("%s\n%s", Printable(Describe(output)),
                   ranked ? RankingText(rankings[output.name]) : ValuesText(output));
    }
  }
  if (options.json) {
    absl::PrintF("%s\n", JsonText({{"model_name", response.model.name},
                                   {"model_version", response.model.version},
                                   {"outputs", std::move(outputs)}}));
  }
  return true;
}

}  // namespace inferd::client
