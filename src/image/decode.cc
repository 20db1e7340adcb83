#include "image/decode.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "image/formats/formats.h"

namespace moraine {
namespace {

struct ImageFormat {
  const char* name;
  PixelSize (*measure)(std::string_view file);
  formats::Decoded (*decode)(std::string_view file);
};

ImageFormat format_of(std::string_view file) {
  if (file.starts_with("\x89PNG")) return {"PNG", formats::measure_png, formats::decode_png};
  if (file.starts_with("\xFF\xD8\xFF")) return {"JPEG", formats::measure_jpeg, formats::decode_jpeg};
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP") {
    return {"WebP", formats::measure_webp, formats::decode_webp};
  }
  if (file.starts_with("GIF8")) return {"GIF", formats::measure_gif, formats::decode_gif};
  if (file.empty()) throw Error("the image is empty");
  throw Error("the image is corrupt, or is not a PNG, JPEG, WebP or GIF image; convert it to one of those");
}

template <typename Result>
Result read_as(const char* format, Result (*read)(std::string_view), std::string_view file) {
  try {
    return read(file);
  } catch (const Error& error) {
    throw Error("the image is a corrupt or truncated {} image, and cannot be decoded: {}", format,
                error.what());
  }
}

// From 1 to 8. Damaged EXIF data says nothing, as it does to a viewer.
int orientation_of(std::string exif) {
  if (exif.empty()) return 1;
  if (!exif.starts_with(formats::kExifPrefix)) exif.insert(0, formats::kExifPrefix);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(formats::bytes_of(exif), exif.size()), exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Bitmap turn_upright(const Bitmap& stored, int orientation) {
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [width, height] = stored.size;
  const uint8_t* corner =
      stored.row(from_bottom ? height - 1 : 0) + (from_right ? width - 1 : 0) * kNumChannels;
  ptrdiff_t x_step = from_right ? -kNumChannels : kNumChannels;
  ptrdiff_t y_step = (from_bottom ? -1 : 1) * static_cast<ptrdiff_t>(stored.row_bytes());
  const bool transposes = orientation >= 5;
  if (transposes) std::swap(x_step, y_step);

  Bitmap upright(transposes ? PixelSize{height, width} : stored.size);
  constexpr int kBandPixels = 32;  // so that the stored rows which a band crosses stay in the cache
  for (int left = 0; left < upright.size.width; left += kBandPixels) {
    for (int y = 0; y < upright.size.height; ++y) {
      copy_pixels(corner + y * y_step + left * x_step, x_step, upright.row(y) + left * kNumChannels,
                  kNumChannels, std::min(kBandPixels, upright.size.width - left));
    }
  }
  return upright;
}

}  // namespace

PixelSize measure_image(std::string_view file) {
  const ImageFormat format = format_of(file);
  const PixelSize size = read_as(format.name, format.measure, file);
  if (size.area() > kMaxImagePixels) {
    throw Error("the image is too large: it has {} x {} pixels, and the limit is {}; scale it down",
                size.width, size.height, kMaxImagePixels);
  }
  return size;
}

Bitmap decode_image(std::string_view file) {
  measure_image(file);
  const ImageFormat format = format_of(file);
  formats::Decoded decoded = read_as(format.name, format.decode, file);
  const int orientation = orientation_of(std::move(decoded.exif));
  return orientation == 1 ? std::move(decoded.bitmap) : turn_upright(decoded.bitmap, orientation);
}

}  // namespace moraine
