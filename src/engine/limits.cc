#include "engine/limits.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace moraine {
namespace {

void check_pooling(const PoolingParams& params, int num_tokens, const EngineLimits& limits) {
  if (num_tokens > limits.max_model_len) {
    throw Error("the input has {} tokens, but the model's maximum context length is {}", num_tokens,
                limits.max_model_len);
  }
  if (params.label_tokens.empty() == limits.generates || params.label_tokens.size() > 2) {
    throw Error("{}", limits.generates
                          ? "the model generates text; to embed with it, serve it with --runner pooling"
                          : "the model has no logits to score by");
  }
  if (params.dimensions && (*params.dimensions < 1 || *params.dimensions > limits.pooled_size)) {
    throw Error("dimensions is {}, but must be from 1 to {}", *params.dimensions, limits.pooled_size);
  }
  if (params.first_pooled_token < 0 || params.first_pooled_token >= num_tokens) {
    throw Error("the input has no token to pool after its prompt");
  }
  if (!params.token_types.empty() && std::ssize(params.token_types) != num_tokens) {
    throw Error("there are {} token types for {} tokens", params.token_types.size(), num_tokens);
  }
  for (const int type : params.token_types) {
    if (type >= 0 && type < limits.num_token_types) continue;
    throw Error("the token type {} is outside the model's, 0 to {}", type, limits.num_token_types - 1);
  }
}

}  // namespace

void check_request(const Request& request, const EngineLimits& limits) {
  const auto check_token = [vocab_size = limits.vocab_size](Token token, std::string_view where) {
    if (token < 0 || token >= vocab_size) {
      throw Error("token id {} in {} is outside the vocabulary, 0 to {}", token, where, vocab_size - 1);
    }
  };
  if (request.prompt.empty()) throw Error("the prompt is empty");
  if (request.lora_id < 0 || request.lora_id > std::ssize(limits.lora_modules)) {
    throw Error("there is no LoRA adapter number {}", request.lora_id);
  }
  if (request.pooling) {
    check_pooling(*request.pooling, static_cast<int>(request.prompt.size()), limits);
    for (const Token token : request.pooling->label_tokens) check_token(token, "the labels");
  } else if (!limits.generates) {
    throw Error("the model embeds or scores texts, and generates none");
  } else if (std::ssize(request.prompt) + std::min(request.max_tokens, 1) > limits.max_model_len) {
    throw Error("the prompt has {} tokens, which leaves no room in the model's maximum context length of {}",
                request.prompt.size(), limits.max_model_len);
  }
  for (int end = 0; const auto& [first_token, image] : request.images) {
    if (first_token < std::exchange(end, first_token + image->num_tokens) ||
        end > std::ssize(request.prompt)) {
      throw Error("an image has no place of its own in the prompt");
    }
  }
  for (const Token token : request.prompt) check_token(token, "the prompt");
  for (const Token token : request.stop_tokens) check_token(token, "the stop tokens");
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token(token, "logit_bias");
}

}  // namespace moraine
