#include <spng.h>

#include <memory>

#include "base/error.h"
#include "image/background.h"
#include "image/formats/formats.h"

namespace moraine::formats {
namespace {

using PngReader = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;

void check_png(int status) {
  if (status != SPNG_OK) throw Error("{}", spng_strerror(status));
}

PngReader open_png(std::string_view file) {
  constexpr size_t kMaxMetadataBytes = 64 << 20;  // text and colour profiles are compressed too
  PngReader reader(spng_ctx_new(0), spng_ctx_free);
  if (!reader) throw std::bad_alloc();
  check_png(spng_set_chunk_limits(reader.get(), kMaxMetadataBytes, kMaxMetadataBytes));
  check_png(spng_set_png_buffer(reader.get(), file.data(), file.size()));
  return reader;
}

spng_ihdr png_header(const PngReader& reader) {
  spng_ihdr header{};
  check_png(spng_get_ihdr(reader.get(), &header));
  return header;
}

PixelSize png_size(const spng_ihdr& header) {
  return {static_cast<int>(header.width), static_cast<int>(header.height)};
}

Bitmap png_pixels(const PngReader& reader) {
  const spng_ihdr header = png_header(reader);
  spng_trns transparent_colours{};
  if (header.color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA ||
      header.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ||
      spng_get_trns(reader.get(), &transparent_colours) == SPNG_OK) {
    std::vector<uint8_t> rgba(png_size(header).area() * 4);
    check_png(spng_decode_image(reader.get(), rgba.data(), rgba.size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
    return on_background(rgba.data(), png_size(header));
  }
  Bitmap bitmap(png_size(header));
  check_png(spng_decode_image(reader.get(), bitmap.rgb.data(), bitmap.rgb.size(), SPNG_FMT_RGB8, 0));
  return bitmap;
}

}  // namespace

PixelSize measure_png(std::string_view file) { return png_size(png_header(open_png(file))); }

Decoded decode_png(std::string_view file) {
  const PngReader reader = open_png(file);
  check_png(spng_decode_chunks(reader.get()));  // those before the pixels
  Decoded decoded{png_pixels(reader)};
  check_png(spng_decode_chunks(reader.get()));  // the pixels' last checksum, and what follows it
  if (spng_exif exif{}; spng_get_exif(reader.get(), &exif) == SPNG_OK) {
    decoded.exif.assign(exif.data, exif.length);
  }
  return decoded;
}

}  // namespace moraine::formats
