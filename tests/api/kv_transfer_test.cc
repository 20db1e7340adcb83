#include <gmock/gmock.h>

#include "api/media/data_url.h"
#include "base/file.h"
#include "tiny_api.h"

namespace moraine::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr const char* kLongText =
    "The quick brown fox jumps over the lazy dog, and then it does so once more.";

// As vllm-router does.
Json prefilled(TinyApi& producer, const char* path, Json request) {
  Json first = with(request, R"({"kv_transfer_params": {"do_remote_decode": true, "do_remote_prefill": false,
                                                       "remote_host": null, "remote_port": null}})");
  first[request.contains("input") ? "max_output_tokens" : "max_tokens"] = 1;
  request["kv_transfer_params"] = producer.post(path, first).at("kv_transfer_params");
  return request;
}

int cached_tokens_of(const Json& reply) {
  return reply.at("usage").at("prompt_tokens_details").at("cached_tokens");
}

class KvTransfers : public ::testing::Test {
 protected:
  std::optional<TinyApi> producer{std::in_place, "qwen3", ServingOptions{.transfer = {.produces = true}}};
  TinyApi consumer{"qwen3", {.transfer = {.consumes = true}}};
  TinyApi alone;
  const Json request = with({{"prompt", kLongText}}, R"({"max_tokens": 6, "seed": 1, "logprobs": 1})");
};

TEST_F(KvTransfers, GiveEachPromptAndChoiceTheAnswerOfOneServer) {
  Json several = with(request, R"({"n": 2})");
  several["prompt"] = {std::vector(40, 5), std::vector(3, 6), std::vector(20, 7)};
  const Json reply = consumer.complete(prefilled(*producer, kCompletions, several));
  EXPECT_EQ(reply["choices"], alone.complete(several)["choices"]);
  EXPECT_EQ(cached_tokens_of(reply), 32 + 0 + 16);
  EXPECT_EQ(reply["kv_transfer_params"], nullptr);
}

TEST_F(KvTransfers, WorkOnEveryRoute) {
  const auto asking = [](const std::string& word) {
    return Json{{"messages", {{{"role", "user"}, {"content", word + kLongText}}}}, {"max_tokens", 4}};
  };
  const std::tuple<const char*, Json, const char*> cases[] = {
      {kChat, asking("A"), "/usage/prompt_tokens_details/cached_tokens"},
      {kMessages, asking("B"), "/usage/cache_read_input_tokens"},
      {kResponses,
       {{"input", kLongText}, {"max_output_tokens", 4}},
       "/usage/input_tokens_details/cached_tokens"}};
  for (const auto& [path, body, cached] : cases) {
    EXPECT_GE(consumer.post(path, prefilled(*producer, path, body)).at(Json::json_pointer(cached)), 32)
        << path;
  }
}

TEST_F(KvTransfers, ALostProducerMeansComputingThePromptAgain) {
  const Json sent = prefilled(*producer, kCompletions, request);
  TinyApi strict("qwen3", {.transfer = {.consumes = true, .recomputes = false}});
  producer.reset();
  const Json reply = consumer.complete(sent);
  EXPECT_EQ(reply["choices"], alone.complete(request)["choices"]);
  EXPECT_EQ(cached_tokens_of(reply), 0);

  const Reply failure = strict.send("POST", kCompletions, to_text(sent));
  EXPECT_EQ(failure.status, 502);
  EXPECT_THAT(failure.body, HasSubstr("the producer at 127.0.0.1"));
}

TEST_F(KvTransfers, AreRefusedByName) {
  const Json sent = prefilled(*producer, kCompletions, request);
  const auto complaint = [](TinyApi& api, const Json& body) {
    const Reply reply = api.send("POST", kCompletions, to_text(body));
    EXPECT_EQ(reply.status, 400);
    return reply.body;
  };
  const Json offer = with(request, R"({"kv_transfer_params": {"do_remote_decode": true}})");
  EXPECT_THAT(complaint(alone, sent), HasSubstr("kv_consumer"));
  EXPECT_THAT(complaint(consumer, offer), HasSubstr("kv_producer"));
  EXPECT_THAT(complaint(*producer, with(offer, R"({"stream": true})")), HasSubstr("cannot be streamed"));
  // The first would lead to our own producer, if it were resolved.
  for (const auto& [key, value] : {std::pair<const char*, Json>("remote_host", "127.1"),
                                   {"remote_host", nullptr},
                                   {"remote_port", 65536},
                                   {"remote_port", nullptr},
                                   {"remote_request_id", "abc"},
                                   {"remote_request_id", std::string(30, 'a') + "\r\n"}}) {
    Json changed = sent;
    changed["kv_transfer_params"][key] = value;
    EXPECT_THAT(complaint(consumer, changed), AllOf(HasSubstr("kv_transfer_params"), HasSubstr(key)));
  }
  EXPECT_EQ(cached_tokens_of(consumer.complete(request)), 0);
}

TEST(KvTransferOptions, WithoutPrefixCachingNothingElseIsReused) {
  const auto serve = [](transfer::Options transfer) {
    return TinyApi(open_checkpoint(fixture("models/qwen3")), {.transfer = std::move(transfer)},
                   EngineOptions{.device = {.threads = 1}, .cache = {.enable_prefix_caching = false}});
  };
  TinyApi producer = serve({.produces = true});
  TinyApi consumer = serve({.consumes = true});
  const Json request = {{"prompt", std::vector(40, 5)}, {"max_tokens", 2}};
  EXPECT_EQ(cached_tokens_of(consumer.complete(prefilled(producer, kCompletions, request))), 32);
  for (TinyApi* api : {&producer, &consumer}) EXPECT_EQ(cached_tokens_of(api->complete(request)), 0);
}

TEST(KvTransferOptions, SpareTheConsumerTheImages) {
  const Checkpoint checkpoint = open_checkpoint(fixture("vision/qwen3-vl"));
  TinyApi producer(checkpoint, {.transfer = {.produces = true}});
  TinyApi consumer(checkpoint, {.transfer = {.consumes = true}});
  const Json image = {{"type", "image_url"},
                      {"image_url", {{"url", to_data_url(read_text(fixture("images/rgb.png")))}}}};
  const Json parts = {image, {{"type", "text"}, {"text", kLongText}}};
  const Json request = with({{"messages", {{{"role", "user"}, {"content", parts}}}}},
                            R"({"max_tokens": 4, "temperature": 0, "logprobs": true})");
  EXPECT_EQ(consumer.chat(prefilled(producer, kChat, request))["choices"], producer.chat(request)["choices"]);
  EXPECT_EQ(consumer.model.engine().stats().num_encoded_images, 0);
}

}  // namespace
}  // namespace moraine::testing
