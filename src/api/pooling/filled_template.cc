#include "api/pooling/filled_template.h"

#include <deque>
#include <map>
#include <utility>

#include "api/ids.h"
#include "api/prompts.h"
#include "base/error.h"
#include "base/json.h"

namespace moraine::pooling {
namespace {

// What Qwen3-Reranker was trained on. Its own chat template, where it has one, is Qwen3's for chats.
std::string qwen3_reranker_prompt(std::string_view instruction, std::string_view query,
                                  std::string_view document) {
  constexpr std::string_view kUsual =
      "Given a web search query, retrieve relevant passages that answer the query";
  return fmt::format(
      "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
      "Instruct "
      "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
      "<|im_start|>user\n<Instruct>: {}\n<Query>: {}\n<Document>: {}<|im_end|>\n"
      "<|im_start|>assistant\n<think>\n\n</think>\n\n",
      instruction.empty() ? kUsual : instruction, query, document);
}

// In order.
std::vector<Token> spelled_tokens(const ServedModel& model, std::string_view text) {
  std::vector<Token> tokens;
  tokenize_text(model, text, false, [&](Token token) {
    tokens.push_back(token);
    return true;
  });
  return tokens;
}

// What lies between two marks is a client's text, in which no token is meant.
std::vector<Token> encode_marked(const ServedModel& model, std::string_view marked, std::string_view mark) {
  std::string prompt;
  std::map<Token, std::deque<bool>> meanings;  // of each spelling
  for (bool is_own = true; !marked.empty(); is_own = !is_own) {
    const std::string_view piece = marked.substr(0, marked.find(mark));
    for (const Token token : spelled_tokens(model, piece)) meanings[token].push_back(is_own);
    prompt += piece;
    marked.remove_prefix(std::min(piece.size() + mark.size(), marked.size()));
  }
  return tokenize_text(model, prompt, false, [&](Token token) {
    std::deque<bool>& left = meanings[token];
    if (left.empty()) return false;
    const bool is_meant = left.front();
    left.pop_front();
    return is_meant;
  });
}

}  // namespace

FilledTemplate::FilledTemplate(const ServedModel& model, const Json* variables, bool is_built_in)
    : model_(&model),
      variables_(variables),
      num_variable_bytes_(variables == nullptr ? 0 : to_text(*variables).size()),
      is_built_in_(is_built_in) {}

std::optional<FilledTemplate> FilledTemplate::of(const ServedModel& model, const Fields& request) {
  if (!model.has_tokenizer()) return std::nullopt;
  const PoolingConfig& config = *model.pooling();
  const Json* variables =
      request.object("chat_template_kwargs") ? request.find("chat_template_kwargs") : nullptr;
  // For a model that embeds, vLLM applies --chat-template to "messages" only.
  const bool is_given = !model.options().chat_template.empty() && config.task == PoolingTask::score;
  if (is_given || config.uses_chat_template) return FilledTemplate(model, variables, false);
  const bool is_qwen3_reranker = config.label_token_texts == std::vector<std::string>{"no", "yes"} &&
                                 model.tokenizer().token_of("<|im_start|>");
  return is_qwen3_reranker ? std::optional(FilledTemplate(model, nullptr, true)) : std::nullopt;
}

std::vector<Token> FilledTemplate::encode(std::string_view instruction,
                                          std::span<const std::string> texts) const {
  check_places(!instruction.empty(), texts.size());
  static const std::string mark = random_id("");
  // Other texts get no marks, so that a template which trims them can.
  const auto guarded = [&](std::string_view text) {
    return spelled_tokens(*model_, text).empty() ? std::string(text) : fmt::format("{0}{1}{0}", mark, text);
  };
  std::vector<std::string> marked;
  for (const std::string& text : texts) marked.push_back(guarded(text));
  const std::string prompt = render(guarded(instruction), marked);
  return prompt.find(mark) == std::string::npos ? tokenize_text(*model_, prompt, false)
                                                : encode_marked(*model_, prompt, mark);
}

// With the roles that vLLM and sentence-transformers give. One has the instruction in a variable, and the
// other in a message.
std::string FilledTemplate::render(std::string_view instruction, std::span<const std::string> texts) const {
  if (is_built_in_) return qwen3_reranker_prompt(instruction, texts.front(), texts.back());
  Json variables = variables_ == nullptr ? Json::object() : *variables_;
  if (const auto& defaults = model_->options().default_chat_template_kwargs) {
    for (const auto& [key, value] : defaults->json().items()) variables.emplace(key, Json(value));
  }
  Json messages = Json::array();
  if (!instruction.empty()) {
    variables["instruction"] = instruction;
    messages.push_back({{"role", "system"}, {"content", instruction}});
  }
  messages.push_back({{"role", texts.size() == 1 ? "user" : "query"}, {"content", texts.front()}});
  if (texts.size() == 2) messages.push_back({{"role", "document"}, {"content", texts.back()}});
  return model_->chat_template().render_verbatim(
      {.messages = messages,
       .variables = &variables,
       .add_generation_prompt = model_->pooling()->adds_generation_prompt});
}

// A template for chats passes over roles that it does not know, and every document would get one score.
void FilledTemplate::check_places(bool has_instruction, size_t num_texts) const {
  const std::vector<std::string> texts = {"FIRST_TEXT", "SECOND_TEXT"};
  const std::string prompt =
      render(has_instruction ? "THE_INSTRUCTION" : "", std::span(texts).first(num_texts));
  const auto lacks = [&](std::string_view text) { return prompt.find(text) == std::string::npos; };
  if (lacks(texts.front()) || lacks(texts[num_texts - 1])) {
    throw Error(R"(the chat template leaves out messages of the role {}; serve another with --chat-template)",
                num_texts == 1 ? R"("user")" : R"("query" or "document")");
  }
  if (has_instruction && lacks("THE_INSTRUCTION")) {
    throw Error("the chat template has no place for an instruction");
  }
}

}  // namespace moraine::pooling
