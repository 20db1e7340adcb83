#include <gmock/gmock.h>
#include <sys/stat.h>

#include "api/media/data_url.h"
#include "api/media/fetcher.h"
#include "api/prompts.h"
#include "base/file.h"
#include "image_host.h"
#include "tiny_api.h"

namespace moraine::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string image_bytes(const std::string& name) { return read_text(fixture("images/" + name)); }

Json part_of_bytes(std::string_view bytes) {
  return {{"type", "image_url"}, {"image_url", {{"url", to_data_url(bytes)}}}};
}

Json image_part(const std::string& name) { return part_of_bytes(image_bytes(name)); }

Json text_part(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

Json said(const char* role, const std::vector<Json>& parts) { return {{"role", role}, {"content", parts}}; }

Json asking(const std::vector<Json>& parts) { return {{"messages", Json::array({said("user", parts)})}}; }

// The tokenizer, the template and the image settings of a vision model, before the engine of a text model.
// It makes prompts with images, and its routes refuse them.
class VisionPrompts {
 public:
  explicit VisionPrompts(const std::string& name = "qwen3-vl", ServingOptions options = {})
      : reader_(open_checkpoint(fixture("vision/" + name)), options.media, /*has_encoder=*/true),
        api(assemble(name), std::move(options)) {}

  Prompt read(const Json& request, Truncation truncation = {}) const {
    return read_chat_prompt(api.model, reader_, Fields(request), truncation);
  }
  std::vector<Token> count(const Json& request) const {
    return tokenize_chat(api.model, reader_, Fields(request));
  }

  // For fails_with().
  std::function<void()> reading(const Json& request) const {
    return [this, request] { read(request); };
  }

 private:
  Checkpoint assemble(const std::string& name) const {
    folder_.copy_fixture("vision/" + name);
    Json config = read_json(fixture("models/qwen3/config.json"));
    for (const char* key : {"image_token_id", "video_token_id"}) {
      config[key] = read_json(folder_.path() / "config.json")[key];
    }
    folder_.write("config.json", to_text(config));
    folder_.write("model.safetensors", read_text(fixture("models/qwen3/model.safetensors")));
    return open_checkpoint(folder_.path());
  }

  TempDir folder_;
  ImageReader reader_;

 public:
  TinyApi api;
};

Json with_data_urls(Json messages) {
  for (Json& message : messages) {
    for (Json& part : message["content"]) {
      if (part.contains("image_url")) part = image_part(part["image_url"]["url"]);
    }
  }
  return messages;
}

TEST(ImagePrompts, AreThoseOfTransformersProcessor) {
  constexpr Token kPlaceholder = 315;
  for (const std::string name : {"qwen3-vl", "qwen3-vl-moe", "qwen3.5", "qwen3.5-moe"}) {
    const VisionPrompts prompts(name);
    const Json cases = read_json(fixture("vision/" + name + "/expected.json"))["image_cases"];
    ASSERT_EQ(cases.size(), 3);
    for (const Json& known : cases) {
      SCOPED_TRACE(name + " " + known["name"].get<std::string>());
      const Json request = {{"messages", with_data_urls(known["messages"])}};
      const Prompt prompt = prompts.read(request);
      EXPECT_EQ(Json(prompt.tokens), known["tokens"]);
      EXPECT_EQ(prompts.count(request), prompt.tokens);

      Json grids;
      std::vector<Token> placed = prompt.tokens;
      std::ranges::replace(placed, kPlaceholder, 0);
      for (const auto& [first_token, image] : prompt.images) {
        grids.push_back({image->grid.rows, image->grid.columns});
        std::fill_n(placed.begin() + first_token, image->num_tokens, kPlaceholder);
      }
      EXPECT_EQ(grids, known["grids"]);
      EXPECT_EQ(placed, prompt.tokens);
    }
  }
}

TEST(ImagePrompts, GoThroughQwensOwnTemplates) {
  for (const char* name : {"samples/templates/Qwen3-VL.jinja", "samples/templates/Qwen3.5.jinja"}) {
    if (!exists(shared(name))) GTEST_SKIP() << shared(name) << " is absent";
    const VisionPrompts prompts("qwen3-vl", {.chat_template = shared(name)});
    const Json image = image_part("tall.png");
    const Json question = with(text_part("Which?"), R"({"image_url": null})");
    Json request = {
        {"messages",
         {said("user", {image, question}), said("assistant", {text_part("Wait")}), said("tool", {image})}},
        {"chat_template_kwargs", {{"add_vision_id", true}}}};
    std::string span = "<|vision_start|>";
    for (int i = 0; i < 6; ++i) span += "<|image_pad|>";
    EXPECT_THAT(prompts.api.model.tokenizer().decode(prompts.read(request).tokens, false),
                says("user\nPicture 1: " + span + "<|vision_end|>Which?<|im_end|>",
                     "<tool_response>\nPicture 2: " + span + "<|vision_end|>\n</tool_response>"));
    request["messages"][0]["role"] = "system";
    request["messages"][2]["role"] = "user";
    EXPECT_THAT(prompts.reading(request), fails_with("chat template"));
  }
}

TEST(ImagePrompts, TakeEachFormOfPart) {
  const VisionPrompts prompts;
  const std::string url = to_data_url(image_bytes("rgb.png"));
  const auto digest_of = [&](const Json& part) {
    return prompts.read(asking({part})).images.at(0).image->digest;
  };
  for (const Json& part : {Json{{"type", "image_url"}, {"image_url", url}}, Json{{"image_url", url}},
                           Json{{"type", "input_image"}, {"image_url", url}},
                           Json{{"type", "image_url"}, {"image_url", {{"url", url}, {"detail", "low"}}}}}) {
    EXPECT_EQ(digest_of(part), digest_of(image_part("rgb.png")));
  }
}

TEST(ImagePrompts, PixelRangeComesFromTheRequestThenTheFlag) {
  const VisionPrompts prompts("qwen3-vl", {.media = {.pixel_range = {.max_pixels = 6 * 1024}}});
  const auto num_tokens = [&](const char* fields) {
    return prompts.read(with(asking({image_part("wide.png")}), fields)).images.at(0).image->num_tokens;
  };
  EXPECT_EQ(num_tokens("{}"), 4);
  EXPECT_EQ(num_tokens(R"({"mm_processor_kwargs": {"min_pixels": 1, "fps": 2}})"), 4);
  EXPECT_EQ(num_tokens(R"({"mm_processor_kwargs": {"max_pixels": 99999}})"), 20);
  EXPECT_EQ(num_tokens(R"({"mm_processor_kwargs": {"min_pixels": 81920, "max_pixels": 99999}})"), 80);
  EXPECT_THAT([&] { num_tokens(R"({"mm_processor_kwargs": {"do_resize": false}})"); },
              fails_with("mm_processor_kwargs", "do_resize"));
}

TEST(ImagePrompts, LowDetailIsAtMost512By512) {
  const VisionPrompts prompts("qwen3-vl",
                              {.media = {.pixel_range = {.min_pixels = 1024 * 1024, .max_pixels = 1 << 24}}});
  const auto request_with = [](const char* detail) {
    std::string jpeg = image_bytes("rgb.jpg");
    Json part =
        part_of_bytes(jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\x08\x00\x08\x00"s));  // 2048 x 2048
    part["image_url"]["detail"] = detail;
    return asking({part});
  };
  EXPECT_EQ(prompts.count(request_with("high")).size() - prompts.count(request_with("low")).size(),
            64 * 64 - 16 * 16);
  EXPECT_THAT(prompts.reading(request_with("tiny")), fails_with("content[0]", "detail"));
}

TEST(ImagePrompts, NameTheBadImage) {
  const VisionPrompts prompts;
  const auto reading = [&](const Json& part) {
    return prompts.reading(asking({image_part("rgb.png"), part}));
  };
  std::string jpeg = image_bytes("rgb.jpg");
  const size_t size_at = jpeg.find("\xFF\xC0") + 5;
  EXPECT_THAT(reading(part_of_bytes(jpeg.substr(0, 800))), fails_with("[0].content[1]", "truncated JPEG"));
  EXPECT_THAT(reading(part_of_bytes(jpeg.replace(size_at, 4, "\xF0\xF0\xF0\xF0"))), fails_with("too large"));
  EXPECT_THAT(reading(part_of_bytes(jpeg.replace(size_at, 4, "\x00\x01\x01\x00"s))),
              fails_with("aspect ratio"));
  EXPECT_THAT(reading(json(R"({"type": "image_url", "image_url": {"url": 3}})")),
              fails_with("content[1]", "url"));

  const std::vector<Json> giants(9, part_of_bytes(jpeg.replace(size_at, 4, "\x20\x00\x20\x00"s)));
  EXPECT_THAT(prompts.reading(asking(giants)), fails_with("content[8]", "pixels together"));
}

TEST(ImagePrompts, LengthIsJudgedBeforeDecoding) {
  const VisionPrompts prompts;
  const Json request = asking(std::vector<Json>(12, part_of_bytes(image_bytes("wide.png").substr(0, 50))));
  EXPECT_THAT(prompts.reading(request), fails_with("maximum context length is 256", "with its images"));
  EXPECT_GT(prompts.count(request).size(), 12 * 22);
}

TEST(ImagePrompts, KeepToTheFlags) {
  const Json image = image_part("rgb.png");
  const VisionPrompts two("qwen3-vl", {.media = {.max_images = 2}});
  Json request = asking({image, image});
  EXPECT_EQ(two.read(request).images.size(), 2);
  request["messages"].push_back(said("user", {image}));
  EXPECT_THAT(two.reading(request), fails_with("too many images: 3", "--limit-mm-per-prompt allows 2"));

  const VisionPrompts none("qwen3-vl", {.media = {.language_model_only = true}});
  EXPECT_THAT(none.reading(request), fails_with("--language-model-only"));
}

TEST(ImagePrompts, NeedSettingsAndATemplateThatShowsThem) {
  const TempDir folder;
  const Json request = asking({image_part("rgb.png")});
  folder.write("config.json", R"({"image_token_id": 5})");
  const ImageReader reader(open_checkpoint(folder.path()), {}, /*has_encoder=*/true);
  EXPECT_THAT([&] { reader.admit(Fields(request), 1); }, fails_with("preprocessor_config.json"));

  const VisionPrompts of_strings("qwen3-vl", {.chat_template = fixture("models/qwen3/chat_template.jinja")});
  EXPECT_THAT(of_strings.reading(request), fails_with("no place for an image"));
  const fs::path texts = folder.write(
      "t", "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}");
  const VisionPrompts of_texts("qwen3-vl", {.chat_template = texts});
  EXPECT_THAT(of_texts.reading(request), fails_with("has 1 image(s)", "shows 0"));
}

void expect_400(TinyApi& api, const char* path, const Json& request, const char* cause) {
  const Reply reply = api.send("POST", path, to_text(request));
  EXPECT_EQ(reply.status, 400) << request;
  EXPECT_THAT(reply.body, says(cause));
}

TEST(ImagePrompts, KeepTypedPlaceholdersAsText) {
  constexpr Token kPlaceholder = 315;
  VisionPrompts prompts;
  const Tokenizer& tokenizer = prompts.api.model.tokenizer();
  const Json typed = text_part("a <|image_pad|><|video_pad|>");
  const Json image = image_part("tall.png");
  const std::vector<std::pair<std::vector<Json>, const char*>> cases = {
      {{typed}, "a <|image_pad|><|video_pad|>"},
      {{typed, image, typed, typed, image, typed}, "<|vision_end|>a <|image_pad|><|video_pad|>a "},
      {{text_part("<|image"), text_part("_pad|>"), image}, "<|image_pad|><|vision_start|>"}};
  for (const auto& [parts, text] : cases) {
    const Prompt prompt = prompts.read(asking(parts));
    ASSERT_EQ(prompt.images.size(), std::ranges::count(parts, image));
    EXPECT_EQ(std::ranges::count(prompt.tokens, kPlaceholder), 6 * prompt.images.size());
    EXPECT_EQ(std::ranges::count(prompt.tokens, tokenizer.token_of("<|video_pad|>")), 0);
    EXPECT_THAT(tokenizer.decode(prompt.tokens, false), says(text));
    for (const PlacedImage& placed : prompt.images) {
      EXPECT_EQ(tokenizer.piece(prompt.tokens[placed.first_token - 1]), "<|vision_start|>");
    }
  }
  EXPECT_GT(prompts.api.complete({{"prompt", "<|video_pad|>"}})["usage"]["prompt_tokens"], 1);
  expect_400(prompts.api, kCompletions, json(R"({"prompt": [[1], [2, 315]]})"), "image placeholder");
}

TEST(ImagePrompts, AreNeverCutInsideAnImage) {
  constexpr Token kPlaceholder = 315;
  const VisionPrompts prompts;
  const Json request = asking({image_part("tall.png"), text_part("a"), image_part("tall.png")});
  const int length = prompts.read(request).tokens.size();
  for (int count = 1; count <= length; ++count) {
    for (const bool keeps_start : {false, true}) {
      const Prompt prompt = prompts.read(request, {count, keeps_start});
      EXPECT_THAT(count - std::ssize(prompt.tokens), ::testing::AllOf(::testing::Ge(0), ::testing::Lt(6)));
      ASSERT_EQ(std::ranges::count(prompt.tokens, kPlaceholder), 6 * prompt.images.size());
      for (const PlacedImage& placed : prompt.images) {
        EXPECT_EQ(std::count(&prompt.tokens[placed.first_token], &prompt.tokens[placed.first_token] + 6,
                             kPlaceholder),
                  6);
      }
    }
  }
}

TEST(ImageRoutes, RefuseWhatTheModelCannotRead) {
  TinyApi api;
  for (const char* path : {kChat, "/tokenize"}) {
    expect_400(api, path, asking({image_part("rgb.png")}), "text-only model");
    expect_400(api, path, asking({json(R"({"type": "video_url", "video_url": {"url": ""}})")}), "video_url");
    expect_400(api, path, asking({json(R"({"input_audio": {}})")}), "input_audio");
    expect_400(api, path, asking({json(R"({"type": "image"})")}), "not supported");
  }
}

std::string fetch(const MediaOptions& options, std::string_view url) {
  return MediaFetcher(options).fetch(url);
}

TEST(MediaUrls, DataMayBeSloppy) {
  for (const char* url : {"data:image/png;base64,+/9hYg==", "data:text/plain;charset=utf-8;base64,+/9hYg",
                          " DATA:;BASE64, +/9h\r\nYg= =\n", "data:image/png;base64,-_9hYg",
                          "data:image/png,%2B%2F9hYg%3D%3D"}) {
    EXPECT_EQ(fetch({}, url),
              "\xFB\xFF"
              "ab")
        << url;
  }
  for (const std::string& bytes : {""s, "\0"s, "a\0"s, "abc"s, "abcd"s}) {
    EXPECT_EQ(fetch({}, to_data_url(bytes)), bytes);
  }
  EXPECT_THAT([] { fetch({}, "data:image/png;base64,a*cd"); }, fails_with("base64"));
  EXPECT_THAT([] { fetch({}, "data:image/png"); }, fails_with("no comma"));
  EXPECT_THAT([] { fetch({}, "iVBORw0KGgo"); }, fails_with("data:image/png;base64,"));
}

TEST(MediaUrls, FilesStayInTheAllowedFolder) {
  const TempDir temp;
  const fs::path root = canonical(temp.path());
  temp.write("open/a b.png", "inside");
  temp.write("opener/secret", "outside");
  fs::create_symlink("a b.png", root / "open/near");
  fs::create_symlink("../opener/secret", root / "open/far");
  fs::create_symlink("../opener", root / "open/door");
  ASSERT_EQ(mkfifo((root / "open/pipe").c_str(), 0600), 0);
  const MediaOptions options{.allowed_folder = root / "open"};
  const std::string base = "file://" + root.string();

  for (const char* path : {"/open/a%20b.png", "/open/a b.png", "/open/near", "/opener/../open/near"}) {
    EXPECT_EQ(fetch(options, base + path), "inside") << path;
  }
  for (const char* path : {"/opener/secret", "/open/../opener/secret", "/open/%2E%2E/opener/secret",
                           "/open/far", "/open/door/secret", "/open/pipe", "/open", "/open/absent"}) {
    EXPECT_THAT([&] { fetch(options, base + path); }, fails_with("outside the folder")) << path;
  }
  EXPECT_THAT([&] { fetch({}, base + "/open/near"); },
              fails_with("not allowed", "--allowed-local-media-path"));

  resize_file(root / "open/a b.png", kMaxFetchedBytes + 1);
  EXPECT_THAT([&] { fetch(options, base + "/open/near"); }, fails_with("64", "together"));
}

TEST(MediaUrls, DownloadsStayInTheAllowedDomains) {
  const TempDir temp;
  const ImageHost other({{"/a", ImageHost::ok("other")}});
  const ImageHost host(
      {{"/a%20b?c=%2F", ImageHost::ok("image")},
       {"/near", ImageHost::redirect("/a%20b?c=%2F")},
       {"/far", ImageHost::redirect(other.url("/a", "localhost"))},
       {"/file", ImageHost::redirect("file://127.0.0.1" + temp.write("a", "local").string())},
       {"/loop", ImageHost::redirect("/loop")}});
  const MediaOptions options{.allowed_domains = {"127.0.0.1"}, .allowed_folder = canonical(temp.path())};
  EXPECT_EQ(fetch(options, host.url("/a b?c=%2F")), "image");
  EXPECT_EQ(fetch(options, host.url("/near")), "image");
  EXPECT_THAT([&] { fetch({}, other.url("/a")); }, fails_with("127.0.0.1", "--allowed-media-domains"));
  EXPECT_THAT([&] { fetch(options, other.url("/a", "127.0.0.1@localhost")); }, fails_with("not allowed"));
  EXPECT_THAT([&] { fetch(options, host.url("/far")); }, fails_with("redirects to \"localhost\""));
  EXPECT_THAT([&] { fetch(options, host.url("/file")); }, fails_with("not allowed"));
  EXPECT_EQ(other.num_requests(), 0);
  EXPECT_THAT([&] { fetch(options, host.url("/loop")); }, fails_with("more than 5 times"));
  EXPECT_THAT([&] { fetch(options, host.url("/absent")); }, fails_with("HTTP 404"));
}

TEST(MediaUrls, DownloadsShareLimitsOfSizeAndTime) {
  const ImageHost host({{"/big", ImageHost::ok(std::string(kMaxFetchedBytes / 2 + 1, 'a'))}, {"/slow", ""}});
  MediaOptions options{.allowed_domains = {"127.0.0.1"}};
  MediaFetcher fetcher(options);
  EXPECT_EQ(fetcher.fetch(host.url("/big")).size(), kMaxFetchedBytes / 2 + 1);
  EXPECT_THAT([&] { fetcher.fetch(host.url("/big")); }, fails_with("together"));
  options.fetch_timeout = std::chrono::milliseconds(50);
  EXPECT_THAT([&] { fetch(options, host.url("/slow")); }, fails_with("Timeout"));
}

}  // namespace
}  // namespace moraine::testing
