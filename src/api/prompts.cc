#include "api/prompts.h"

#include <algorithm>

#include "api/reply.h"
#include "api/request_limits.h"
#include "api/thinking.h"
#include "api/tool_choice.h"
#include "base/json.h"

namespace moraine {
namespace {

// Stops well past the context, so that refusing a huge text costs little more than serving a full one.
// Clients count to decide what to cut, so counting goes further in a text of moderate size.
std::vector<Token> encode_bounded(const ServedModel& model, std::string_view text, bool add_special_tokens,
                                  bool only_counts) {
  const size_t length = model.limits().max_model_len;
  const bool goes_further = only_counts && text.size() <= kModerateTextBytes;
  const size_t excess = goes_further ? kMaxExcessTokens : std::min(3 * length + 4096, kMaxExcessTokens);
  auto tokens = model.tokenizer().encode_at_most(text, add_special_tokens, length + excess);
  if (!tokens) {
    reject_length(model, fmt::format("the prompt has {} bytes, which is far more; shorten it", text.size()));
  }
  return std::move(*tokens);
}

Prompt read_prompt(const ServedModel& model, const Fields& request, const Json& given) {
  Prompt prompt;
  if (given.is_string()) {
    prompt.text = given.get<std::string>();
    prompt.tokens =
        encode_bounded(model, *prompt.text, request.boolean("add_special_tokens").value_or(true), false);
  } else {
    prompt.tokens = request.tokens_in(given, "prompt", model.limits().vocab_size);
  }
  model.images().refuse_placeholders(request, "prompt", prompt.tokens);
  return prompt;
}

// Adding a key searches those before it, so the few are added to the many, not the other way round.
Json template_variables(const ServedModel& model, const Fields& request) {
  Json variables =
      request.object("chat_template_kwargs") ? *request.find("chat_template_kwargs") : Json::object();
  if (const Json* documents = request.find("documents")) variables.emplace("documents", Json(*documents));
  const Json defaults = default_variables(model, request);
  for (const auto& [key, value] : defaults.items()) variables.emplace(key, Json(value));
  return variables;
}

const Json& read_messages(const Fields& request) {
  const Json* messages = request.find("messages");
  if (messages == nullptr) request.reject("messages", "is required");
  if (!messages->is_array()) request.reject("messages", "a list of messages", *messages);
  if (messages->empty()) request.reject("messages", "must hold at least one message");
  return *messages;
}

bool forbids_calls(const Fields& request) {
  return request.has("tool_choice") && !request.differs("tool_choice", R"("none")");
}

// Null if the model has none that a parser reads, and is not made to call.
const ToolFormat* tool_format(const ServedModel& model, const Fields& request) {
  const ToolFormat* shown = model.chat_template().formats(request.find("tools")).output.tools;
  const ToolFormat* format = model.options().tool_call_parser.value_or(shown);
  return format == nullptr && read_tool_choice(request).is_forced ? &plain_tool_format() : format;
}

// Open models are not trained on OpenAI's setting, so they are told in words.
std::string_view verbosity_instruction(const Fields& request) {
  const std::optional<Fields> text = request.object("text");
  const Fields& holder = text && text->has("verbosity") ? *text : request;
  const std::string level = holder.string("verbosity").value_or("medium");
  if (request.string("verbosity").value_or(level) != level) {
    holder.reject("verbosity", R"(contradicts "verbosity"; send one of them)");
  }
  if (level == "low") return "Keep your answers brief.";
  if (level == "high") return "Give thorough, detailed answers.";
  if (level != "medium") holder.reject("verbosity", R"("low", "medium" or "high")", level);
  return "";
}

enum class ChatPurpose { answer, count };

// A template with no place for tools is an error only where the model could be asked to call one.
std::string render_chat(const ServedModel& model, const Fields& request, const Json& messages,
                        ChatPurpose purpose) {
  Json variables = template_variables(model, request);
  const bool continues = request.boolean("continue_final_message").value_or(false);
  const Chat chat{
      .messages = messages,
      .tools = request.find("tools"),
      .variables = &variables,
      .add_generation_prompt = request.boolean("add_generation_prompt").value_or(!continues),
      .continue_final_message = continues,
      .needs_tools = purpose == ChatPurpose::answer && !forbids_calls(request),
      .calls = tool_format(model, request),
      .instruction = verbosity_instruction(request),
  };
  std::string prompt = model.chat_template().render(chat);
  if (purpose == ChatPurpose::answer && request.differs("documents", "[]")) {
    variables["documents"] = Json::array();
    if (model.chat_template().render(chat) == prompt) {
      request.reject("documents", "would be left out by the chat template; put their text in a message");
    }
  }
  return prompt;
}

// Never adds a BOS to the one that the template wrote.
std::vector<Token> encode_chat(const ServedModel& model, std::string_view text, bool add_special_tokens,
                               ChatPurpose purpose) {
  std::vector<Token> tokens = encode_bounded(model, text, add_special_tokens, purpose == ChatPurpose::count);
  if (add_special_tokens && tokens.size() > 1 && tokens[0] == tokens[1]) {
    const std::vector<Token> added = model.tokenizer().encode("", true);
    if (!added.empty() && added.front() == tokens.front()) tokens.erase(tokens.begin());
  }
  return tokens;
}

struct ChatDraft {
  PromptDraft prompt;
  std::string text;
};

ChatDraft draft_chat(const ServedModel& model, const ImageReader& images, const Fields& request,
                     ChatPurpose purpose) {
  std::string text;
  const auto encode = [&](const Json& messages) {
    text = render_chat(model, request, messages, purpose);
    return encode_chat(model, text, request.boolean("add_special_tokens").value_or(false), purpose);
  };
  const std::vector<ImagePart> parts = find_image_parts(read_messages(request));
  if (parts.empty()) {
    PromptDraft draft{encode(read_messages(request))};
    images.refuse_placeholders(request, "messages", draft.tokens);
    return {std::move(draft), std::move(text)};
  }
  images.admit(request, parts.size());

  Json messages = read_messages(request);
  const auto encode_with = [&](const Json& stand_in) {
    for (const ImagePart& part : parts) messages[part.message]["content"][part.index] = stand_in;
    return encode(messages);
  };
  // With text in the place of each image, any placeholder is one that the client wrote.
  images.refuse_placeholders(request, "messages", encode_with({{"type", "text"}, {"text", "image"}}));
  PromptDraft draft = images.draft(request, parts, encode_with({{"type", "image"}}));
  return {std::move(draft), std::move(text)};
}

}  // namespace

std::vector<Prompt> read_prompts(const ServedModel& model, const Fields& request) {
  const Json* field = request.find("prompt");
  if (field == nullptr) request.reject("prompt", "is required");
  if (!field->is_string() && !field->is_array()) {
    request.reject("prompt", "a string, a list of token ids, or a list of either", *field);
  }
  if (field->is_string() || field->empty() || field->front().is_number()) {
    return {read_prompt(model, request, *field)};
  }
  if (field->size() > kMaxChoices) {
    request.reject("prompt", fmt::format("has {} prompts; the limit is {}", field->size(), kMaxChoices));
  }
  std::vector<Prompt> prompts;
  for (const Json& prompt : *field) prompts.push_back(read_prompt(model, request, prompt));
  return prompts;
}

Prompt read_chat_prompt(const ServedModel& model, const ImageReader& images, const Fields& request) {
  auto [draft, text] = draft_chat(model, images, request, ChatPurpose::answer);
  if (!draft.files.empty() && std::ssize(draft.tokens) > model.limits().max_model_len) {
    reject_length(model,
                  fmt::format("the prompt has {} with its images; send fewer or smaller ones, or lower "
                              "max_pixels in \"mm_processor_kwargs\"",
                              draft.tokens.size()));
  }
  Prompt prompt{.text = std::move(text), .images = images.decode(draft)};
  prompt.tokens = std::move(draft.tokens);
  return prompt;
}

std::string continued_text(const Fields& request) {
  if (!request.boolean("continue_final_message").value_or(false)) return "";
  const Json* content = Fields(read_messages(request).back()).find("content");
  if (content == nullptr) return "";
  if (content->is_string()) return content->get<std::string>();
  std::string text;
  for (const Json& part : *content) text += Fields(part, "content").string("text").value_or("");
  return text;
}

OutputRules read_output_rules(const ServedModel& model, const Fields& request, const Prompt& prompt) {
  const Json* tools = request.find("tools");
  const ShownFormats& shown = model.chat_template().formats(tools);
  const Thinking thinking = read_thinking(model, request);
  const ToolChoice choice = read_tool_choice(request);
  OutputRules rules{
      .format = {.reasoning = model.options().reasoning_parser.value_or(shown.output.reasoning)},
      .include_reasoning = thinking.hiding_field.empty(),
      .parallel_calls = choice.allows_several,
  };
  if (!rules.include_reasoning && rules.format.reasoning == nullptr && shown.has_unread_reasoning &&
      thinking.is_on != false) {
    reject_unread_reasoning(request, thinking.hiding_field);
  }
  rules.start = output_start(rules.format.reasoning, *prompt.text, continued_text(request));
  if (tools != nullptr && !tools->empty() && !forbids_calls(request) &&
      (!choice.is_narrowed || !choice.functions.empty())) {
    if (shown.has_unread_calls && !model.options().tool_call_parser) {
      request.reject(
          "tools",
          "cannot be called, as no parser reads the format in which this model's chat template has calls; "
          "send none, or serve with --tool-call-parser NAME, where none leaves calls in the content");
    }
    rules.format.tools = tool_format(model, request);
    rules.tools = DeclaredTools(*tools);
  }
  return rules;
}

std::vector<Token> tokenize_text(const ServedModel& model, std::string_view text, bool add_special_tokens) {
  return encode_bounded(model, text, add_special_tokens, true);
}

std::vector<Token> tokenize_chat(const ServedModel& model, const ImageReader& images, const Fields& request) {
  return draft_chat(model, images, request, ChatPurpose::count).prompt.tokens;
}

void reject_length(const ServedModel& model, std::string_view complaint) {
  throw RequestError({
      .message = fmt::format("This model's maximum context length is {} tokens, but {}",
                             model.limits().max_model_len, complaint),
      .code = "context_length_exceeded",
  });
}

}  // namespace moraine
