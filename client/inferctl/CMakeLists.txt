find_package(CLI11 CONFIG REQUIRED)
find_package(hdr_histogram CONFIG REQUIRED)

inferd_library(inferctl_commands
  SOURCES bench.cc classes.cc compare.cc files.cc html_report.cc image.cc image_decode.cc infer.cc
          input_generator.cc inputs.cc latency.cc levels.cc load_generator.cc npy.cc report.cc
          shared_memory.cc status.cc text.cc
  DEPS inferd_client
  PRIVATE_DEPS hdr_histogram::hdr_histogram nlohmann_json::nlohmann_json absl::cleanup)

find_package(libjpeg-turbo 3 CONFIG QUIET)
find_package(PNG QUIET)
if(libjpeg-turbo_FOUND AND PNG_FOUND)
  target_link_libraries(inferctl_commands PRIVATE libjpeg-turbo::turbojpeg PNG::PNG)
  set_source_files_properties(image_decode.cc PROPERTIES COMPILE_DEFINITIONS INFERD_IMAGES)
else()
  message(STATUS "inferctl will not read images: libjpeg-turbo 3 or libpng is missing")
endif()

inferd_program(inferctl SOURCES main.cc DEPS inferctl_commands CLI11::CLI11)
target_compile_definitions(inferctl PRIVATE INFERD_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
