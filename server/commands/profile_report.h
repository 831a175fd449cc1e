// The forms in which `inferd profile` gives its results.

#ifndef INFERD_SERVER_COMMANDS_PROFILE_REPORT_H_
#define INFERD_SERVER_COMMANDS_PROFILE_REPORT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "backends/device.h"
#include "engine/graph/signature.h"
#include "engine/kernels/generate.h"
#include "engine/runtime/probes.h"
#include "engine/runtime/profile.h"
#include "engine/runtime/tuning_options.h"

namespace inferd {

// What all cases have in common.
struct ProfileSetting {
  DeviceInfo device;
  MatrixUnit unit = MatrixUnit::kFma;
  std::optional<Ceilings> ceilings;
  Signature signature;
  absl::Duration load_time;
  int64_t compiled_kernels = 0;  // During load.
  int64_t weight_bytes = 0;
};

struct ProfiledCase {
  std::vector<Dims> input_dims;
  Profile profile;
};

std::string ProfileText(const ProfileSetting& setting, const ProfiledCase& one);

// These two give one line each.
std::string ProfileJson(const ProfileSetting& setting, const ProfiledCase& one);
std::string TuningJson(const TuningRecord& record);

// In the Trace Event Format, with a track for each case. Kernels stand end to end, since their
// durations are measured and the gaps between them are not.
std::string TraceJson(const ProfileSetting& setting, std::span<const ProfiledCase> cases);

}  // namespace inferd

#endif  // INFERD_SERVER_COMMANDS_PROFILE_REPORT_H_
