#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#ifdef INFERD_IMAGES
#include <png.h>
#include <turbojpeg.h>
#endif

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/inferctl/image.h"

namespace inferd::client {
namespace {

constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";
constexpr std::string_view kPngMagic = "\x89PNG";

#ifdef INFERD_IMAGES

absl::StatusOr<Image> Allocate(int64_t width, int64_t height) {
  if (width * height > 100'000'000) {
    return absl::InvalidArgumentError(
        absl::StrCat(width, "x", height, " is past the limit of 100 megapixels"));
  }
  Image image{static_cast<int>(width), static_cast<int>(height)};
  image.pixels.resize(static_cast<size_t>(width * height * 4));
  return image;
}

absl::StatusOr<Image> DecodeJpeg(std::string_view file) {
  const std::unique_ptr<void, void (*)(tjhandle)> owner(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tjhandle jpeg = owner.get();
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  if (tj3DecompressHeader(jpeg, bytes, file.size()) == 0) {
    ABSL_ASSIGN_OR_RETURN(
        Image image, Allocate(tj3Get(jpeg, TJPARAM_JPEGWIDTH), tj3Get(jpeg, TJPARAM_JPEGHEIGHT)));
    if (tj3Decompress8(jpeg, bytes, file.size(), image.pixels.data(), 0, TJPF_RGBA) == 0) {
      return image;
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("cannot decode JPEG: ", tj3GetErrorStr(jpeg)));
}

absl::StatusOr<Image> DecodePng(std::string_view file) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_imagep)> owner(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, file.data(), file.size()) != 0) {
    ABSL_ASSIGN_OR_RETURN(Image image, Allocate(png.width, png.height));
    png.format = PNG_FORMAT_RGBA;
    png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // Scale 16-bit samples; do not change their gamma.
    if (png_image_finish_read(&png, nullptr, image.pixels.data(), 0, nullptr) != 0) return image;
  }
  return absl::InvalidArgumentError(absl::StrCat("cannot decode PNG: ", png.message));
}

#endif

}  // namespace

bool IsImage(std::string_view file) {
  return file.starts_with(kJpegMagic) || file.starts_with(kPngMagic);
}

absl::StatusOr<Image> DecodeImage([[maybe_unused]] std::string_view file) {
#ifdef INFERD_IMAGES
  return file.starts_with(kJpegMagic) ? DecodeJpeg(file) : DecodePng(file);
#else
  return absl::UnimplementedError("this inferctl was built without libjpeg-turbo and libpng");
#endif
}

}  // namespace inferd::client
