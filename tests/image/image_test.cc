#include <fmt/format.h>
#include <openssl/sha.h>

#include <random>
#include <set>

#include "base/file.h"
#include "base/json.h"
#include "image/background.h"
#include "image/decode.h"
#include "image/image.h"
#include "image/settings.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

using namespace std::string_view_literals;

std::string image_file(const std::string& name) { return read_text(fixture("images/" + name)); }

Json expected(const char* list) {
  Json cases = read_json(fixture("images/expected.json")).at(list);
  EXPECT_FALSE(cases.empty());
  return cases;
}

template <typename T>
std::string sha256(const std::vector<T>& values) {
  std::array<uint8_t, 32> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(T), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

ImageSettings settings_of(std::string_view json) { return read_image_settings(Config::parse(json, "it")); }

TEST(Decoding, GivesPillowsPixels) {
  for (const Json& known : expected("decoded")) {
    SCOPED_TRACE(known["file"].get<std::string>());
    const std::string file = image_file(known["file"]);
    const Bitmap bitmap = decode_image(file);
    EXPECT_EQ(bitmap.size, (PixelSize{known["width"], known["height"]}));
    EXPECT_EQ(measure_image(file).area(), bitmap.size.area());
    EXPECT_EQ(sha256(bitmap.rgb), known["sha256"].get<std::string>());
  }
}

TEST(Decoding, ShowsTextOfAnyShadeOnAClearGround) {
  for (const char* name : {"white.png", "white.webp", "white-grey.png", "white-palette.png", "white-key.png",
                           "white.gif", "black.png"}) {
    const auto [darkest, lightest] =
        std::ranges::minmax(decode_image(image_file(std::string("text-") + name)).rgb);
    EXPECT_GT(lightest - darkest, 200) << name;
  }
}

TEST(Decoding, ShowsAShapeWhoseOutlineLiesBetweenTiles) {
  std::vector<uint8_t> rgba(32 * 32 * 4, 0);
  std::fill_n(rgba.begin(), rgba.size() / 2, 255);
  const Bitmap bitmap = on_background(rgba.data(), {32, 32});
  EXPECT_EQ(bitmap.rgb.front(), 255);
  EXPECT_EQ(bitmap.rgb.back(), 0);
}

// What follows a PNG's pixels: a checksum and the end chunk. Like Pillow, we do without them.
constexpr size_t kTrailerBytes = 16;

TEST(Decoding, RefusesEveryTruncation) {
  for (const char* name : {"rgb.png", "interlaced.png", "turned-6.jpg", "progressive.jpg", "lossy.webp",
                           "lossless.webp", "alpha.webp", "plain.gif", "interlaced.gif"}) {
    const std::string file = image_file(name);
    for (size_t size = 1; size < file.size() - kTrailerBytes; size += 3) {
      ASSERT_THAT([&] { decode_image(file.substr(0, size)); }, fails_with("corrupt")) << name << " " << size;
    }
  }
}

TEST(Decoding, RefusesWhatIsNoImage) {
  EXPECT_THAT([] { decode_image(""); }, fails_with("empty"));
  EXPECT_THAT([] { decode_image("<svg/>"); }, fails_with("PNG, JPEG, WebP or GIF"));
  EXPECT_THAT([] { decode_image("GIF89a\1\0\1\0\0\0\0;"sv); }, fails_with("GIF", "no frame"));
}

TEST(Decoding, NoticesAnyChangeToAPng) {
  const std::string file = image_file("rgb.png");
  for (size_t at = 0; at < file.size() - kTrailerBytes + 4; ++at) {
    std::string damaged = file;
    damaged[at] ^= 0x10;
    ASSERT_THAT([&] { decode_image(damaged); }, fails_with("the image is")) << at;
  }
}

TEST(Decoding, DamageGivesAnErrorOrThePromisedSize) {
  std::mt19937 random(1);
  int num_refused = 0;
  for (const char* name : {"turned-6.jpg", "progressive.jpg", "cmyk.jpg", "turned.webp", "animated.webp",
                           "clear.gif", "animated.gif"}) {
    const std::string file = image_file(name);
    for (int round = 0; round < 100; ++round) {
      std::string damaged = file;
      for (int i = 0; i < 3; ++i) damaged[random() % damaged.size()] = static_cast<char>(random());
      try {
        const int64_t area = decode_image(damaged).size.area();
        EXPECT_EQ(area, measure_image(damaged).area());
      } catch (const Error&) {
        ++num_refused;
      }
    }
  }
  EXPECT_GT(num_refused, 0);
}

TEST(Decoding, OverlooksWhatCamerasAdd) {
  for (const char* name : {"rgb.png", "rgb.jpg", "lossy.webp"}) {
    EXPECT_EQ(decode_image(image_file(name) + "a trailer").rgb, decode_image(image_file(name)).rgb);
  }
  std::string file = image_file("rgb.jpg");
  file.insert(file.find("\xFF\xDB"),
              "stray\xFF\xE1\x00\x0B"
              "Exif\0\0bad"sv);
  EXPECT_EQ(decode_image(file).rgb, decode_image(image_file("rgb.jpg")).rgb);
}

TEST(Decoding, JudgesTheSizeFromTheHeader) {
  std::string jpeg = image_file("rgb.jpg");
  const size_t size_at = jpeg.find("\xFF\xC0") + 5;
  EXPECT_EQ(measure_image(jpeg.replace(size_at, 4, "\x20\x00\x20\x00"sv)), (PixelSize{8192, 8192}));
  jpeg.replace(size_at, 4, "\x20\x00\x20\x01"sv);
  EXPECT_THAT([&] { decode_image(jpeg); }, fails_with("8193 x 8192 pixels", "67108864"));

  std::string webp = image_file("animated.webp");
  webp.replace(24, 6, "\x1F\x4E\x00\x1F\x4E\x00"sv);
  EXPECT_THAT([&] { decode_image(webp); }, fails_with("20000 x 20000 pixels"));

  std::string gif = image_file("plain.gif");
  EXPECT_THAT([&] { decode_image(gif.replace(6, 4, "\xFF\xFF\xFF\xFF")); },
              fails_with("65535 x 65535 pixels"));
}

TEST(Decoding, AGifsScreenHoldsItsFrameAndIsClearAroundIt) {
  std::string file = image_file("plain.gif");
  const Bitmap frame = decode_image(file);
  EXPECT_EQ(decode_image(file.replace(6, 4, "\1\0\1\0"sv)).rgb, frame.rgb);

  file.replace(file.find(",\0\0\0\0\x25\0"sv), 5, ",\0\0\2\0"sv);  // two rows down
  const Bitmap lowered = decode_image(file);
  ASSERT_EQ(lowered.size, (PixelSize{37, 25}));
  EXPECT_TRUE(std::equal(frame.rgb.begin(), frame.rgb.end(), lowered.row(2)));
  EXPECT_EQ(std::count(lowered.row(0), lowered.row(2), lowered.rgb[0]), 2 * lowered.row_bytes());
}

TEST(Decoding, RefusesEndlessScans) {
  std::string file = image_file("progressive.jpg");
  const size_t start = file.find("\xFF\xDA");
  const std::string first_scan = file.substr(start, file.find("\xFF\xC4", start) - start);
  for (int i = 0; i < 100; ++i) file.insert(start, first_scan);
  EXPECT_THAT([&] { decode_image(file); }, fails_with("more than 100 scans"));
}

TEST(Preprocessing, ChoosesTransformersSizes) {
  for (const Json& known : expected("sizes")) {
    const ImageSettings settings{
        .patch_size = known[2], .merge_size = 1, .min_pixels = known[3], .max_pixels = known[4]};
    EXPECT_EQ(settings.fit({known[1], known[0]}), (PixelSize{known[6], known[5]})) << known;
    EXPECT_EQ(settings.fit({known[0], known[1]}), (PixelSize{known[5], known[6]})) << known;
  }
}

TEST(Preprocessing, GivesTransformersBits) {
  for (const Json& known : expected("processed")) {
    SCOPED_TRACE(to_text(known));
    const ImageSettings settings = settings_of(to_text(known["settings"]));
    const Image image = make_image(decode_image(image_file(known["file"])), settings);
    ASSERT_EQ(image.grid, (PatchGrid{known["grid"][0], known["grid"][1]}));
    std::vector<float> rows(image.grid.num_patches() * settings.patch_values());
    write_patches(image, settings, rows);
    EXPECT_EQ(sha256(rows), known["sha256"].get<std::string>());
  }
}

TEST(Preprocessing, RefusesSizesThatCannotFit) {
  EXPECT_THAT([] { ImageSettings().fit({1, 201}); }, fails_with("1 x 201", "aspect ratio"));
  EXPECT_THAT([] { ImageSettings{.min_pixels = INT32_MAX}.fit({9, 9}); }, fails_with("lower min_pixels"));
  EXPECT_THAT([] { ImageSettings{.resizes = false}.fit({28, 29}); }, fails_with("multiple of 28"));
}

TEST(Preprocessing, DigestFollowsPixelsAndShapeButNotTheFile) {
  const auto digest = [](Bitmap bitmap) { return make_image(std::move(bitmap), {}).digest; };
  EXPECT_EQ(digest(decode_image(image_file("rgb.png"))), digest(decode_image(image_file("lossless.webp"))));
  Bitmap speck({56, 112});
  speck.rgb.back() = 1;
  EXPECT_EQ((std::set{digest(speck), digest(Bitmap({56, 112})), digest(Bitmap({112, 56}))}).size(), 3);
}

TEST(ImageSettings, ReadsEachFormOfThePixelRange) {
  for (const char* json : {
           R"({"min_pixels": 5, "max_pixels": 9})",
           R"({"size": {"shortest_edge": 5, "longest_edge": 9, "height": null}, "min_pixels": null})",
           R"({"size": {"min_pixels": 5, "max_pixels": 9}})",
           R"({"size": {"shortest_edge": 5, "longest_edge": 7}, "max_pixels": 9})",
       }) {
    EXPECT_EQ(settings_of(json).min_pixels, 5) << json;
    EXPECT_EQ(settings_of(json).max_pixels, 9) << json;
  }
}

TEST(ImageSettings, NamesTheBadKey) {
  for (const auto& [key, value] :
       std::map<std::string, std::string>{{"resample", "2"},
                                          {"image_processor_type", R"("CLIPImageProcessor")"},
                                          {"patch_size", "0"},
                                          {"merge_size", "9999"},
                                          {"min_pixels", "0"},
                                          {"size", R"({"height": 9})"},
                                          {"rescale_factor", "0"},
                                          {"image_mean", "[1, 2]"},
                                          {"image_std", "0"}}) {
    const std::string json = fmt::format(R"({{"{}": {}}})", key, value);
    EXPECT_THAT([&] { settings_of(json); }, fails_with(key));
  }
}

TEST(ImageSettings, ComeFromEitherFileAndMustSuitTheEncoder) {
  const TempDir model;
  model.write("config.json", R"({"vision_config": {"patch_size": 16}})");
  const auto read = [&] { return read_image_settings(open_checkpoint(model.path())); };
  EXPECT_THAT(read, fails_with("no preprocessor_config.json"));
  model.write("preprocessor_config.json", "{}");
  EXPECT_THAT(read, fails_with("patch_size", "14", "16"));
  model.write("preprocessor_config.json", R"({"patch_size": 16, "max_pixels": 7})");
  model.write("processor_config.json", "{}");
  EXPECT_EQ(read().max_pixels, 7);
  model.write("processor_config.json", R"({"image_processor": {"patch_size": 16, "max_pixels": 8}})");
  EXPECT_EQ(read().max_pixels, 8);
}

}  // namespace
}  // namespace moraine::testing
