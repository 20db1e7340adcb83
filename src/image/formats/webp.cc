#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "base/error.h"
#include "image/background.h"
#include "image/formats/formats.h"

namespace moraine::formats {

PixelSize measure_webp(std::string_view file) {
  PixelSize size;
  if (WebPGetInfo(bytes_of(file), file.size(), &size.width, &size.height) == 0) throw Error("bad header");
  return size;
}

// To this decoder a still image is an animation of one frame.
Decoded decode_webp(std::string_view file) {
  const WebPData data{bytes_of(file), file.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0) throw Error("bad or missing chunks");
  uint8_t* rgba = nullptr;
  int end_ms = 0;
  if (WebPAnimDecoderGetNext(decoder.get(), &rgba, &end_ms) == 0) throw Error("bad pixel data");

  Decoded decoded{
      on_background(rgba, {static_cast<int>(info.canvas_width), static_cast<int>(info.canvas_height)})};
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    decoded.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
  }
  WebPDemuxReleaseChunkIterator(&exif);
  return decoded;
}

}  // namespace moraine::formats
