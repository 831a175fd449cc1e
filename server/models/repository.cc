#include "server/models/repository.h"

#include <sys/stat.h>

#include <algorithm>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

namespace fs = std::filesystem;

// Deep enough for VERSION/model.onnx/FOLDER/FILE. It also ends any cycle of links.
constexpr int kDeepestFile = 4;

bool IsFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

bool IsFile(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

// Leaves out hidden entries, such as .git and the ..data of a Kubernetes volume.
absl::StatusOr<std::vector<fs::path>> List(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  if (!error) return entries;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", Quoted(folder.string()), ": ", error.message()));
}

void ForEachFile(const fs::path& path, int depth,
                 absl::FunctionRef<void(const fs::path&, const struct stat&)> visit) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return;
  if (!S_ISDIR(status.st_mode)) return visit(path, status);
  if (depth == 0) return;
  for (const fs::path& entry : List(path).value_or(std::vector<fs::path>())) {
    ForEachFile(entry, depth - 1, visit);
  }
}

uint64_t Fingerprint(const fs::path& path) {
  uint64_t sum = 0;
  ForEachFile(path, kDeepestFile, [&](const fs::path& file, const struct stat& status) {
    // The change time moves even where a copy restores the modification time.
    sum += absl::HashOf(file.native(), status.st_size, status.st_mtim.tv_sec,
                        status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  });
  return sum;
}

bool IsInside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

bool IsPlainFilename(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace

absl::StatusOr<fs::path> ModelFolder::ModelFile(int64_t version, std::string_view filename) const {
  if (is_lone_file) return path;
  if (filename.empty()) filename = "model.onnx";
  if (!IsPlainFilename(filename)) {
    return absl::InvalidArgumentError(
        absl::StrCat("default_model_filename ", Quoted(filename), " must be a plain file name"));
  }
  fs::path file = path / absl::StrCat(version) / filename;
  if (IsFolder(file)) file /= "model.onnx";
  if (IsFile(file)) return file;
  return absl::InvalidArgumentError(
      absl::StrCat("there is no file ", Quoted(file.string()), "; inferd serves only ONNX models"));
}

int64_t ModelFolder::VersionBytes(int64_t version) const {
  int64_t bytes = 0;
  ForEachFile(is_lone_file ? path : path / absl::StrCat(version), kDeepestFile,
              [&](const fs::path&, const struct stat& status) { bytes += status.st_size; });
  return bytes;
}

absl::StatusOr<fs::path> ModelFolder::Resolve(const fs::path& relative,
                                              const fs::path& model_file) const {
  const absl::Status outside = absl::InvalidArgumentError(
      absl::StrCat(Quoted(relative.string()), " lies outside the model's folder"));
  if (relative.is_absolute() || std::ranges::contains(relative, "..")) return outside;
  std::error_code error;
  const fs::path folder = is_lone_file ? fs::absolute(path, error).parent_path() : path;
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", Quoted(relative.string()), ": ", error.message()));
  }
  if (const fs::path root = fs::canonical(folder, error); !error && IsInside(file, root)) {
    return file;
  }
  if (file.parent_path() == fs::canonical(model_file, error).parent_path()) return file;
  return outside;
}

absl::Status CheckModelName(std::string_view name) {
  if (IsPlainFilename(name) && !name.starts_with('.') && Printable(name) == name &&
      !absl::StripAsciiWhitespace(name).empty()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(Quoted(name), " is not a valid model name"));
}

absl::StatusOr<std::set<std::string>> Repository::Names() const {
  std::set<std::string> names;
  for (const fs::path& source : sources_) {
    if (IsFile(source)) {
      ABSL_RETURN_IF_ERROR(CheckModelName(source.stem().string()));
      names.insert(source.stem().string());
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, List(source));
    for (const fs::path& entry : entries) {
      const std::string name = (IsFolder(entry) ? entry.filename() : entry.stem()).string();
      if (name != "lost+found" && Has(name)) names.insert(name);
    }
  }
  return names;
}

std::vector<fs::path> Repository::Locations(std::string_view name) const {
  std::vector<fs::path> found;
  if (!CheckModelName(name).ok()) return found;
  for (const fs::path& source : sources_) {
    if (IsFile(source)) {
      if (source.stem() == name) found.push_back(source);
    } else if (IsFolder(source / name)) {
      found.push_back(source / name);
    } else if (const fs::path file = source / absl::StrCat(name, ".onnx"); IsFile(file)) {
      found.push_back(file);
    }
  }
  return found;
}

absl::StatusOr<ModelFolder> Repository::Find(std::string_view name) const {
  ABSL_RETURN_IF_ERROR(CheckModelName(name));
  const std::vector<fs::path> found = Locations(name);
  if (found.empty()) return absl::NotFoundError("failed to poll from model repository");
  if (found.size() > 1) {
    return absl::InvalidArgumentError(absl::StrCat("the name stands for both ",
                                                   Quoted(found[0].string()), " and ",
                                                   Quoted(found[1].string())));
  }
  ModelFolder folder{.name = std::string(name), .path = found[0]};
  folder.fingerprint = Fingerprint(folder.path);
  if (!IsFolder(folder.path)) {
    folder.is_lone_file = true;
    folder.versions = {1};
    return folder;
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, List(folder.path));
  for (const fs::path& entry : entries) {
    const std::string text = entry.filename().string();
    int64_t version = 0;
    if (absl::SimpleAtoi(text, &version) && version >= 0 && absl::StrCat(version) == text &&
        IsFolder(entry)) {
      folder.versions.insert(version);
    }
  }
  const fs::path named = folder.path / "configs" / (config_name_ + ".pbtxt");
  if (!config_name_.empty() && IsFile(named)) {
    folder.config = named;
  } else if (const fs::path plain = folder.path / "config.pbtxt"; IsFile(plain)) {
    folder.config = plain;
  }
  return folder;
}

}  // namespace inferd::server
