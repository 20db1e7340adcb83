#include "cli/flags/media_flags.h"

#include "program.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

MediaOptions media_options(std::vector<std::string> arguments) {
  cli::CommandLine line("test", "", std::move(arguments));
  MediaOptions options;
  cli::add_media_flags(line, options);
  line.parse();
  return options;
}

TEST(MediaFlags, TakeEachOfVllmsFormsOfTheLimit) {
  for (const char* limit :
       {R"({"image": 3, "video": 0})", R"({"image": {"count": 3, "width": 512}})", "video=1, image=3"}) {
    EXPECT_EQ(media_options({"--limit-mm-per-prompt", limit}).max_images, 3) << limit;
  }
  EXPECT_EQ(media_options({"--limit-mm-per-prompt.video", "0", "--limit-mm-per-prompt.image=0"}).max_images,
            0);
}

TEST(MediaFlags, ReachTheOptions) {
  const TempDir folder;
  const MediaOptions options =
      media_options({"--allowed-media-domains", "a.example", "::1", "--allowed-local-media-path",
                     folder.path().string() + "/./", "--mm-processor-kwargs", R"({"max_pixels": 9})"});
  EXPECT_THAT(options.allowed_domains, ::testing::ElementsAre("a.example", "[::1]"));
  EXPECT_EQ(options.allowed_folder.string(), canonical(folder.path()).string());
  EXPECT_EQ(options.pixel_range.max_pixels, 9);
}

TEST(MediaFlags, KeysThatComeOneByOneAddUp) {
  const MediaOptions options = media_options(
      {"--mm-processor-kwargs.min_pixels", "4", "--mm-processor-kwargs", R"({"max_pixels": 9})"});
  EXPECT_EQ(options.pixel_range.min_pixels, 4);
  EXPECT_EQ(options.pixel_range.max_pixels, 9);
}

TEST(MediaFlags, NameWhatIsWrong) {
  const auto giving = [](const char* flag, const char* value) {
    return [=] { media_options({flag, value}); };
  };
  EXPECT_THAT(giving("--limit-mm-per-prompt", R"({"images": 1})"), fails_with("images"));
  EXPECT_THAT(giving("--limit-mm-per-prompt", R"({"image": -1})"), fails_with("--limit-mm-per-prompt", "-1"));
  EXPECT_THAT(giving("--mm-processor-kwargs", R"({"crop": 1})"), fails_with("--mm-processor-kwargs", "crop"));
  EXPECT_THAT(giving("--allowed-media-domains", "https://a.example"), fails_with("host names"));
  EXPECT_THAT(giving("--allowed-local-media-path", "/absent"), fails_with("/absent is not a folder"));
}

TEST(ChatImage, SaysWhyAnImageIsRefused) {
  const auto refusal = [](const std::string& file, const char* flag) {
    const Outcome outcome = run_program({"chat", tiny_model(), "-q", "What?", "--image", file, flag});
    EXPECT_EQ(outcome.status, 1);
    return outcome.err;
  };
  EXPECT_THAT(refusal(fixture("images/expected.json"), "--threads=1"),
              says("expected.json", "PNG, JPEG, WebP or GIF"));
  EXPECT_THAT(refusal(fixture("images/rgb.png"), "--threads=1"), says("text-only model"));
  EXPECT_THAT(refusal(fixture("images/rgb.png"), "--language-model-only"),
              says("with --language-model-only"));
}

}  // namespace
}  // namespace moraine::testing
