// inferctl's command line and exit codes.

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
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
#include "client/inferctl/commands.h"
#include "client/inferctl/files.h"
#include "client/inferctl/image.h"
#include "client/inferctl/input_generator.h"
#include "client/inferctl/text.h"
#include "client/messages.h"

namespace inferd::client {
namespace {

enum ExitCode : uint8_t { kGood, kCheckFailed, kBadInput, kUnreachable, kRefused };

constexpr char kExitCodes[] = R"(Exit codes:
  0  success
  1  a check failed: not ready, requests failed, a latency limit missed, answers differ
  2  a mistake in the command line or an input
  3  the server is out of reach, unavailable or too slow
  4  the server refused: an unknown model, a bad token, a failed load)";

// CLI11's own range checks let NaN through, and print their bounds with hundreds of digits.
CLI::Validator Within(double low, double high) {
  return {[=](const std::string& text) {
            double value = NAN;
            const bool valid = absl::SimpleAtod(text, &value) && value >= low && value <= high;
            return valid ? "" : absl::StrFormat("%s is not from %g to %g", text, low, high);
          },
          ""};
}

// Flags added from now on are listed under `title` in the help.
CLI::App& Section(CLI::App& command, const std::string& title) {
  command.option_defaults()->group(title);
  return command;
}

// The flags that say how to reach one server.
struct Connection {
  // `suffix` tells the two servers of a comparison apart, so that neither sees the other's token.
  void AddFlags(CLI::App& command, const std::string& suffix) {
    CLI::App& group = Section(command, "CONNECTION");
    const auto add = [&](const std::string& name, auto& value, const std::string& help) {
      return group.add_option(name + suffix, value, help);
    };
    CLI::Option* token = add("--token", settings.token, "Bearer token");
    add("--token-file", token_file, "File whose first line is the token")->type_name("FILE");
    add("--ca", settings.ca_file, "Trust this PEM authority, not the system's")->type_name("FILE");
    CLI::Option* cert = add("--cert", settings.cert_file, "Client certificate")->type_name("FILE");
    CLI::Option* key = add("--key", settings.key_file, "Its key")->type_name("FILE");
    cert->needs(key);
    key->needs(cert);
    add("--timeout", timeout, "Seconds to wait for a reply")->check(Within(0.001, 1e6));
    if (!suffix.empty()) return;
    token->envname("INFERCTL_TOKEN");
    add("-u,--url", url, "HOST:PORT for gRPC, or a grpcs://, http:// or https:// URL")
        ->envname("INFERCTL_URL");
  }

  absl::StatusOr<Endpoint> ToEndpoint() const {
    ABSL_ASSIGN_OR_RETURN(Endpoint endpoint, Endpoint::Parse(url));
    if (!endpoint.tls && !(settings.ca_file + settings.cert_file).empty()) {
      return absl::InvalidArgumentError("certificates need a grpcs:// or https:// URL");
    }
    endpoint.ca_file = settings.ca_file;
    endpoint.cert_file = settings.cert_file;
    endpoint.key_file = settings.key_file;
    endpoint.token = settings.token;
    endpoint.timeout = std::chrono::duration<double>(timeout);
    if (!token_file.empty()) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> lines, ReadLines(token_file));
      if (lines.empty()) return absl::InvalidArgumentError("'" + token_file + "' is empty");
      endpoint.token = lines.front();
    }
    return endpoint;
  }

  std::string url = "localhost:8001";
  Endpoint settings;
  std::string token_file;
  double timeout = settings.timeout.count();
};

CLI::Option* AddModel(CLI::App& command, ModelRef& model) {
  command.add_option("--model-version", model.version, "The default is the server's choice");
  return command.add_option("MODEL", model.name, "The model's name");
}

void AddInputs(CLI::App& command, std::vector<std::string>& inputs, ImageOptions& image) {
  command
      .add_option("INPUT", inputs,
                  "NAME=FILE (.npy, JSON, JPEG or PNG) or NAME=[JSON array]. NAME= is optional "
                  "for a model's only input, and for a JSON object that holds several")
      ->default_str("");
  CLI::App& group = Section(command, "IMAGES");
  const auto add_list = [&](const char* name, auto& values, char separator, const char* help) {
    return group.add_option(name, values, help)->delimiter(separator)->allow_extra_args(false);
  };
  add_list("--size", image.size, 'x', "Where the model leaves it open; otherwise 224x224")
      ->option_text("WxH")
      ->check(Within(1, 16384));
  group.add_option("--crop", image.crop, "Share of the short side to keep; 0 stretches it all")
      ->check(Within(0, 1));
  CLI::Option* mean = add_list("--mean", image.mean, ',', "Floats get (pixel/255 - mean) / std");
  CLI::Option* deviation = add_list("--std", image.std, ',', "One value, or one for each channel");
  mean->option_text("R,G,B [0]")->check(Within(-1e6, 1e6));
  deviation->option_text("R,G,B [1]")->check(Within(1e-6, 1e6));
  group
      .add_flag_callback(
          "--imagenet",
          [&image] {
            image.mean = {0.485, 0.456, 0.406};
            image.std = {0.229, 0.224, 0.225};
          },
          "ImageNet's mean and std")
      ->excludes(mean, deviation);
  group.add_flag("--bgr", image.bgr, "Blue first");
}

void AddGeneratedInputs(CLI::App& command, InputOptions& inputs) {
  AddInputs(command, inputs.given, inputs.image);
  CLI::App& group = Section(command, "GENERATED INPUTS");
  group.add_option("-b,--batch", inputs.batch, "Items in each request")->check(Within(1, 1e6));
  group.add_option("--length", inputs.length, "Sequence length, or a range to draw from")
      ->option_text("N[:N] [128]")
      ->delimiter(':')
      ->allow_extra_args(false)
      ->check(Within(1, 1e9));
  group.add_option("--shape", inputs.shapes, "One input's whole shape; repeatable")
      ->option_text("NAME:1,3,224,224")
      ->allow_extra_args(false);
  group.add_option("--vocabulary", inputs.vocabulary, "Token ids stay below this")
      ->check(Within(2, 1e12));
  group.add_option("--seed", inputs.seed, "For inputs and arrival times");
}

void AddInferFlags(CLI::App& command, InferOptions& options) {
  AddModel(command, options.model)->required();
  command.add_option("--output", options.outputs, "Ask for this output alone; repeatable")
      ->option_text("NAME")
      ->allow_extra_args(false);
  CLI::Option* top =
      command
          .add_option("--top", options.top, "Show the highest classes, with the server's labels")
          ->option_text("K")
          ->check(Within(1, 1e6));
  command.add_option("--labels", options.labels_file, "Use these labels, one a line")
      ->type_name("FILE")
      ->needs(top);
  command.add_flag("--softmax", options.softmax, "Show scores as probabilities")->needs(top);
  command.add_option("--save", options.save_dir, "Write each output to DIR/NAME.npy")
      ->type_name("DIR");
  command.add_flag("--json", options.json, "Print every value, as JSON");
  AddInputs(command, options.inputs, options.image);
}

void AddBenchFlags(CLI::App& command, BenchOptions& options) {
  AddModel(command, options.model)->required();
  LoadOptions& load = options.load;
  CLI::Option* concurrency =
      command.add_option("-c,--concurrency", options.concurrency,
                         "Closed loop: requests in flight. 8, 1,4,16, 1:64 (doubling) or 8:32:8");
  CLI::Option* rate =
      command.add_option("-r,--rate", options.rate, "Open loop: requests a second, written alike");
  concurrency->type_name("LEVELS");
  rate->type_name("LEVELS")->excludes(concurrency);
  command.add_flag("--poisson", load.poisson, "Random arrivals instead of even ones")->needs(rate);
  command
      .add_option("--max-p99", options.max_p99_ms,
                  "Find the highest throughput under this latency: among the levels given, or by "
                  "searching from a single one")
      ->option_text("MS")
      ->check(Within(0.001, 1e9));
  command.add_option("-d,--duration", load.seconds, "Seconds measured at each level")
      ->check(Within(0.01, 1e7));
  command.add_option("--warmup", load.warmup_seconds, "Seconds of load before that")
      ->check(Within(0, 1e7));
  command.add_flag("--json", options.json, "Print JSON instead of a table");
  command.add_option("--csv", options.csv_file, "Also write a row for each level")
      ->type_name("FILE");
  command.add_option("--html", options.html_file, "Also write a page with charts")
      ->type_name("FILE");

  CLI::App& transport = Section(command, "TRANSPORT");
  transport.add_flag("--streaming", load.streaming, "Use gRPC streams");
  transport.add_flag("--shared-memory", options.shared_memory, "Pass tensors in shared memory");
  transport.add_flag("--json-tensors", options.json_tensors, "Over HTTP, send tensors as JSON");
  transport.add_option("--threads", load.threads, "0 takes half the cores, up to 8")
      ->check(Within(0, 256));
  transport.add_option("--connections", load.connections, "For gRPC; 0 takes two a thread, or 4")
      ->check(Within(0, 10000));
  transport.add_option("--max-in-flight", load.max_in_flight, "Limit for an open loop")
      ->check(Within(1, 1e6));
  AddGeneratedInputs(command, options.inputs);
}

void AddCompareFlags(CLI::App& command, CompareOptions& options, Connection& a, Connection& b) {
  command.add_option("URL_A", a.url, "The reference server")->required()->default_str("");
  command.add_option("URL_B", b.url, "The server to judge")->required()->default_str("");
  AddModel(command, options.model)->required();
  command.add_option("--model-b", options.model_b, "The model's name on B, if it differs");
  command.add_option("-n,--requests", options.requests, "Sent to each, one at a time")
      ->check(Within(1, 1e9));
  command.add_option("--tolerance", options.tolerance, "Highest relative L2 error of any output")
      ->check(Within(0, 1e9));
  command.add_flag("--json", options.json, "Print JSON instead of tables");
  AddGeneratedInputs(command, options.inputs);
  a.AddFlags(command, "-a");
  b.AddFlags(command, "-b");
}

absl::StatusOr<bool> Manage(const Endpoint& endpoint, const std::string& model, bool load) {
  ABSL_ASSIGN_OR_RETURN(Client client, Client::Create(endpoint));
  ABSL_RETURN_IF_ERROR(load ? client.Load(model) : client.Unload(model));
  absl::PrintF("%s %s\n", load ? "loaded" : "unloaded", Printable(model));
  return true;
}

ExitCode Conclude(const absl::StatusOr<bool>& outcome) {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    std::perror("inferctl: cannot write to standard output");
    return kBadInput;
  }
  if (outcome.ok()) return *outcome ? kGood : kCheckFailed;
  const absl::Status& status = outcome.status();
  absl::FPrintF(stderr, "inferctl:");
  for (std::string_view line : absl::StrSplit(status.message(), '\n')) {
    absl::FPrintF(stderr, " %s\n", Printable(line));
  }
  if (absl::IsInvalidArgument(status)) return kBadInput;
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ? kUnreachable : kRefused;
}

int Main(int argc, char** argv) {
  CLI::App app("Calls and load-tests inferd, Triton or any other KServe v2 server.", "inferctl");
  app.set_version_flag("--version", "inferctl " INFERD_VERSION);
  app.require_subcommand(0, 1)->footer(kExitCodes)->option_defaults()->always_capture_default();
  app.get_formatter()->enable_footer_formatting(false);
  app.get_formatter()->column_width(38);
  app.get_formatter()->right_column_width(62);
  app.get_formatter()->long_option_alignment_ratio(0.16F);
  const auto add = [&](const char* name, const char* help, const char* examples) {
    return app.add_subcommand(name, help)->footer(absl::StrCat("Examples:\n", examples));
  };
  Connection server;
  Connection second_server;
  ModelRef model;

  CLI::App* status = add("status", "Show devices, models, memory and batching",
                         "  inferctl status --url gpu-host:8001\n"
                         "  inferctl status resnet");
  bool json = false;
  AddModel(*status, model)->description("Show this one alone, with its inputs and outputs");
  status->add_flag("--json", json, "Print JSON instead of tables");

  CLI::App* ready = add("ready", "Exit with 0 if the server or a model is ready",
                        "  inferctl ready resnet --wait 60");
  double wait = 0;
  AddModel(*ready, model);
  ready->add_option("--wait", wait, "Seconds to keep asking")->check(Within(0, 1e7));

  CLI::App* load = add("load", "Load or reload a model", "  inferctl load resnet");
  CLI::App* unload = add("unload", "Unload a model", "  inferctl unload resnet");
  for (CLI::App* command : {load, unload}) {
    command->add_option("MODEL", model.name, "The model's name")->required();
  }

  CLI::App* infer =
      add("infer", "Send one request and show the answer",
          "  inferctl infer resnet cat.jpg --imagenet --top 5 --softmax\n"
          "  inferctl infer bert input_ids=ids.npy attention_mask=mask.npy --save out");
  InferOptions infer_options;
  AddInferFlags(*infer, infer_options);

  CLI::App* bench = add("bench", "Measure throughput and latency under load",
                        "  inferctl bench resnet --concurrency 1:64 --html report.html\n"
                        "  inferctl bench bert --rate 500 --poisson --length 16:128\n"
                        "  inferctl bench bert --rate 500 --max-p99 20");
  BenchOptions bench_options;
  AddBenchFlags(*bench, bench_options);

  CLI::App* compare = add("compare", "Compare two servers' answers and latency",
                          "  inferctl compare triton:8001 inferd:8001 bert --length 16:128");
  CompareOptions compare_options;
  AddCompareFlags(*compare, compare_options, server, second_server);

  for (CLI::App* command : {status, ready, load, unload, infer, bench}) {
    server.AddFlags(*command, "");
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kGood : kBadInput;
  }
  if (app.get_subcommands().empty()) {
    absl::FPrintF(stderr, "%s", app.help());
    return kBadInput;
  }
  bench_options.load.seed = bench_options.inputs.seed;

  const auto run = [&]() -> absl::StatusOr<bool> {
    ABSL_ASSIGN_OR_RETURN(const Endpoint endpoint, server.ToEndpoint());
    if (*status) return ShowStatus(endpoint, model, json);
    if (*ready) return AwaitReady(endpoint, model, wait);
    if (*load || *unload) return Manage(endpoint, model.name, load->parsed());
    if (*infer) return Infer(endpoint, infer_options);
    if (*bench) return Bench(endpoint, bench_options);
    ABSL_ASSIGN_OR_RETURN(const Endpoint second, second_server.ToEndpoint());
    return Compare(endpoint, second, compare_options);
  };
  return Conclude(run());
}

}  // namespace
}  // namespace inferd::client

int main(int argc, char** argv) { return inferd::client::Main(argc, argv); }
