#include <gtest/gtest.h>

#include "base/file.h"
#include "engine/execution/image_inputs.h"
#include "engine/scheduling/image_queue.h"
#include "image/decode.h"
#include "support/errors.h"
#include "support/oracle.h"

// The families that read images, through the whole engine. Qwen3.5 has recurrent states and a head too.
namespace moraine::testing {
namespace {

class Seeing : public ::testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<const Image> image(const std::string& name) const {
    return std::make_shared<Image>(make_image(decode_image(read_text(fixture("images/" + name))), settings));
  }

  Request request_of(const Json& one) const {
    Request request{.prompt = one["tokens"],
                    .sampling = {.temperature = 0},
                    .max_tokens = static_cast<int>(one["greedy"].size()),
                    .logprobs = 2};
    auto next = request.prompt.begin();
    for (const std::string name : one.value("images", Json::array())) {
      next = std::find(next, request.prompt.end(), checkpoint.config.get<int>("image_token_id"));
      request.images.push_back({static_cast<int>(next - request.prompt.begin()), image(name)});
      next += request.images.back().image->num_tokens;
    }
    return request;
  }

  std::vector<Json> all_cases() const {
    std::vector<Json> cases = expected["image_cases"];
    cases.insert(cases.end(), expected["cases"].begin(), expected["cases"].end());
    return cases;
  }

  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const ImageSettings settings = read_image_settings(checkpoint);
  const Json expected = read_json(checkpoint.folder / "expected.json");
  const bool has_head = expected.contains("draft_cases");
};

TEST_P(Seeing, RotaryPositionsAreThoseOfTransformers) {
  for (const Json& one : expected["image_cases"]) {
    const Request request = request_of(one);
    for (int at = 0; at < std::ssize(request.prompt); ++at) {
      ASSERT_EQ(Json(rope_position(request.images, at)), one["positions"][at]);
    }
  }
}

TEST_P(Seeing, MatchesTransformersInEveryLayout) {
  for (const Layout layout : {Layout{}, {2, 1}, {2, 2, true}}) {
    Engine engine = engine_on_threads(checkpoint, {.model = {.dtype = "float32"},
                                                   .scheduler = {.max_num_batched_tokens = 37},
                                                   .parallel = {.layout = layout}});
    std::vector<Request> requests;
    for (const Json& one : all_cases()) requests.emplace_back(request_of(one)).prompt_logprobs = 0;
    auto futures = start_together(engine, requests);
    for (size_t i = 0; const Json& one : all_cases()) {
      const Output output = futures[i++].get();
      ASSERT_EQ(Json(output.tokens), one["greedy"]) << output.error;
      for (size_t at = 0; at < one["logprobs"].size(); ++at) {
        ASSERT_NEAR(output.prompt_logprobs.at(at).chosen.logprob, one["logprobs"][at], 1e-3) << at;
      }
    }
  }
}

TEST_P(Seeing, ChunksCachesPreemptionAndDraftsChangeNoBit) {
  constexpr int kLength = 300;
  std::vector<Request> requests;
  for (const Json& one : expected["image_cases"]) {
    requests.push_back(request_of(one));
    requests.back().max_tokens = kLength - requests.back().prompt.size();
    requests.back().sampling = {.logit_bias = {{5, 9}, {6, 8}}};
  }
  Engine quiet(checkpoint,
               {.model = {.quantization = "w8a8-dynamic"}, .cache = {.enable_prefix_caching = false}});
  std::vector<Output> alone(requests.size());
  std::ranges::transform(requests, alone.begin(),
                         [&](const Request& request) { return generate(quiet, request); });

  for (const int block_size : {3, 16}) {
    const auto method = has_head && block_size == 3 ? Speculation::Method::mtp : Speculation::Method::ngram;
    Engine busy(checkpoint, {.model = {.quantization = "w8a8-dynamic"},
                             .scheduler = {.max_num_batched_tokens = 11},
                             .cache = {.block_size = block_size, .num_blocks = ceil_div(kLength, block_size)},
                             .speculation = fixed({method, 3, 1})});
    std::vector<Request> twice = requests;
    twice.insert(twice.begin(), requests.begin(), requests.end());
    for (size_t i = 0; std::future<Output> & future : start_together(busy, twice)) {
      EXPECT_TRUE(future.get().logprobs == alone[i++ % alone.size()].logprobs);
    }
    EXPECT_GT(busy.stats().num_preemptions, 0);
    EXPECT_GT(busy.stats().speculation.num_drafts, busy.stats().speculation.num_accepted[2]);
  }
}

TEST_P(Seeing, AnImageIsKnownByItsContentAndEncodedOnce) {
  Engine engine(checkpoint, {.cache = {.block_size = 4}});
  const Request first = request_of(expected["image_cases"][0]);
  const Output cold = generate(engine, first);
  const Output warm = generate(engine, first);
  EXPECT_GE(warm.num_cached_tokens, std::ssize(first.prompt) - 4);
  EXPECT_TRUE(warm.logprobs == cold.logprobs);

  Request other_text = first;
  other_text.prompt[0] = 7;
  EXPECT_EQ(generate(engine, other_text).num_cached_tokens, 0);
  EXPECT_EQ(engine.stats().num_encoded_images, 1);

  Request other_image = first;
  Bitmap bitmap = first.images[0].image->bitmap;
  bitmap.rgb.back() ^= 0x80;
  other_image.images[0].image = std::make_shared<Image>(make_image(bitmap, settings));
  const Output changed = generate(engine, other_image);
  EXPECT_LE(changed.num_cached_tokens, first.images[0].first_token);
  EXPECT_FALSE(changed.logprobs == cold.logprobs);
  EXPECT_EQ(engine.stats().num_encoded_images, 2);

  Request other_salt = first;
  other_salt.cache_salt = "another team";
  EXPECT_EQ(generate(engine, other_salt).num_cached_tokens, 0);
  EXPECT_EQ(engine.stats().num_encoded_images, 3);
}

TEST_P(Seeing, OthersGoOnWhileAnImageIsEncoded) {
  for (const bool schedules_ahead : {false, true}) {
    const Json& one = expected["image_cases"][0];
    std::promise<std::future<Output>> seeing;
    int num_outputs = 0;
    std::atomic<int> num_meanwhile = 0;
    Engine engine(checkpoint,
                  {.model = {.dtype = "float32"}, .scheduler = {.async_scheduling = schedules_ahead}});
    engine.submit({.prompt = {1}, .max_tokens = 200}, [&](const Output& /*output*/) {
      if (num_outputs++ == 0) seeing.set_value(start(engine, request_of(one)));
      const bool is_encoded = engine.stats().num_encoded_images > 0;
      num_meanwhile += num_outputs > (schedules_ahead ? 2 : 1) && !is_encoded ? 1 : 0;
      return !is_encoded;
    });
    EXPECT_EQ(Json(seeing.get_future().get().get().tokens), one["greedy"]);
    EXPECT_GT(num_meanwhile, 0);
  }
}

TEST_P(Seeing, ARequestCanEndWhileItsImageIsEncoded) {
  const Json& cases = expected["image_cases"];
  std::promise<std::future<Output>> seeing;
  int num_outputs = 0;
  Engine engine(checkpoint, {.model = {.dtype = "float32"}});
  engine.submit({.prompt = {1}, .max_tokens = 200}, [&](const Output& /*output*/) {
    if (++num_outputs == 1) seeing.set_value(start(engine, request_of(cases[0])));
    if (num_outputs == 2) engine.fail_all("enough");
    return true;
  });
  EXPECT_EQ(seeing.get_future().get().get().error, "enough");
  EXPECT_EQ(engine.stats().num_encoded_images, 0);
  for (const Json& one : {cases.back(), cases.front()}) {
    EXPECT_EQ(Json(generate(engine, request_of(one)).tokens), one["greedy"]);
  }
}

TEST_P(Seeing, AnImageThatCannotBeEncodedFailsAloneOnSeveralRanks) {
  Engine engine =
      engine_on_threads(checkpoint, {.model = {.dtype = "float32"}, .parallel = {.layout = {2, 1}}});
  const Json& one = expected["image_cases"][0];
  std::future<Output> bystander = start(engine, request_of(one));

  ImageSettings unmerged = settings;
  unmerged.merge_size = 1;
  unmerged.resizes = false;
  Request odd = request_of(one);
  odd.images[0].image =
      std::make_shared<Image>(make_image(Bitmap({3 * settings.patch_size, settings.patch_size}), unmerged));
  EXPECT_THAT([&] { generate(engine, odd); }, fails_with("was not cut into this model's patches"));
  EXPECT_EQ(Json(bystander.get().tokens), one["greedy"]);
}

// Each of the two files has a default for the key, so the one that lacks it is not compared with the other.
TEST(Images, OfAProcessorThatDoesNotFitTheEncoderFailAlone) {
  const TempDir folder;
  folder.copy_fixture("vision/qwen3-vl");
  Json config = read_json(folder.path() / "config.json");
  config["vision_config"].erase("temporal_patch_size");
  folder.write("config.json", to_text(config));
  folder.write("preprocessor_config.json", R"({"patch_size": 16, "temporal_patch_size": 3})");
  const Checkpoint checkpoint = open_checkpoint(folder.path());
  Engine engine = engine_on_threads(checkpoint, {.parallel = {.layout = {2, 1}}});

  const auto image = std::make_shared<Image>(make_image(Bitmap({64, 64}), read_image_settings(checkpoint)));
  const Request request{.prompt = std::vector<Token>(20, 1), .images = {{1, image}}};
  EXPECT_THAT([&] { generate(engine, request); }, fails_with("not those that its encoder reads"));
  EXPECT_EQ(generate(engine, {.prompt = {1}, .max_tokens = 2}).tokens.size(), 2);
}

TEST_P(Seeing, WithoutItsEncoderItServesTextAlone) {
  Engine engine(checkpoint, {.model = {.dtype = "float32", .language_model_only = true}});
  EXPECT_THAT([&] { generate(engine, request_of(expected["image_cases"][0])); }, fails_with("no images"));
  EXPECT_EQ(Json(generate(engine, request_of(expected["cases"][0])).tokens), expected["cases"][0]["greedy"]);
}

INSTANTIATE_TEST_SUITE_P(Families, Seeing, ::testing::ValuesIn(fixtures_in("vision")), fixture_name);

TEST(EncoderCacheManager, ForgetTheOldestButNeverOneOfTheBatch) {
  EncoderCacheManager encoded(10);
  const auto kept_after = [&](std::initializer_list<uint8_t> names) {
    WorkerInput input;
    for (const uint8_t name : names) {
      input.images.push_back(
          {.digest = {name}, .to_encode = std::make_shared<Image>(Image{.num_tokens = 4})});
    }
    encoded.prepare(input);
    std::vector<int> kept;
    kept.reserve(input.kept_images.size());
    for (const ImageDigest& digest : input.kept_images) kept.push_back(digest[0]);
    return kept;
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(kept_after({1, 2}), ElementsAre(2, 1));
  EXPECT_THAT(kept_after({1}), ElementsAre());  // nothing changes
  EXPECT_THAT(kept_after({3}), ElementsAre(3, 1));
  EXPECT_THAT(kept_after({4, 5, 1}), ElementsAre(1, 5, 4));
}

TEST(ImageQueue, EncodesNoFurtherAheadThanTheCacheHolds) {
  EncoderCacheManager cache(10);
  ImageQueue queue(cache);
  const auto add = [&](RequestId id, std::initializer_list<uint8_t> names, int num_cached_tokens = 0) {
    Request request{.prompt = std::vector<Token>(20), .max_tokens = 1};
    for (const uint8_t name : names) {
      const auto image = std::make_shared<Image>(Image{.num_tokens = 4, .digest = {name}});
      request.images.push_back({4 * static_cast<int>(request.images.size()), image});
    }
    queue.add(std::make_shared<Sequence>(id, request, nullptr, SequenceSettings{100, 16}), num_cached_tokens);
  };
  const auto encode_all = [&] {
    std::vector<int> names;
    for (queue.take_ready(); const std::optional<EncodePart> part = queue.next_part(); queue.take_ready()) {
      names.push_back(part->to_begin->digest[0]);
      EXPECT_EQ(queue.next_part()->to_begin, nullptr);
      cache.finish_encoding();
    }
    return names;
  };
  using ::testing::ElementsAre;
  add(1, {1, 2, 3});
  add(2, {9, 4}, /*num_cached_tokens=*/4);
  add(3, {2});
  EXPECT_THAT(encode_all(), ElementsAre(1, 2));
  EXPECT_EQ(queue.num_waiting(), 1);
  queue.remove(1);
  EXPECT_THAT(encode_all(), ElementsAre(4));
  EXPECT_EQ(queue.num_waiting(), 0);
  add(4, {2});
  EXPECT_EQ(queue.take_ready().size(), 1);
}

}  // namespace
}  // namespace moraine::testing
