#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "api/routes.h"
#include "tiny_api.h"

namespace moraine::testing {

inline constexpr Token kEndOfTurn = 312;  // of the tiny Qwen3

// Adds `more` to `sum` as a client adds up a stream: strings and lists grow, and the rest is replaced.
inline void accumulate(Json& sum, const Json& more) {
  if (more.is_object()) {
    for (const auto& [key, value] : more.items()) {
      if (key != "tool_calls") {
        accumulate(sum[key == "delta" ? "message" : key], value);
        continue;
      }
      for (Json call : value) {
        Json& so_far = sum[key][call.at("index").get<size_t>()];
        call.erase("index");
        accumulate(so_far, call);
      }
    }
  } else if (sum.is_null()) {
    sum = more;
  } else if (more.is_string()) {
    sum = sum.get<std::string>() + more.get<std::string>();
  } else if (more.is_array()) {
    sum.insert(sum.end(), more.begin(), more.end());
  }
}

// Unordered, so that it compares as JSON does.
inline nlohmann::json joined_choices(const std::vector<Json>& chunks) {
  Json choices = Json::array();
  for (const Json& chunk : chunks) {
    for (const Json& choice : chunk.at("choices")) {
      accumulate(choices[choice.at("index").get<size_t>()], choice);
    }
  }
  return choices;
}

// Feeds chosen tokens to the output side, since a tiny model says nothing to order.
class ScriptedApi {
 public:
  explicit ScriptedApi(ServingOptions options = {},
                       const std::filesystem::path& folder = fixture("models/qwen3"),
                       int max_model_len = TinyApi::kMaxModelLen)
      : api(open_checkpoint(folder), std::move(options), max_model_len) {}

  ScriptedApi(const Checkpoint& checkpoint, ServingOptions options, int max_model_len)
      : api(checkpoint, std::move(options), max_model_len) {}

  std::vector<Token> tokens(const std::vector<std::string>& pieces) const {
    std::vector<Token> all;
    for (const std::string& piece : pieces) {
      std::ranges::copy(api.model.tokenizer().encode(piece, false), std::back_inserter(all));
    }
    return all;
  }

  Token byte_token(char byte) const {
    Token token = 0;
    while (api.model.tokenizer().bytes(token) != std::string(1, byte)) ++token;
    return token;
  }

  Job job(const char* path, const Json& request) {
    return std::get<Job>(route(api.model, "POST", path, to_text(request)));
  }

  // The reply to one script: whole, and as events.
  std::pair<Json, std::string> write(const char* path, const Json& request, const std::vector<Token>& script,
                                     FinishReason finish, size_t step_size) {
    const Job whole_job = job(path, request);
    const Job stream_job = job(path, request);
    const std::vector<Delta> deltas = decode(whole_job.task, script, step_size, finish);
    Delta whole = deltas.front();
    for (size_t i = 1; i < deltas.size(); ++i) whole.append(deltas[i]);
    std::string events;
    for (const Delta& delta : deltas) events += stream_job.writer->events(delta);
    return {json(whole_job.writer->body({&whole, 1})), events + stream_job.writer->closing_events()};
  }

  // The one choice of the reply, after checking that no cutting into steps, and no streaming, changes it.
  Json choice_of(const char* path, const Json& request, const std::vector<Token>& script, FinishReason finish,
                 size_t max_step_size = SIZE_MAX) {
    Json first;
    for (size_t step_size = 1; step_size <= std::min(script.size(), max_step_size); ++step_size) {
      const auto [body, events] = write(path, request, script, finish, step_size);
      const Json& choices = body.at("choices");
      if (step_size == 1) first = choices;
      EXPECT_EQ(without_call_ids(choices), without_call_ids(first)) << step_size << " tokens a step";
      EXPECT_EQ(joined_choices(TinyApi::chunks_of(events)), nlohmann::json(choices));
    }
    return first.at(0);
  }

  TinyApi api;
  const Json completion = json(R"({"prompt": "The", "return_token_ids": true})");
  const Json chat = json(R"({"messages": [{"role": "user", "content": "Hi"}]})");

 private:
  static Json without_call_ids(Json choices) {
    if (!choices[0].contains("message") || !choices[0]["message"].contains("tool_calls")) return choices;
    for (Json& call : choices[0]["message"]["tool_calls"]) call.erase("id");
    return choices;
  }

  std::vector<Delta> decode(const Task& task, std::span<const Token> script, size_t step_size,
                            FinishReason finish) const {
    DeltaDecoder decoder(TextStream(api.model.tokenizer(), task.text), task, 0);
    std::vector<Delta> deltas;
    while (deltas.empty() || !deltas.back().output.finish) {
      Output output;
      for (; !script.empty() && output.tokens.size() < step_size; script = script.subspan(1)) {
        output.tokens.push_back(script.front());
        // The two likeliest are different halves of a character, which read the same.
        output.logprobs.push_back(
            {{script.front(), -3, 3}, {{byte_token('\xE2'), -1, 1}, {byte_token('\x82'), -2, 2}}});
      }
      if (script.empty()) output.finish = finish;
      deltas.push_back(decoder.decode(std::move(output)));
    }
    return deltas;
  }
};

}  // namespace moraine::testing
