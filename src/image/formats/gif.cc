#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "image/background.h"
#include "image/formats/formats.h"

namespace moraine::formats {
namespace {

// Reads up to the pixels of the first frame, and never beyond those.
class GifReader {
 public:
  explicit GifReader(std::string_view file) : unread_(file) {
    int error = 0;
    gif_.reset(DGifOpen(this, read_bytes, &error));
    if (!gif_) fail(error);
    for (GifRecordType type = next_record(); type != IMAGE_DESC_RECORD_TYPE; type = next_record()) {
      if (type != EXTENSION_RECORD_TYPE) throw Error("it has no frame");
      read_extension();
    }
    check(DGifGetImageHeader(gif_.get()));
    if (frame().Width == 0 || frame().Height == 0) throw Error("its first frame is empty");
  }

  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  // As in Pillow, the screen grows to hold a frame that reaches beyond it.
  PixelSize size() const {
    return {std::max(gif_->SWidth, frame().Left + frame().Width),
            std::max(gif_->SHeight, frame().Top + frame().Height)};
  }

  // What the frame does not cover is clear.
  Bitmap pixels() && {
    const std::array<Rgba, 256> palette = colours();
    std::vector<Rgba> screen(size().area());
    std::vector<GifPixelType> line(frame().Width);
    const auto read_rows = [&](int first, int step) {
      for (int y = first; y < frame().Height; y += step) {
        check(DGifGetLine(gif_.get(), line.data(), frame().Width));
        Rgba* row = &screen[int64_t{frame().Top + y} * size().width + frame().Left];
        std::ranges::transform(line, row, [&](GifPixelType index) { return palette[index]; });
      }
    };
    if (frame().Interlace) {
      for (const auto& [first, step] : {std::pair(0, 8), {4, 8}, {2, 4}, {1, 2}}) read_rows(first, step);
    } else {
      read_rows(0, 1);
    }
    return on_background(reinterpret_cast<const uint8_t*>(screen.data()), size());
  }

 private:
  using Rgba = std::array<uint8_t, 4>;

  struct Closer {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  static int read_bytes(GifFileType* gif, GifByteType* bytes, int count) {
    std::string_view& unread = static_cast<GifReader*>(gif->UserData)->unread_;
    const size_t num_read = unread.copy(reinterpret_cast<char*>(bytes), count);
    unread.remove_prefix(num_read);
    return static_cast<int>(num_read);
  }

  [[noreturn]] static void fail(int error) {
    const char* complaint = GifErrorString(error);
    throw Error("{}", complaint != nullptr ? complaint : "bad data");
  }

  void check(int status) const {
    if (status != GIF_OK) fail(gif_->Error);
  }

  const GifImageDesc& frame() const { return gif_->Image; }

  GifRecordType next_record() {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    check(DGifGetRecordType(gif_.get(), &type));
    return type;
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;  // its length, and then its bytes
    check(DGifGetExtension(gif_.get(), &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(*block, block + 1, &control_);
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  // An index that no table has is a level of grey.
  std::array<Rgba, 256> colours() const {
    const ColorMapObject* table = frame().ColorMap != nullptr ? frame().ColorMap : gif_->SColorMap;
    std::array<Rgba, 256> palette{};
    for (int index = 0; index < std::ssize(palette); ++index) {
      const auto level = static_cast<uint8_t>(index);
      const bool is_listed = table != nullptr && index < table->ColorCount;
      const GifColorType colour = is_listed ? table->Colors[index] : GifColorType{level, level, level};
      if (index != control_.TransparentColor) palette[index] = {colour.Red, colour.Green, colour.Blue, 255};
    }
    return palette;
  }

  std::string_view unread_;
  std::unique_ptr<GifFileType, Closer> gif_;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
};

}  // namespace

PixelSize measure_gif(std::string_view file) { return GifReader(file).size(); }

Decoded decode_gif(std::string_view file) { return {GifReader(file).pixels()}; }

}  // namespace moraine::formats
