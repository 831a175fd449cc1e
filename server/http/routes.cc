#include "server/http/routes.h"

#include <google/protobuf/json/json.h>
#include <google/protobuf/struct.pb.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/base/text.h"
#include "server/core/control.h"
#include "server/core/metrics.h"
#include "server/http/infer_json.h"

namespace inferd::server {
namespace {

namespace protobuf = google::protobuf;
using Body = absl::StatusOr<std::string>;

// What a path names, beside its route.
struct Subject {
  std::string name;
  std::string version;
};

std::string_view PathOf(const HttpRequest& request) {
  return std::string_view(request.target).substr(0, request.target.find('?'));
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte;
    if (text[i] == '%' && i + 2 < text.size() &&
        absl::HexStringToBytes(text.substr(i + 1, 2), &byte)) {
      decoded += byte;
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

// Takes the name and version out of a path, and returns the rest, as in "/v2/models/*/ready".
std::string SplitPath(std::string_view path, Subject& subject) {
  constexpr int kMostSegments = 8;
  std::vector<std::string_view> segments =
      absl::StrSplit(path, absl::MaxSplits('/', kMostSegments));
  if (segments.size() > 2 && segments.back().empty()) segments.pop_back();
  const auto has = [&](size_t i, std::string_view text) {
    return i + 1 < segments.size() && segments[i] == text;
  };
  size_t name = 0;
  if (has(2, "models") && path != "/v2/models/stats") name = 3;
  if (name == 0 && (has(3, "models") || has(3, "region"))) name = 4;
  if (name == 3 && has(4, "versions")) {
    subject.version = segments[5];
    segments.erase(segments.begin() + 4, segments.begin() + 6);
  }
  if (name != 0) subject.name = PercentDecoded(std::exchange(segments[name], "*"));
  return absl::StrJoin(segments, "/");
}

Body ToJson(const protobuf::Message& message, bool with_defaults = true) {
  protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = with_defaults;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  ABSL_RETURN_IF_ERROR(protobuf::json::MessageToJsonString(message, &json, options));
  return json;
}

absl::Status FromJson(std::string_view json, protobuf::Message& message) {
  if (json.empty()) return absl::OkStatus();
  protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  const absl::Status status = protobuf::json::JsonStringToMessage(json, &message, options);
  return status.ok() ? status : BadRequest("the body is not valid: ", Quoted(status.message()));
}

template <typename Request>
Request About(const Subject& subject) {
  Request request;
  request.set_name(subject.name);
  if constexpr (requires { request.version(); }) request.set_version(subject.version);
  return request;
}

template <typename Request>
Body Describe(Core& core, const Subject& subject, std::string_view /*body*/) {
  ABSL_ASSIGN_OR_RETURN(const auto response, control::Call(core, About<Request>(subject)));
  if constexpr (requires { response.config(); }) {
    return ToJson(response.config());
  } else {
    return ToJson(response);
  }
}

Body ServerMetadata(Core& core, const Subject& /*subject*/, std::string_view /*body*/) {
  ABSL_ASSIGN_OR_RETURN(const auto response,
                        control::Call(core, inference::ServerMetadataRequest()));
  return ToJson(response);
}

Body ModelReady(Core& core, const Subject& subject, std::string_view /*body*/) {
  ABSL_ASSIGN_OR_RETURN(const auto response,
                        control::Call(core, About<inference::ModelReadyRequest>(subject)));
  if (response.ready()) return "";
  return BadRequest("model ", Quoted(subject.name), " is not ready");
}

Body Index(Core& core, const Subject& /*subject*/, std::string_view body) {
  inference::RepositoryIndexRequest request;
  ABSL_RETURN_IF_ERROR(FromJson(body, request));
  ABSL_ASSIGN_OR_RETURN(const auto response, control::Call(core, request));
  std::vector<std::string> models;
  for (const auto& model : response.models()) {
    ABSL_ASSIGN_OR_RETURN(models.emplace_back(), ToJson(model, /*with_defaults=*/false));
  }
  return absl::StrCat("[", absl::StrJoin(models, ","), "]");
}

Body Load(Core& core, const Subject& subject, std::string_view body) {
  protobuf::Struct json;
  ABSL_RETURN_IF_ERROR(FromJson(body, json));
  inference::RepositoryModelLoadRequest request;
  request.set_model_name(subject.name);
  for (const auto& [key, value] : (*json.mutable_fields())["parameters"].struct_value().fields()) {
    inference::ModelRepositoryParameter& parameter = (*request.mutable_parameters())[key];
    if (value.has_string_value()) parameter.set_string_param(value.string_value());
  }
  ABSL_RETURN_IF_ERROR(control::Call(core, request).status());
  return "";
}

Body Unload(Core& core, const Subject& subject, std::string_view /*body*/) {
  inference::RepositoryModelUnloadRequest request;
  request.set_model_name(subject.name);
  ABSL_RETURN_IF_ERROR(control::Call(core, request).status());
  return "";
}

Body Regions(Core& core, const Subject& subject, std::string_view /*body*/) {
  ABSL_ASSIGN_OR_RETURN(
      const auto response,
      control::Call(core, About<inference::SystemSharedMemoryStatusRequest>(subject)));
  std::vector<std::string> regions;
  for (const auto& [name, region] : response.regions()) {
    ABSL_ASSIGN_OR_RETURN(regions.emplace_back(), ToJson(region));
  }
  return absl::StrCat("[", absl::StrJoin(regions, ","), "]");
}

Body Register(Core& core, const Subject& subject, std::string_view body) {
  inference::SystemSharedMemoryRegisterRequest request;
  ABSL_RETURN_IF_ERROR(FromJson(body, request));
  request.set_name(subject.name);
  ABSL_RETURN_IF_ERROR(control::Call(core, request).status());
  return "";
}

Body Unregister(Core& core, const Subject& subject, std::string_view /*body*/) {
  const auto request = About<inference::SystemSharedMemoryUnregisterRequest>(subject);
  ABSL_RETURN_IF_ERROR(control::Call(core, request).status());
  return "";
}

Body Unsupported(Core& /*core*/, const Subject& /*subject*/, std::string_view /*body*/) {
  return UnsupportedCallError();
}

struct ControlRoute {
  std::string_view method;  // Empty: any.
  std::string_view path;
  Body (*call)(Core&, const Subject&, std::string_view body);
  absl::Status (Access::*check)(std::string_view) const = &Access::CheckUser;
};

constexpr ControlRoute kControlRoutes[] = {
    {"GET", "/v2", ServerMetadata},
    {"GET", "/v2/models/*", Describe<inference::ModelMetadataRequest>},
    {"GET", "/v2/models/*/ready", ModelReady},
    {"GET", "/v2/models/*/config", Describe<inference::ModelConfigRequest>},
    {"GET", "/v2/models/*/stats", Describe<inference::ModelStatisticsRequest>},
    {"GET", "/v2/models/stats", Describe<inference::ModelStatisticsRequest>},
    {"POST", "/v2/repository/index", Index},
    {"POST", "/v2/repository/models/*/load", Load, &Access::CheckAdmin},
    {"POST", "/v2/repository/models/*/unload", Unload, &Access::CheckAdmin},
    {"GET", "/v2/systemsharedmemory/status", Regions},
    {"GET", "/v2/systemsharedmemory/region/*/status", Regions},
    {"POST", "/v2/systemsharedmemory/region/*/register", Register},
    {"POST", "/v2/systemsharedmemory/region/*/unregister", Unregister},
    {"POST", "/v2/systemsharedmemory/unregister", Unregister},
    // No CUDA region can be registered, but clients list and clear them as a matter of course.
    {"GET", "/v2/cudasharedmemory/status",
     [](Core&, const Subject&, std::string_view) { return Body("[]"); }},
    {"POST", "/v2/cudasharedmemory/unregister",
     [](Core&, const Subject&, std::string_view) { return Body(""); }},
    {"", "/v2/cudasharedmemory/region/*/register", Unsupported},
    {"", "/v2/trace/setting", Unsupported},
    {"", "/v2/models/*/trace/setting", Unsupported},
    {"", "/v2/logging", Unsupported},
};

HttpResponse WrongMethod(std::string_view right) {
  HttpResponse response = ErrorResponse(BadRequest("this path takes only ", right));
  response.status = 405;
  return response;
}

HttpResponse NoSuchPath(const HttpRequest& request) {
  return ErrorResponse(absl::NotFoundError("there is nothing at " + Quoted(PathOf(request))));
}

void Infer(Core& core, Subject subject, HttpRequest http, std::atomic<bool>& thread_on_offer,
           Respond respond) {
  struct Call {
    HttpRequest http;
    InferRequest request;
    std::string id;
  };
  const auto call = std::make_shared<Call>();
  call->http = std::move(http);
  call->request.model = std::move(subject.name);
  call->request.version = std::move(subject.version);
  call->request.message_bytes = call->http.body.size();
  absl::Status status = core.options().access.CheckUser(call->http.authorization);
  if (status.ok()) status = DecodeInferBody(call->http, call->request, call->id);
  if (!status.ok()) return respond(ErrorResponse(status));
  if (!call->http.json_length) std::string().swap(call->http.body);  // Nothing refers to it.

  const SpareThread spare(thread_on_offer, call->request);
  core.Infer({call, &call->request}, [call, respond = std::move(respond)](
                                         const absl::StatusOr<InferResponse>& result) mutable {
    absl::StatusOr<HttpResponse> response =
        result.ok() ? EncodeInferBody(call->request, call->id, *result) : result.status();
    respond(response.ok() ? *std::move(response) : ErrorResponse(response.status()));
  });
}

}  // namespace

void ProtocolRoutes::Handle(HttpRequest request, Respond respond) {
  Subject subject;
  const std::string path = SplitPath(PathOf(request), subject);
  if (path == "/v2/models/*/infer") {
    if (request.method != "POST") return respond(WrongMethod("POST"));
    return Infer(core_, std::move(subject), std::move(request), thread_on_offer_,
                 std::move(respond));
  }
  if (path == "/v2/health/live" || path == "/v2/health/ready") {
    if (request.method != "GET") return respond(WrongMethod("GET"));
    return respond({.status = path.ends_with("live") || core_.IsReady() ? 200 : 400});
  }
  for (const ControlRoute& route : kControlRoutes) {
    if (route.path != path) continue;
    if (!route.method.empty() && route.method != request.method) {
      return respond(WrongMethod(route.method));
    }
    const absl::Status allowed = (core_.options().access.*route.check)(request.authorization);
    if (!allowed.ok()) return respond(ErrorResponse(allowed));
    if (request.body.size() > kMaxControlBytes) {
      return respond(ErrorResponse(BadRequest("the body is too large for this call")));
    }
    return control_threads_.Schedule([this, &route, subject = std::move(subject),
                                      body = std::move(request.body),
                                      respond = std::move(respond)]() mutable {
      Body result = route.call(core_, subject, body);
      respond(result.ok() ? HttpResponse{.body = *std::move(result)}
                          : ErrorResponse(result.status()));
    });
  }
  respond(NoSuchPath(request));
}

HttpResponse MetricsRoute(Core& core, const HttpRequest& request) {
  if (PathOf(request) != "/metrics" && PathOf(request) != "/metrics/") return NoSuchPath(request);
  if (request.method != "GET") return WrongMethod("GET");
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = MetricsText(core)};
}

}  // namespace inferd::server
