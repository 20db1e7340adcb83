#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/token.h"
#include "engine/constraint.h"
#include "image/image.h"

namespace moraine {

// Applied in the order written, as vLLM does. The caller checks the ranges.
struct SamplingParams {
  std::vector<std::pair<Token, float>> logit_bias;
  float repetition_penalty = 1;  // on tokens of the prompt and the output
  float frequency_penalty = 0;   // on tokens of the output
  float presence_penalty = 0;    // on tokens of the output
  float temperature = 1;         // 0 takes the likeliest token
  float min_p = 0;
  int top_k = 0;  // 0 keeps all
  float top_p = 1;

  // With the position, these key every random draw.
  uint64_t seed = 0;
  int choice = 0;
};

// An image whose placeholders are the image->num_tokens tokens of a prompt from `first_token` on.
struct PlacedImage {
  int first_token = 0;
  std::shared_ptr<const Image> image;
};

// Asks for an embedding or for scores in place of tokens. Such a request has one output.
struct PoolingParams {
  // Left out, these two are the model's. An embedding is cut to its dimensions before it is normalised.
  std::optional<int> dimensions;
  std::optional<bool> use_activation;

  std::vector<int> token_types;  // one for each token of the prompt, or none for all 0
  int first_pooled_token = 0;    // those before it are read, but not pooled

  // As in PoolingConfig. Any model that generates can score by these.
  std::vector<Token> label_tokens;
};

// One choice for one prompt: the API makes `n` of these.
struct Request {
  std::vector<Token> prompt;
  SamplingParams sampling;
  int max_tokens = 16;             // 0 only scores the prompt
  int min_tokens = 0;              // no stop token is drawn before this many
  std::vector<Token> stop_tokens;  // the end-of-sequence tokens among them, unless they are to be ignored

  // How many of the likeliest tokens to report at each position, beside the one that stands there.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;

  std::vector<PlacedImage> images;  // in the order of the prompt

  std::string cache_salt;  // only requests with the same one share cached prefixes and images

  // On the output, if any. Where it allows only stop tokens, min_tokens gives way.
  std::shared_ptr<const Constraint> constraint;

  int lora_id = 0;  // 0 for the base, or a place in EngineLimits::lora_modules, from 1

  int priority = 0;               // the lowest goes first
  bool reports_progress = false;  // with an output after each step of its prompt

  std::optional<PoolingParams> pooling;  // if set, nothing about drawing tokens counts
};

// How far a prompt has been computed, in tokens.
struct PromptProgress {
  int num_tokens = 0;
  int num_cached = 0;
  int num_done = 0;                             // those among them
  std::chrono::steady_clock::duration taken{};  // since it left the queue
};

// Log-probabilities are the model's own: before constraints, bias, penalties and temperature.
struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
  int rank = 0;  // 1 for the likeliest

  bool operator==(const TokenLogprob&) const = default;
};

struct PositionLogprobs {
  TokenLogprob chosen;
  std::vector<TokenLogprob> top;  // likeliest first

  bool operator==(const PositionLogprobs&) const = default;
};

enum class FinishReason {
  stop,    // the last token is one of the request's stop tokens, or the prompt has been pooled
  length,  // max_tokens, or the model's length
  error,
};

// What one step added to a request.
struct Output {
  std::optional<PromptProgress> progress;  // such an output has no other field set

  std::vector<Token> tokens;               // empty only with max_tokens 0, pooling or an error
  std::vector<PositionLogprobs> logprobs;  // one for each token, if asked for

  // In the first output, if asked for: one for each token of the prompt but the first.
  std::vector<PositionLogprobs> prompt_logprobs;

  std::vector<float> pooled;  // the embedding, or a score for each label; all are finite

  int num_cached_tokens = 0;                           // of the prompt, reused from the prefix cache
  std::chrono::steady_clock::time_point scheduled_at;  // when the request left the queue

  std::optional<FinishReason> finish;  // set in the last output
  std::string error;                   // with FinishReason::error
  bool is_dead_end = false;            // the error is that the constraint allows nothing more
};

// Receives a request's outputs in order, on the engine's thread, so it must be quick and must not throw.
// Returning false ends the request there, as a stop string does. It is destroyed when the request ends.
using OutputSink = std::function<bool(Output)>;

using RequestId = uint64_t;

}  // namespace moraine
