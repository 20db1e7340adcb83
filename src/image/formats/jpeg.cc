#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off: these need <cstdio>, and the second needs the first
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/error.h"
#include "image/formats/formats.h"

namespace moraine::formats {
namespace {

// Encoders write about ten. Each costs a pass over the image, however few bytes it has.
constexpr int kMaxJpegScans = 100;

// libjpeg only warns of these, and makes up the pixels that it lacks. Its other warnings, such as of stray
// bytes between segments, are common in sound files.
constexpr std::array kLostPixels = {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_ARITH_BAD_CODE,
                                    JWRN_MUST_RESYNC};

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }

  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  PixelSize read_header(std::string_view file) {
    guard([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, bytes_of(file), file.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, on_metadata);
      jpeg_read_header(&jpeg_, TRUE);
    });
    return {static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)};
  }

  void read_pixels(Bitmap& bitmap) {
    const bool is_ink = jpeg_.num_components == 4;
    jpeg_.out_color_space = is_ink ? JCS_CMYK : JCS_RGB;
    std::vector<uint8_t> inks(is_ink ? 4 * bitmap.size.width : 0);
    guard([&] {
      jpeg_start_decompress(&jpeg_);
      for (int y = 0; y < bitmap.size.height; ++y) {
        uint8_t* row = is_ink ? inks.data() : bitmap.row(y);
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (is_ink) inks_to_rgb(inks, bitmap.row(y));
      }
    });
  }

  std::string_view exif() const { return exif_; }

 private:
  // libjpeg leaves by longjmp, so `steps` may hold nothing with a destructor.
  template <typename Steps>
  void guard(const Steps& steps) {
    if (setjmp(escape_) != 0) throw Error("{}", complaint_.data());
    steps();
  }

  // Adobe's files store 255 for no ink, and Pillow takes all files for such.
  static void inks_to_rgb(const std::vector<uint8_t>& inks, uint8_t* out) {
    for (size_t i = 0; i < inks.size(); i += 4) {
      for (int channel = 0; channel < kNumChannels; ++channel) {
        *out++ = (inks[i + channel] * inks[i + 3] + 127) / 255;
      }
    }
  }

  static JpegReader& owner(const auto* jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  // In place of jpeg_save_markers(), whose time is quadratic in the number of segments.
  static boolean on_metadata(j_decompress_ptr jpeg) {
    const uint8_t* segment = jpeg->src->next_input_byte;
    const std::string_view rest(reinterpret_cast<const char*>(segment), jpeg->src->bytes_in_buffer);
    const size_t length = rest.size() < 2 ? 0 : segment[0] << 8 | segment[1];  // with these two bytes
    if (length < 2 || length > rest.size()) ERREXIT(jpeg, JERR_BAD_LENGTH);
    const std::string_view contents = rest.substr(2, length - 2);
    if (owner(jpeg).exif_.empty() && contents.starts_with(kExifPrefix)) owner(jpeg).exif_ = contents;
    jpeg->src->skip_input_data(jpeg, length);
    return TRUE;
  }

  static void on_error(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, owner(jpeg).complaint_.data());
    std::longjmp(owner(jpeg).escape_, 1);
  }

  static void on_message(j_common_ptr jpeg, int /*level*/) {
    if (std::ranges::count(kLostPixels, jpeg->err->msg_code) > 0) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegReader& reader = owner(jpeg);
    if (reader.jpeg_.input_scan_number <= kMaxJpegScans) return;
    std::snprintf(reader.complaint_.data(), reader.complaint_.size(), "more than %d scans", kMaxJpegScans);
    std::longjmp(reader.escape_, 1);
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = on_progress};
  std::string_view exif_;
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> complaint_{};
};

}  // namespace

PixelSize measure_jpeg(std::string_view file) { return JpegReader().read_header(file); }

Decoded decode_jpeg(std::string_view file) {
  JpegReader reader;
  Bitmap bitmap(reader.read_header(file));
  reader.read_pixels(bitmap);
  return {std::move(bitmap), std::string(reader.exif())};
}

}  // namespace moraine::formats
