#include "server/commands/profile_report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backends/discovery.h"
#include "engine/graph/dtype.h"
#include "engine/runtime/describe.h"
#include "server/base/text.h"

namespace inferd {
namespace {

using Json = nlohmann::ordered_json;

std::string Line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

double Ms(absl::Duration time) { return absl::ToDoubleMilliseconds(time); }
double Us(absl::Duration time) { return absl::ToDoubleMicroseconds(time); }

double PerSecond(int64_t amount, absl::Duration time) {
  return static_cast<double>(amount) / absl::ToDoubleSeconds(std::max(time, absl::Nanoseconds(1)));
}

struct Roofline {
  double share = 0;  // Of the nearer ceiling.
  const char* bound = "";
};

Roofline RooflineOf(const ProfileSetting& setting, const KernelProfile& kernel) {
  if (!setting.ceilings) return {};
  const Ceilings& top = *setting.ceilings;
  const double memory = PerSecond(kernel.bytes, kernel.time) / top.bytes_per_second;
  const double arithmetic = PerSecond(kernel.flops, kernel.time) /
                            (kernel.multiplies_halves ? top.fp16_flops : top.fp32_flops);
  return arithmetic > memory ? Roofline{arithmetic, "arithmetic"} : Roofline{memory, "memory"};
}

absl::Duration KernelTime(const Profile& profile) {
  absl::Duration total;
  for (const KernelProfile& kernel : profile.kernels) total += kernel.time;
  return total;
}

int64_t CountLaunches(const Profile& profile) {
  int64_t launches = 0;
  for (const KernelProfile& kernel : profile.kernels) launches += kernel.launches;
  return launches;
}

std::string InputsText(const ProfileSetting& setting, const ProfiledCase& one) {
  std::string text;
  for (size_t i = 0; i < one.input_dims.size(); ++i) {
    absl::StrAppend(&text, i > 0 ? " " : "", setting.signature.inputs[i].name,
                    server::ShapeText(one.input_dims[i]));
  }
  return text;
}

Json KernelJson(const ProfileSetting& setting, const KernelProfile& kernel) {
  Json json = {{"name", kernel.source.name},  {"origin", kernel.origin},
               {"shapes", kernel.shapes},     {"tiling", kernel.tiling},
               {"groups", kernel.groups},     {"threads", kernel.source.threads},
               {"launches", kernel.launches}, {"us", Us(kernel.time)},
               {"flops", kernel.flops},       {"bytes", kernel.bytes}};
  if (setting.ceilings) {
    const Roofline roofline = RooflineOf(setting, kernel);
    json["roofline"] = roofline.share;
    json["bound"] = roofline.bound;
  }
  return json;
}

Json TensorJson(const TensorSpec& spec, const Dims& dims) {
  return {{"name", spec.name}, {"datatype", DTypeName(spec.dtype)}, {"shape", dims}};
}

}  // namespace

std::string ProfileText(const ProfileSetting& setting, const ProfiledCase& one) {
  const Profile& profile = one.profile;
  std::string text = absl::StrFormat("%4s %9s %6s %8s %7s %9s %7s  %-22s %-22s %s\n", "#", "us",
                                     "share", "TFLOP/s", "GB/s", "roofline", "groups", "tiling",
                                     "kernel", "node and shapes");
  const absl::Duration kernel_time = KernelTime(profile);
  for (size_t i = 0; i < profile.kernels.size(); ++i) {
    const KernelProfile& k = profile.kernels[i];
    const Roofline roofline = RooflineOf(setting, k);
    absl::StrAppendFormat(
        &text, "%4d %9.1f %5.1f%% %8.2f %7.0f %4.0f%% %-3.3s %7d  %-22s %-22s %s %s%s\n", i,
        Us(k.time), 100 * absl::FDivDuration(k.time, kernel_time),
        PerSecond(k.flops, k.time) / 1e12, PerSecond(k.bytes, k.time) / 1e9, 100 * roofline.share,
        roofline.bound, k.groups, k.tiling, k.source.name, server::Printable(k.origin), k.shapes,
        k.launches > 1 ? absl::StrCat(", ", k.launches, " launches") : "");
  }
  const auto line = [&](std::string_view label, const std::string& value) {
    absl::StrAppendFormat(&text, "%-14s%s\n", label, value);
  };
  text += "\n";
  line("device", absl::StrCat(server::Printable(setting.device.name), ", ",
                              BackendName(setting.device.backend), ", matrix unit ",
                              MatrixUnitName(setting.unit)));
  if (const std::optional<Ceilings>& top = setting.ceilings) {
    line("ceilings", absl::StrFormat("%.4g GB/s, %.4g TFLOP/s in fp32, %.4g in fp16",
                                     top->bytes_per_second / 1e9, top->fp32_flops / 1e12,
                                     top->fp16_flops / 1e12));
  }
  line("load", absl::StrFormat("%.2f s with %d compiles, and %.2f s more for these sizes",
                               absl::ToDoubleSeconds(setting.load_time), setting.compiled_kernels,
                               absl::ToDoubleSeconds(profile.prepare)));
  line("memory", absl::StrCat(server::BytesText(setting.weight_bytes), " of weights, ",
                              server::BytesText(profile.session_bytes), " for the run"));
  line("inputs", server::Printable(InputsText(setting, one)));
  line("kernels", absl::StrFormat("%.3f ms on the device, in %d launches", Ms(kernel_time),
                                  CountLaunches(profile)));
  line("engine", absl::StrFormat("%.3f ms", Ms(profile.engine)));
  line("back to back", absl::StrFormat("%.3f ms", Ms(profile.back_to_back)));
  line("with copies", absl::StrFormat("%.3f ms, and %.3f ms the first time", Ms(profile.request),
                                      Ms(profile.first_request)));
  return text + "\n";
}

std::string ProfileJson(const ProfileSetting& setting, const ProfiledCase& one) {
  const Profile& profile = one.profile;
  Json json = {{"engine_ms", Ms(profile.engine)},
               {"back_to_back_ms", Ms(profile.back_to_back)},
               {"request_ms", Ms(profile.request)},
               {"first_request_ms", Ms(profile.first_request)},
               {"kernel_ms", Ms(KernelTime(profile))},
               {"kernel_count", CountLaunches(profile)},
               {"load_seconds", absl::ToDoubleSeconds(setting.load_time)},
               {"prepare_seconds", absl::ToDoubleSeconds(profile.prepare)},
               {"compiled_kernels", setting.compiled_kernels},
               {"weight_bytes", setting.weight_bytes},
               {"session_bytes", profile.session_bytes},
               {"live_bytes", profile.live_bytes},
               {"backend", BackendName(setting.device.backend)},
               {"device", setting.device.name},
               {"driver", setting.device.driver},
               {"unit", MatrixUnitName(setting.unit)},
               {"inputs", Json::array()},
               {"outputs", Json::array()},
               {"kernels", Json::array()}};
  if (const std::optional<Ceilings>& top = setting.ceilings) {
    json["ceilings"] = {{"bytes_per_second", top->bytes_per_second},
                        {"fp32_flops", top->fp32_flops},
                        {"fp16_flops", top->fp16_flops}};
  }
  for (size_t i = 0; i < one.input_dims.size(); ++i) {
    json["inputs"].push_back(TensorJson(setting.signature.inputs[i], one.input_dims[i]));
  }
  for (size_t i = 0; i < profile.outputs.size(); ++i) {
    json["outputs"].push_back(TensorJson(setting.signature.outputs[i], profile.outputs[i].dims));
  }
  for (const KernelProfile& kernel : profile.kernels) {
    json["kernels"].push_back(KernelJson(setting, kernel));
  }
  return Line(json);
}

std::string TuningJson(const TuningRecord& record) {
  Json json = {{"job", record.job},       {"kernel", record.kernel},
               {"origin", record.origin}, {"shapes", record.shapes},
               {"rank", record.rank},     {"tiling", DescribeTiling(record.tiling)},
               {"chosen", record.chosen}};
  if (record.time.ok()) {
    json["us"] = Us(*record.time);
  } else {
    json["error"] = record.time.status().message();
  }
  return Line(json);
}

std::string TraceJson(const ProfileSetting& setting, std::span<const ProfiledCase> cases) {
  Json events = Json::array();
  for (size_t c = 0; c < cases.size(); ++c) {
    const size_t track = c + 1;
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 1},
                      {"tid", track},
                      {"args", {{"name", InputsText(setting, cases[c])}}}});
    absl::Duration start;
    for (const KernelProfile& kernel : cases[c].profile.kernels) {
      events.push_back({{"ph", "X"},
                        {"name", kernel.source.name},
                        {"pid", 1},
                        {"tid", track},
                        {"ts", Us(start)},
                        {"dur", Us(kernel.time)},
                        {"args", KernelJson(setting, kernel)}});
      start += kernel.time;
    }
  }
  return Line({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}});
}

}  // namespace inferd
