#pragma once

#include <ctime>
#include <filesystem>
#include <memory>
#include <string>

#include "base/json_fwd.h"
#include "text/format_probe.h"

namespace moraine {

// What a prompt is made from. It borrows the Json for the length of one call. An image is the part
// {"type": "image"}, for which the template writes its placeholder.
struct Chat {
  const Json& messages;             // a list of objects with a role, in OpenAI's form
  const Json* tools = nullptr;      // a list of objects; a JSON null or an empty list means none
  const Json* variables = nullptr;  // chat_template_kwargs: an object, or a JSON null
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // an Error together with add_generation_prompt
  bool needs_tools = true;              // whether it is an Error that a template has no place for `tools`
  const ToolFormat* calls = nullptr;  // if so, they are listed in the system message, to be called like this
  std::string_view instruction;       // is added to the system message
  std::time_t now = std::time(nullptr);  // what strftime_now prints, in local time
};

// Turns a conversation into a model's prompt. Cheap to copy, and safe to use from many threads at once.
class ChatTemplate {
 public:
  // Reads the special tokens and the template of a model folder or a GGUF file. A `template_file`
  // (--chat-template) replaces the model's template, and some families have a built-in one. A model whose own
  // is missing or broken still loads, and render() says what is wrong.
  explicit ChatTemplate(const std::filesystem::path& model, const std::filesystem::path& template_file = {});

  // First puts the messages in the form that this template wants: content as a string or as parts, arguments
  // as an object or as a string, and so on. Every failure is an Error that suits a 400: a malformed message,
  // the template's own refusal, or something that it would silently leave out. The prompt holds its own BOS,
  // if any.
  std::string render(const Chat& chat) const;

  // Hands the messages over as transformers' render_jinja_template does.
  std::string render_verbatim(const Chat& chat) const;

  // How the model writes its answer to a chat with these `tools`, as far as the template shows.
  const ShownFormats& formats(const Json* tools) const;

  // The tokens with which its model ends a turn in those formats. None without a template.
  Markers turn_ends() const;

 private:
  struct Loaded;
  std::shared_ptr<const Loaded> loaded_;
};

}  // namespace moraine
