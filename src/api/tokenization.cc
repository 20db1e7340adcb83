#include "api/tokenization.h"

#include <algorithm>

#include "api/prompts.h"
#include "api/request_limits.h"
#include "base/file.h"
#include "base/json.h"
#include "base/numbers.h"
#include "text/model_settings.h"

namespace moraine {
namespace {

std::vector<Token> tokens_of(const ServedModel& model, const Fields& request) {
  const std::optional<std::string> prompt = request.string("prompt");
  if (prompt.has_value() == request.has("messages")) {
    request.reject("prompt", "or \"messages\" is required, and only one of them");
  }
  if (prompt) return tokenize_text(model, *prompt, request.boolean("add_special_tokens").value_or(true));
  return tokenize_chat(model, model.images(), request);
}

}  // namespace

Reply tokenize(ServedModel& model, const Fields& request) {
  const std::vector<Token> tokens = tokens_of(model, request);
  Json pieces;
  if (request.boolean("return_token_strs").value_or(false)) {
    pieces = Json::array();
    for (const Token token : tokens) pieces.push_back(model.tokenizer().piece(token));
  }
  return json_reply({{"count", tokens.size()},
                     {"max_model_len", model.limits().max_model_len},
                     {"tokens", tokens},
                     {"token_strs", pieces}});
}

Reply detokenize(ServedModel& model, const Fields& request) {
  const Tokenizer& tokenizer = model.tokenizer();
  if (!request.has("tokens")) request.reject("tokens", "is required");
  const int num_ids = std::max(tokenizer.size(), model.limits().vocab_size);
  const std::vector<Token> tokens = request.tokens("tokens", num_ids);
  if (tokenizer.count_bytes(tokens) > kMaxEchoedBytes) {
    request.reject("tokens", fmt::format("spell more than {}; send fewer", format_bytes(kMaxEchoedBytes)));
  }
  return json_reply({{"prompt", tokenizer.decode(tokens, false)}});
}

Reply tokenizer_info(ServedModel& model, const Fields& /*request*/) {
  const Tokenizer& tokenizer = model.tokenizer();
  Json info = read_tokenizer_settings(model.tokenizer_path());
  info.erase("added_tokens_decoder");
  for (const char* key : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    if (Json& token = info[key]; token.is_object()) token = Json(token["content"]);
  }
  if (const std::optional<Token> eos = tokenizer.eos_token()) info["eos_token"] = tokenizer.piece(*eos);

  std::filesystem::path template_file = model.options().chat_template;
  if (template_file.empty()) template_file = model.tokenizer_path() / "chat_template.jinja";
  Json& chat_template = info["chat_template"];
  if (is_regular_file(template_file)) chat_template = read_text(template_file);
  return json_reply(info);
}

}  // namespace moraine
