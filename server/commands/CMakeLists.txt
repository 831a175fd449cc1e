find_package(nlohmann_json CONFIG REQUIRED)

inferd_library(inferd_commands
  SOURCES check.cc devices.cc profile.cc profile_inputs.cc profile_report.cc warm.cc
  DEPS inferd_backends inferd_runtime
  PRIVATE_DEPS inferd_server_base nlohmann_json::nlohmann_json)
