#pragma once

#include <cmath>
#include <utility>

#include "base/file.h"
#include "image/decode.h"
#include "image/settings.h"
#include "support/oracle.h"

// The cases of a fixture's expected.json, through an engine.
namespace moraine::testing {

inline Request greedy_request(std::vector<Token> prompt, int max_tokens) {
  return {.prompt = std::move(prompt), .sampling = {.temperature = 0}, .max_tokens = max_tokens};
}

// Each scores its prompt, and unless `only_scores` goes on as far as the case does.
inline std::vector<Output> run_cases(Engine& engine, const Checkpoint& checkpoint,
                                     const std::vector<Json>& cases, bool only_scores = false) {
  std::vector<Request> requests;
  for (const Json& one : cases) {
    Request& request =
        requests.emplace_back(greedy_request(one["tokens"], only_scores ? 1 : one["greedy"].size()));
    request.prompt_logprobs = 0;
    int place = 0;
    for (const std::string name : one.value("images", Json::array())) {
      const auto image = std::make_shared<Image>(
          make_image(decode_image(read_text(fixture("images/" + name))), read_image_settings(checkpoint)));
      while (request.prompt[place] != checkpoint.config.get<int>("image_token_id")) ++place;
      request.images.push_back({std::exchange(place, place + image->num_tokens), image});
    }
  }
  std::vector<Output> outputs;
  for (std::future<Output>& future : start_together(engine, requests)) outputs.push_back(future.get());
  return outputs;
}

// The root mean square error of the prompts' log-probabilities, over that of transformers in bf16.
inline double error_over_bf16(const std::vector<Output>& outputs, const std::vector<Json>& cases) {
  double ours = 0;
  double theirs = 0;
  for (size_t i = 0; i < cases.size(); ++i) {
    for (size_t at = 0; const double exact : cases[i]["logprobs"]) {
      ours += std::pow(outputs[i].prompt_logprobs.at(at).chosen.logprob - exact, 2);
      theirs += std::pow(cases[i]["bf16_logprobs"][at++].get<double>() - exact, 2);
    }
  }
  return std::sqrt(ours / theirs);
}

}  // namespace moraine::testing
