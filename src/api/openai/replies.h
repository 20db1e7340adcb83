#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/job.h"
#include "text/tokenizer.h"

namespace moraine::openai {

// What a request says about the shape of its reply.
struct ReplyForm {
  std::string model;
  const Tokenizer* tokenizer = nullptr;  // none with --skip-tokenizer-init
  int choices_per_prompt = 1;
  std::vector<Prompt> prompts;

  bool echo = false;
  std::optional<int> logprobs;  // how many of the likeliest tokens
  std::optional<int> prompt_logprobs;
  bool return_token_ids = false;
  bool tokens_as_ids = false;  // "token_id:7" in place of a token's text

  bool include_usage = false;     // in a last chunk of the stream
  bool continuous_usage = false;  // in every chunk
};

std::unique_ptr<ReplyWriter> completion_writer(ReplyForm form);
std::unique_ptr<ReplyWriter> chat_writer(ReplyForm form, OutputFormat format);

}  // namespace moraine::openai
