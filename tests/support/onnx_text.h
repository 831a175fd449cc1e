// Models written in ONNX's text syntax.

#ifndef INFERD_TESTS_SUPPORT_ONNX_TEXT_H_
#define INFERD_TESTS_SUPPORT_ONNX_TEXT_H_

#include <filesystem>
#include <string>
#include <string_view>

namespace inferd {

// The bytes of a model file. `graph` may be followed by functions in the domain "local". Fails the
// test if it does not parse.
std::string ModelBytes(std::string_view graph, int opset = 21);

// A new, empty folder, which goes with all its files when this does.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

  // Overwrites the file in place if it exists. Makes the folders on the way.
  std::filesystem::path Write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace inferd

#endif  // INFERD_TESTS_SUPPORT_ONNX_TEXT_H_
