#include "server/flags.h"

#include <sched.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/kernels/generate.h"
#include "server/core/version.h"
#include "server/listener_flags.h"

namespace inferd::server {
namespace {

constexpr int kUsageError = 2;

// Triton's flags that cannot change an answer.
constexpr std::string_view kIgnoredFlags =
    "strict-model-config allow-gpu-metrics allow-cpu-metrics backend-directory repoagent-directory "
    "cache-directory cache-config pinned-memory-pool-byte-size cuda-memory-pool-byte-size "
    "cuda-virtual-address-size min-supported-compute-capability buffer-manager-thread-count "
    "model-load-retry-count model-load-gpu-limit metrics-config metrics-interval-ms trace-config "
    "rate-limit rate-limit-resource host-policy enable-peer-access response-cache-byte-size "
    "grpc-infer-thread-count grpc-infer-allocation-pool-size grpc-max-response-pool-size "
    "grpc-keepalive-permit-without-calls grpc-http2-max-pings-without-data "
    "grpc-http2-min-recv-ping-interval-without-data grpc-http2-max-ping-strikes "
    "grpc-max-connection-age grpc-max-connection-age-grace grpc-header-forward-pattern "
    "http-header-forward-pattern";

// Triton's flags that would, and what to do about each.
constexpr std::pair<const char*, const char*> kRefusedFlags[] = {
    {"--http-restricted-api", "use --token-file and --admin-token-file"},
    {"--grpc-restricted-protocol", "use --token-file and --admin-token-file"},
    {"--model-namespacing", "give each model a name of its own"},
    {"--allow-sagemaker", "inferd has no SageMaker endpoint"},
    {"--allow-vertex-ai", "inferd has no Vertex AI endpoint"},
};

// What Resolve() has yet to make sense of.
struct Pending : ListenerFlags {
  std::vector<std::string> sources;
  std::vector<std::string> backend_config;
};

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 2;
}

std::filesystem::path DefaultCacheDir() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache != '\0') return std::filesystem::path(cache) / "inferd";
  return home != nullptr ? std::filesystem::path(home) / ".cache/inferd" : "";
}

Clock::duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// The kinds of flag, in one group of the help.
class Section {
 public:
  Section(CLI::App* app, std::string title) : app_(*app), title_(std::move(title)) {}

  template <typename T>
  CLI::Option* Value(const std::string& name, T& value, const std::string& help) {
    return app_.add_option(name, value, help)->group(title_);
  }

  CLI::Option* List(const std::string& name, std::vector<std::string>& values,
                    const std::string& help) {
    return Value(name, values, help)->allow_extra_args(false)->take_all();
  }

  // Triton writes these as --flag=true and as --flag true.
  void Switch(const std::string& name, bool& value, const std::string& help) {
    app_.add_option_function<std::string>(
            name,
            [&value, name](const std::string& text) {
              value = true;
              if (text.empty() || absl::SimpleAtob(text, &value)) return;
              value = text == "on";
              if (text != "on" && text != "off")
                throw CLI::ValidationError(name, "is true or false");
            },
            help)
        ->expected(0, 1)
        ->type_name("BOOL")
        ->group(title_);
  }

  void Flag(const std::string& name, bool& value, const std::string& help) {
    app_.add_flag(name, value, help)->group(title_);
  }

  template <typename T>
  void Number(const std::string& name, T& value, int64_t least, int64_t most,
              const std::string& help) {
    Integer(
        name, [&value](int64_t n) { value = static_cast<T>(n); }, help)
        ->check(CLI::Range(least, most).description(""))
        ->default_str(std::to_string(value));
  }

  void Bytes(const std::string& name, const std::function<void(int64_t)>& set,
             const std::string& help) {
    Integer(name, set, help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->check(CLI::Range(int64_t{1}, int64_t{1} << 50).description(""))
        ->type_name("SIZE");
  }

  void Seconds(const std::string& name, double least, const std::function<void(double)>& set,
               const std::string& help) {
    app_.add_option_function<double>(name, set, help)
        ->check(CLI::Range(least, 1e8).description(""))
        ->type_name("SECONDS")
        ->group(title_);
  }

  // `set` gets the choice's position.
  void Choice(const std::string& name, const std::vector<std::string>& choices,
              std::function<void(int)> set, const std::string& help) {
    app_.add_option_function<std::string>(
            name,
            [choices, set = std::move(set)](const std::string& text) {
              set(static_cast<int>(std::ranges::find(choices, text) - choices.begin()));
            },
            help)
        ->transform(CLI::IsMember(choices, CLI::ignore_case).description(""))
        ->type_name(absl::StrJoin(choices, "|"))
        ->group(title_);
  }

 private:
  CLI::Option* Integer(const std::string& name, const std::function<void(int64_t)>& set,
                       const std::string& help) {
    return app_.add_option_function<int64_t>(name, set, help)->group(title_);
  }

  CLI::App& app_;
  const std::string title_;
};

void AddDeviceFlags(CLI::App& app, Flags& flags) {
  ModelDefaults& defaults = flags.daemon.models.defaults;
  Section section(&app, "Devices");
  section.Choice(
      "--backend", {"auto", "vulkan", "opencl"},
      [&](int choice) {
        if (choice > 0) flags.devices.backend = choice == 1 ? Backend::kVulkan : Backend::kOpenCl;
      },
      "auto takes a GPU first, then the faster matrix unit");
  section.Value("--device", flags.devices.indices, "As numbered by `inferd devices`: N[,N...]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all();
  section.Flag("--require-gpu", flags.devices.require_gpu, "Fail if there is only a CPU driver");
  section.Choice(
      "--precision", {"model", "tf32", "fp16"},
      [&](int choice) { defaults.precision = static_cast<Precision>(choice); },
      "What models compute in; by default, their own types");
  section.Choice(
      "--matrix-unit", {"fma", "coopmat", "mma", "wgmma", "auto"},
      [&](int choice) {
        if (choice <= static_cast<int>(MatrixUnit::kWgmma))
          flags.accelerator.unit = static_cast<MatrixUnit>(choice);
      },
      "By default, the fastest that proves right");
  section
      .Value("--cache-dir", flags.accelerator.cache_dir, "For kernels and tuning; \"\" keeps none")
      ->default_str("~/.cache/inferd")
      ->type_name("DIR");
  section.Seconds(
      "--tune-seconds", 0, [&](double seconds) { defaults.tune_time = absl::Seconds(seconds); },
      "Tuning at each first load; 4 on a GPU, 0 on a CPU");
}

void AddModelFlags(CLI::App& app, Flags& flags, std::vector<std::string>& repositories) {
  ModelCache::Options& models = flags.daemon.models;
  Section section(&app, "Models");
  section.List("--model-repository,--model-store", repositories, "A folder in Triton's layout")
      ->type_name("DIR");
  section.Choice(
      "--model-control-mode", {"none", "poll", "explicit", "on-demand"},
      [&](int choice) { models.mode = static_cast<ControlMode>(choice); },
      "When models load; by default all, at the start");
  section.List("--load-model", models.startup_models, "To load at the start; * is all");
  section.Seconds(
      "--repository-poll-secs", 0.01,
      [&](double seconds) { models.poll_interval = FromSeconds(seconds); },
      "Between looks for changed files; 15");
  section.Value("--model-config-name", flags.config_name, "Prefer configs/NAME.pbtxt");
  section.Bytes(
      "--memory-budget", [&](int64_t bytes) { flags.memory_budget = bytes; },
      "On each device, such as 8GiB; 90% of a GPU");
  section.Number("--model-load-thread-count", models.load_threads, 1, 256, "Loads at once");
  section.Number("--default-max-batch-size", models.defaults.max_batch_size, 0, 1 << 20,
                 "For models whose config sets none");
  section.Number("--batches-in-flight", models.defaults.lanes, 1, 16, "For each model and device");
  section.Switch("--exit-on-error", flags.daemon.exit_on_error, "If a first load fails; true");
  section.Switch("--strict-readiness", models.strict_readiness,
                 "Ready only with all first models; true");
}

void AddListenerFlags(CLI::App& app, Flags& flags, Pending& pending) {
  Section section(&app, "Listening");
  section.Value("--address", pending.address, "For all three ports")
      ->capture_default_str()
      ->type_name("HOST");
  section.Number("--grpc-port", pending.grpc.port, 0, 65535, "0 picks a free port, here and below");
  section.Number("--http-port", pending.http.port, 0, 65535, "");
  section.Number("--metrics-port", pending.metrics_port, 0, 65535, "");
  section.Value("--grpc-address", pending.grpc_address, "");
  section.Value("--http-address", pending.http_address, "");
  section.Value("--metrics-address", pending.metrics_address, "");
  section.Switch("--allow-grpc", pending.allow_grpc, "true");
  section.Switch("--allow-http", pending.allow_http, "true");
  section.Switch("--allow-metrics", pending.allow_metrics, "true");
  section.Switch("--allow-client-shm", flags.daemon.core.allow_shared_memory,
                 "System shared memory; false");
  section.Number("--grpc-thread-count", pending.grpc.threads, 2, 1024, "");
  section.Number("--http-thread-count", pending.http.threads, 1, 1024, "");
  section.Value("--id", flags.daemon.core.name, "The name in the server's metadata");

  Section security(&app, "Security");
  security.Value("--tls-cert", pending.certificate, "PEM chain, for gRPC and HTTP")
      ->type_name("FILE");
  security.Value("--tls-key", pending.key, "")->type_name("FILE");
  security.Value("--tls-client-ca", pending.client_roots, "Require client certificates")
      ->type_name("FILE");
  security.Value("--token-file", pending.token_file, "Require this bearer token")
      ->type_name("FILE");
  security.Value("--admin-token-file", pending.admin_token_file, "And this to load or unload")
      ->type_name("FILE");
}

void AddLimitFlags(CLI::App& app, Flags& flags, Pending& pending) {
  DaemonOptions& daemon = flags.daemon;
  Section section(&app, "Limits");
  section.Number("--max-queue-size", daemon.models.defaults.max_queue_size, 1, 1 << 24,
                 "Waiting requests, for each model");
  section.Bytes(
      "--max-queue-bytes", [&](int64_t bytes) { daemon.core.max_queued_bytes = bytes; },
      "Of all unanswered requests; 1GiB");
  section.Bytes(
      "--grpc-max-input-size", [&](int64_t bytes) { pending.grpc.max_message_bytes = bytes; },
      "512MiB");
  section.Bytes(
      "--http-max-input-size", [&](int64_t bytes) { pending.http.max_body_bytes = bytes; },
      "64MiB");
  section.Number("--max-connections", pending.http.max_connections, 1, 1 << 24, "For each port");
  section.Seconds(
      "--http-timeout-secs", 0.01,
      [&](double seconds) { pending.http.timeout = FromSeconds(seconds); },
      "For a request to arrive; 30");
  section.Seconds(
      "--device-timeout-secs", 0.01,
      [&](double seconds) { daemon.models.defaults.device_timeout = FromSeconds(seconds); },
      "A longer run is a hung device; 60 on a GPU");
  section.Seconds(
      "--exit-timeout-secs", 0, [&](double seconds) { daemon.exit_timeout = FromSeconds(seconds); },
      "To finish requests on SIGTERM; 30");

  section.Seconds(
      "--exit-delay-secs", 0, [&](double seconds) { daemon.exit_delay = FromSeconds(seconds); },
      "To serve on, not ready, before that; 0");

  Section log(&app, "Log");
  log.Choice(
      "--log-format", {"text", "json", "default", "ISO8601"},
      [&](int choice) { flags.log.json = choice == 1; }, "The last two are text");
  log.Value("--log-file", flags.log.file, "In place of standard error")->type_name("FILE");
  app.add_option_function<std::string>(
         "--log-verbose",
         [&](const std::string& level) { flags.log.verbose = level != "0" && level != "false"; },
         "Log each failed request")
      ->expected(0, 1)
      ->type_name("LEVEL")
      ->group("Log");
}

// These stay out of the help.
void AddTritonFlags(CLI::App& app, Flags& flags, Pending& pending) {
  Section section(&app, "");
  section.Switch("--log-info", flags.log.info, "");
  section.Switch("--log-warning", flags.log.warning, "");
  section.Switch("--log-error", flags.log.error, "");
  section.Switch("--reuse-grpc-port", pending.grpc.reuse_port, "");
  section.Switch("--reuse-http-port", pending.http.reuse_port, "");
  section.Switch("--grpc-use-ssl", pending.grpc_ssl, "");
  section.Switch("--grpc-use-ssl-mutual", pending.grpc_mutual_ssl, "");
  section.Value("--grpc-server-cert", pending.grpc_certificate, "");
  section.Value("--grpc-server-key", pending.grpc_key, "");
  section.Value("--grpc-root-cert", pending.grpc_client_roots, "");
  section.Number("--grpc-keepalive-time", pending.grpc.keepalive_time_ms, 1, INT32_MAX, "");
  section.Number("--grpc-keepalive-timeout", pending.grpc.keepalive_timeout_ms, 1, INT32_MAX, "");
  section.Choice(
      "--grpc-infer-response-compression-level", {"none", "low", "medium", "high"},
      [&](int level) { pending.grpc.compression_level = level; }, "");
  section.List("--backend-config", pending.backend_config, "");

  const auto add = [&](const std::string& name,
                       const std::function<void(const std::string&)>& seen) {
    app.add_option_function<std::string>(name, seen)->expected(0, 1)->take_last()->group("");
  };
  for (const std::string_view flag : absl::StrSplit(kIgnoredFlags, ' ')) {
    const std::string name = absl::StrCat("--", flag);
    add(name, [&flags, name](const std::string&) { flags.ignored.push_back(name); });
  }
  app.add_flag_callback("--disable-auto-complete-config",
                        [&] { flags.ignored.emplace_back("--disable-auto-complete-config"); })
      ->group("");
  for (const auto& [name, advice] : kRefusedFlags) {
    add(name, [name, advice](const std::string& value) {
      if (bool on = true; absl::SimpleAtob(value, &on) && !on) return;
      throw CLI::ValidationError(name, absl::StrCat("is not supported: ", advice));
    });
  }
}

void AddCommands(CLI::App& app, Flags& flags) {
  const auto add = [&](const char* name, Flags::Command command, const char* help) {
    CLI::App* subcommand = app.add_subcommand(name, help);
    subcommand->footer("It also takes the flags under Devices in `inferd --help`.");
    subcommand->fallthrough()->callback([&flags, command] { flags.command = command; });
    return Section(subcommand, "Options");
  };
  add("devices", Flags::kDevices, "List each device and its matrix unit");
  add("check", Flags::kCheck, "Say whether each model will run and batch")
      .Flag("--json", flags.json, "");
  add("warm", Flags::kWarm, "Fill the kernel cache, and exit");

  ProfileOptions& options = flags.profile;
  Section profile = add("profile", Flags::kProfile, "Time a model, kernel by kernel");
  profile.List("--shape", options.shapes, "NAME:1,3,224,224; repeat a name for a further case");
  profile.List("--input", options.inputs, "NAME=FILE of raw elements");
  profile.Number("--runs", options.runs, 1, 1 << 24, "Timed runs, at most");
  profile.Flag("--tune-for-shapes", options.tune_for_shapes, "Also tune for these very sizes");
  profile.Flag("--json", flags.json, "");
  profile.Value("--save-outputs", options.save_outputs, "")->type_name("DIR");
  profile.Value("--trace", options.trace, "For Perfetto")->type_name("FILE");
  TuningOptions& tuning = options.model_options.tuning;
  profile.Number("--tune-candidates", tuning.candidates, 1, 1 << 16,
                 "Tilings to try for each step");
  profile.Flag("--compile-only", tuning.compile_only, "Compile the candidates, and time none");
  profile.Value("--tuning-log", options.tuning_log, "Each timed tiling")->type_name("FILE");
  profile.Value("--dump-kernels", options.dump_kernels, "")->type_name("DIR");
}

absl::Status Resolve(Pending& pending, Flags& flags) {
  ModelCache::Options& models = flags.daemon.models;
  flags.devices.cache_dir = flags.accelerator.cache_dir;
  flags.sources.assign(pending.sources.begin(), pending.sources.end());
  if (flags.sources.empty() && flags.command != Flags::kDevices) {
    return absl::InvalidArgumentError("name an ONNX file or a --model-repository; see --help");
  }
  if (flags.sources.size() > 1 && flags.command == Flags::kProfile) {
    return absl::InvalidArgumentError("profile takes one model");
  }
  if (!models.startup_models.empty() && models.mode != ControlMode::kExplicit &&
      models.mode != ControlMode::kOnDemand) {
    return absl::InvalidArgumentError(
        "--load-model needs --model-control-mode explicit or on-demand");
  }
  for (const std::string& setting : pending.backend_config) {
    std::string_view rest = absl::StripPrefix(setting, "onnxruntime,");
    if (!absl::ConsumePrefix(&rest, "default-max-batch-size=")) {
      flags.ignored.push_back("--backend-config=" + setting);
    } else if (uint16_t size = 0; absl::SimpleAtoi(rest, &size)) {
      models.defaults.max_batch_size = size;
    } else {
      return absl::InvalidArgumentError("--backend-config: default-max-batch-size is not a size");
    }
  }
  return ResolveListeners(pending, flags.daemon);
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  flags.accelerator.cache_dir = DefaultCacheDir();
  Pending pending;
  pending.grpc.threads = pending.http.threads = std::clamp(UsableCores(), 2, 32);

  CLI::App app("Serves ONNX models on any GPU with a Vulkan or OpenCL driver.", "inferd");
  app.set_version_flag("--version", absl::StrCat("inferd ", Version()));
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  app.add_option("MODEL", pending.sources, "An ONNX file, or a repository")->take_all();
  AddCommands(app, flags);
  std::vector<std::string> repositories;
  AddDeviceFlags(app, flags);
  AddModelFlags(app, flags, repositories);
  AddListenerFlags(app, flags, pending);
  AddLimitFlags(app, flags, pending);
  AddTritonFlags(app, flags, pending);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kUsageError;
  }
  pending.sources.insert(pending.sources.end(), repositories.begin(), repositories.end());
  if (const absl::Status status = Resolve(pending, flags); !status.ok()) {
    std::cerr << "inferd: " << status.message() << "\n";
    return kUsageError;
  }
  return flags;
}

}  // namespace inferd::server
