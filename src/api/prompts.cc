#include "api/prompts.h"

#include <algorithm>

#include "api/ids.h"
#include "api/media/placeholders.h"
#include "api/params/thinking.h"
#include "api/params/tool_choice.h"
#include "api/reply.h"
#include "api/request_limits.h"
#include "base/json.h"

namespace moraine {
namespace {

struct Encoding {
  bool add_special_tokens = false;
  bool may_overflow = false;  // it is to be counted or cut, and need not fit
  Tokenizer::TokenFilter is_meant;
};

// Stops well past the context, so that refusing a huge text costs little more than serving a full one.
// Clients count to decide what to cut, so counting and cutting go further in a text of moderate size.
std::vector<Token> encode_bounded(const ServedModel& model, std::string_view text, const Encoding& encoding) {
  const size_t length = model.limits().max_model_len;
  const bool goes_further = encoding.may_overflow && text.size() <= kModerateTextBytes;
  const size_t excess = goes_further ? kMaxExcessTokens : std::min(3 * length + 4096, kMaxExcessTokens);
  auto tokens =
      model.tokenizer().encode_at_most(text, encoding.add_special_tokens, length + excess, encoding.is_meant);
  if (!tokens) {
    reject_length(model, fmt::format("the prompt has {} bytes, which is far more; shorten it", text.size()));
  }
  return std::move(*tokens);
}

Prompt read_prompt(const ServedModel& model, const Fields& request, const Json& given,
                   Truncation truncation) {
  Prompt prompt;
  if (given.is_string()) {
    prompt.text = given.get<std::string>();
    prompt.tokens = encode_bounded(model, *prompt.text,
                                   {request.boolean("add_special_tokens").value_or(true),
                                    truncation.max_tokens.has_value(), placeholders_as_text(model.images())});
  } else {
    prompt.tokens = request.tokens_in(given, "prompt", model.limits().vocab_size);
  }
  model.images().refuse_placeholders(request, "prompt", prompt.tokens);
  const Range kept = truncation.kept_of(prompt.tokens.size());
  if (kept.size() == std::ssize(prompt.tokens)) return prompt;
  return {.tokens = {prompt.tokens.begin() + kept.begin, prompt.tokens.begin() + kept.end}};
}

// Adding a key searches those before it, so the few are added to the many, not the other way round.
Json template_variables(const ServedModel& model, const Fields& request) {
  Json variables =
      request.object("chat_template_kwargs") ? *request.find("chat_template_kwargs") : Json::object();
  if (const Json* documents = request.find("documents")) variables.emplace("documents", Json(*documents));
  const Json defaults = default_variables(model, request);
  for (const auto& [key, value] : defaults.items()) variables.emplace(key, Json(value));
  if (const auto effort = variables.find("reasoning_effort");
      effort != variables.end() && effort->is_string()) {
    const ShownFormats& shown = model.chat_template().formats(request.find("tools"));
    *effort = std::string(shown.nearest_effort(effort->get_ref<const std::string&>()));
  }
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
std::vector<Token> encode_chat(const ServedModel& model, std::string_view text, const Encoding& encoding) {
  std::vector<Token> tokens = encode_bounded(model, text, encoding);
  if (encoding.add_special_tokens && tokens.size() > 1 && tokens[0] == tokens[1]) {
    const std::vector<Token> added = model.tokenizer().encode("", true);
    if (!added.empty() && added.front() == tokens.front()) tokens.erase(tokens.begin());
  }
  return tokens;
}

struct ChatDraft {
  Json messages;  // from which the prompt's images borrow
  PromptDraft prompt;
  std::string text;
};

ChatDraft draft_chat(const ServedModel& model, const ImageReader& images, const Fields& request,
                     ChatPurpose purpose, bool may_overflow) {
  ChatDraft draft{.messages = with_notes_on_unread_parts(read_messages(request), images.takes_any())};
  Encoding encoding{request.boolean("add_special_tokens").value_or(false), may_overflow,
                    placeholders_as_text(images)};
  const std::vector<ImagePart> parts = find_image_parts(draft.messages);
  if (parts.empty()) {
    draft.text = render_chat(model, request, draft.messages, purpose);
    draft.prompt.tokens = encode_chat(model, draft.text, encoding);
    return draft;
  }
  images.admit(request, parts.size());

  Json messages = draft.messages;
  const auto render_with = [&](const Json& stand_in) {
    for (const ImagePart& part : parts) messages[part.message]["content"][part.index] = stand_in;
    return render_chat(model, request, messages, purpose);
  };
  const std::string mark = random_id("");
  encoding.is_meant =
      placeholders_at_marks(images, model.tokenizer(), render_with({{"type", "text"}, {"text", mark}}), mark);
  draft.text = render_with({{"type", "image"}});
  draft.prompt = images.draft(request, parts, encode_chat(model, draft.text, encoding));
  return draft;
}

}  // namespace

std::vector<Prompt> read_prompts(const ServedModel& model, const Fields& request, Truncation truncation) {
  const Json* field = request.find("prompt");
  if (field == nullptr) request.reject("prompt", "is required");
  if (!field->is_string() && !field->is_array()) {
    request.reject("prompt", "a string, a list of token ids, or a list of either", *field);
  }
  if (field->is_string() || field->empty() || field->front().is_number()) {
    return {read_prompt(model, request, *field, truncation)};
  }
  if (field->size() > kMaxChoices) {
    request.reject("prompt", fmt::format("has {} prompts; the limit is {}", field->size(), kMaxChoices));
  }
  std::vector<Prompt> prompts;
  for (const Json& prompt : *field) prompts.push_back(read_prompt(model, request, prompt, truncation));
  return prompts;
}

Prompt read_chat_prompt(const ServedModel& model, const ImageReader& images, const Fields& request,
                        Truncation truncation) {
  auto [messages, draft, text] =
      draft_chat(model, images, request, ChatPurpose::answer, truncation.max_tokens.has_value());
  if (const Range kept = truncation.kept_of(draft.tokens.size()); kept.size() < std::ssize(draft.tokens)) {
    draft.cut_to(kept);
    text = model.tokenizer().decode(draft.tokens, false);
  }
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

std::vector<Token> tokenize_text(const ServedModel& model, std::string_view text, bool add_special_tokens,
                                 const Tokenizer::TokenFilter& is_meant) {
  return encode_bounded(
      model, text, {.add_special_tokens = add_special_tokens, .may_overflow = true, .is_meant = is_meant});
}

std::vector<Token> tokenize_chat(const ServedModel& model, const ImageReader& images, const Fields& request) {
  return draft_chat(model, images, request, ChatPurpose::count, /*may_overflow=*/true).prompt.tokens;
}

void reject_length(const ServedModel& model, std::string_view complaint) {
  throw RequestError({
      .message = fmt::format("This model's maximum context length is {} tokens, but {}",
                             model.limits().max_model_len, complaint),
      .code = "context_length_exceeded",
  });
}

}  // namespace moraine
