#include "soak/traffic.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <array>

#include "base/file.h"
#include "base/json.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

constexpr const char* kCompletions = "/v1/completions";
constexpr const char* kChat = "/v1/chat/completions";
constexpr const char* kMessages = "/v1/messages";
constexpr const char* kResponses = "/v1/responses";

constexpr int kLastPlainToken = 309;

std::string data_url(const std::string& image) {
  const std::string bytes = read_text(fixture("images/" + image));
  std::string base64((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(base64.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
  return "data:image/png;base64," + base64;
}

}  // namespace

std::vector<ApiRequest> RandomRequests::one_of_each(const std::string& model, const std::string& next_model) {
  const Json arguments = Json::parse(R"({"type": "object", "properties": {"on": {"type": "boolean"}}})");
  const Json function = {{"name", "f"}, {"parameters", arguments}};
  const auto only = [](Json element) { return Json::array({std::move(element)}); };
  const auto repeats = [this] { return Json{{std::to_string(between(97, 122)), 100}}; };  // so drafts hold
  constexpr int kTokensOfCall = 56;
  ApiRequest conversation = finished(model, kResponses, {{"input", prompt()}});
  conversation.sequel = finished(next_model, kResponses, {{"input", words(2)}}).body;
  return {
      conversation,
      finished(model, kCompletions,
               {{"prompt", prompt()}, {"n", 3}, {"logprobs", 2}, {"return_token_ids", true}}),
      finished(model, kCompletions, {{"prompt", tokens(between(1, 60))}, {"echo", true}, {"logprobs", 1}}),
      finished(model, kCompletions,
               {{"prompt", {prompt(), prompt()}}, {"stop", {"e", " t"}}, {"min_tokens", 4}}),
      finished(model, kCompletions, {{"prompt", prompt()}, {"logit_bias", repeats()}, {"logprobs", 0}}),
      finished(model, kCompletions,
               {{"prompt", prompt()}, {"structured_outputs", {{"regex", "(ab|cd){12}!"}}}}),
      finished(model, kChat, {{"messages", messages()}, {"n", 2}, {"logprobs", true}, {"top_logprobs", 3}}),
      finished(model, kChat,
               {{"messages", messages()}, {"repetition_penalty", 1.3}, {"frequency_penalty", 0.5}}),
      finished(model, kChat,
               {{"messages", messages()},
                {"response_format", {{"type", "json_schema"}, {"json_schema", {{"schema", schema()}}}}}}),
      finished(model, kChat,
               {{"messages", messages()},
                {"tools", only({{"type", "function"}, {"function", function}})},
                {"tool_choice", "required"},
                {"max_tokens", kTokensOfCall}}),
      finished(model, kMessages, {{"messages", messages()}, {"system", words(3)}}),
      finished(model, kMessages,
               {{"messages", messages()},
                {"tools", only({{"name", "f"}, {"input_schema", arguments}})},
                {"tool_choice", {{"type", "tool"}, {"name", "f"}}},
                {"max_tokens", kTokensOfCall}}),
      finished(model, kResponses,
               {{"input", messages()},
                {"store", false},
                {"text", {{"format", {{"type", "json_schema"}, {"name", "s"}, {"schema", schema()}}}}}}),
  };
}

ApiRequest RandomRequests::with_an_image(const std::string& model) {
  return finished(model, kChat, {{"messages", image_messages()}, {"logprobs", true}});
}

std::vector<ApiRequest> RandomRequests::retrieval(const std::string& embedder, const std::string& reranker) {
  const auto texts = [this] {
    std::vector<std::string> all(between(1, 8));
    for (std::string& text : all) text = words(between(1, 6));
    return all;
  };
  return {
      {"/v1/embeddings", to_text({{"model", embedder}, {"input", texts()}})},
      {"/v1/embeddings", to_text({{"model", embedder}, {"input", texts()}, {"encoding_format", "base64"}})},
      {"/v1/score", to_text({{"model", embedder}, {"text_1", words(2)}, {"text_2", texts()}})},
      {"/v1/rerank", to_text({{"model", reranker}, {"query", words(2)}, {"documents", texts()}})}};
}

ApiRequest RandomRequests::with_long_prefill() {
  const Json body = {{"prompt", Json::array({tokens(2), tokens(300)})}, {"stream", true}};
  return {kCompletions, to_text(body), true};
}

ApiRequest RandomRequests::filling(int max_model_len) {
  return {kCompletions, to_text({{"prompt", tokens(max_model_len - 1)}, {"max_tokens", 1}})};
}

std::vector<int> RandomRequests::tokens(int count) {
  std::vector<int> tokens(count);
  for (int& token : tokens) token = between(0, kLastPlainToken);
  return tokens;
}

std::string RandomRequests::words(int count) {
  constexpr std::array kWords = {"the", "fox", "ran",     "on",    "ice", "and",
                                 "it",  "is",  "glacier", "crème", "雪"};
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(" {}", kWords[between(0, kWords.size() - 1)]);
  return text;
}

// Prompts share one of a few openings.
std::string RandomRequests::prompt() {
  const std::string opening = RandomRequests(between(1, 3)).words(16);
  return opening + words(between(1, 12));
}

Json RandomRequests::messages() { return Json::array({{{"role", "user"}, {"content", prompt()}}}); }

Json RandomRequests::image_messages() {
  constexpr std::array kImages = {"rgb.png", "grey.png", "palette.png"};
  const Json image = {{"type", "image_url"},
                      {"image_url", {{"url", data_url(kImages[between(0, kImages.size() - 1)])}}}};
  const Json text = {{"type", "text"}, {"text", words(3)}};
  return Json::array({{{"role", "user"}, {"content", Json::array({image, text})}}});
}

// No two are the same, so a cache of them that grew without bound would show.
Json RandomRequests::schema() {
  const Json number = {{"type", "integer"}, {"minimum", 0}, {"maximum", between(1, 1'000'000)}};
  return {{"type", "object"}, {"properties", {{"n", number}}}, {"required", Json::array({"n"})}};
}

ApiRequest RandomRequests::finished(const std::string& model, const char* path, Json body) {
  const bool streams = between(0, 1) == 1;
  body.emplace(path == kResponses ? "max_output_tokens" : "max_tokens", between(4, 32));
  body.update({{"model", model},
               {"stream", streams},
               {"seed", between(0, 1'000'000)},
               {"temperature", between(0, 2) / 2.0},
               {"top_p", between(8, 10) / 10.0}});
  return {path, to_text(body), streams};
}

}  // namespace moraine::testing
