#ifndef INFERD_SERVER_MODELS_SURVEY_H_
#define INFERD_SERVER_MODELS_SURVEY_H_

#include <vector>

#include "absl/status/statusor.h"
#include "server/commands/commands.h"
#include "server/models/repository.h"
#include "server/models/served_model.h"

namespace inferd::server {

// Each version that a server would load, with the verdict of its config. It opens no device.
absl::StatusOr<std::vector<ModelFile>> SurveyModels(const Repository& repository,
                                                    const ModelDefaults& defaults, bool on_cpu);

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_SURVEY_H_
