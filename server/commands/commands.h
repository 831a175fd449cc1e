// The commands of `inferd` that do a job and exit. Each prints its report to `out`. Those that open
// devices must be called before the process starts any thread.

#ifndef INFERD_SERVER_COMMANDS_COMMANDS_H_
#define INFERD_SERVER_COMMANDS_COMMANDS_H_

#include <filesystem>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "backends/discovery.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/model.h"

namespace inferd {

// One version of a model, as its repository describes it.
struct ModelFile {
  std::string name;
  std::filesystem::path path;
  ModelOptions options;
  absl::Status config;             // If not OK, why the repository or its config refuses the model.
  std::vector<std::string> notes;  // For `check` to print, such as config fields that are ignored.
};

struct DevicesOptions {
  Accelerator::Options accelerator;
};

// Lists each device with its matrix unit, or why it is unusable. Fails if none is usable.
absl::Status DevicesCommand(const DevicesOptions& options, std::ostream& out);

struct CheckOptions {
  std::vector<ModelFile> models;
  bool json = false;
};

// Says of each model whether it will run, whether it batches, and what memory it needs. Opens no
// device. Fails if any model would not run.
absl::Status CheckCommand(const CheckOptions& options, std::ostream& out);

struct WarmOptions {
  std::vector<ModelFile> models;
  DeviceRequest devices;
  Accelerator::Options accelerator;
};

// Loads each model on each device to fill the cache folder. Fails, after trying all, if any did.
absl::Status WarmCommand(const WarmOptions& options, std::ostream& out);

struct ProfileOptions {
  std::filesystem::path model;
  ModelOptions model_options;  // --tune-candidates N and --compile-only set its `tuning`.
  DeviceRequest devices;
  Accelerator::Options accelerator;  // --matrix-unit sets its `unit`.

  // --shape NAME:1,3,224,224 and --input NAME=FILE, as given. A name's k-th mention belongs to the
  // k-th case, and its last mention to all later ones. A file holds raw little-endian elements.
  // Inputs without a file are generated.
  std::vector<std::string> shapes;
  std::vector<std::string> inputs;

  int runs = 100;                // --runs: the most timed runs of each kind, for each case.
  bool tune_for_shapes = false;  // --tune-for-shapes: also tune for these very sizes.
  bool json = false;             // --json: one object, on one line, for each case.

  std::filesystem::path save_outputs;  // --save-outputs DIR: writes DIR/CASE/output_K.bin.
  std::filesystem::path trace;         // --trace FILE: for Perfetto.
  std::filesystem::path dump_kernels;  // --dump-kernels DIR: the source of each kernel that ran.
  std::filesystem::path tuning_log;    // --tuning-log FILE: each timed tiling, as JSON lines.
};

// Times a model as a whole and kernel by kernel, against the device's measured ceilings.
absl::Status ProfileCommand(const ProfileOptions& options, std::ostream& out);

}  // namespace inferd

#endif  // INFERD_SERVER_COMMANDS_COMMANDS_H_
