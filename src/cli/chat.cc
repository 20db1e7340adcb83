#include <unistd.h>

#include <iostream>

#include "api/doorbell.h"
#include "api/media/data_url.h"
#include "api/openai/requests.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/output.h"
#include "cli/rank.h"
#include "image/decode.h"

namespace moraine::cli {
namespace {

struct ShownAnswer {
  std::string reasoning;
  std::string content;

  void show(const MessagePart& part) {
    if (part.kind == MessagePart::Kind::reasoning) {
      print(part.text, stderr);
      reasoning += part.text;
      return;
    }
    if (content.empty()) end_reasoning();
    print(part.text);
    content += part.text;
  }

  void end_reasoning() const {
    if (!reasoning.empty()) print("\n\n", stderr);
  }
};

// It goes before the answer begins.
class PromptBar {
 public:
  void show(const PromptProgress& progress) {
    if (!bar_) bar_.emplace("reading the prompt", progress.num_tokens);
    bar_->advance(progress.num_done - std::exchange(num_done_, progress.num_done));
    if (num_done_ == progress.num_tokens) bar_.reset();
  }

 private:
  std::optional<Progress> bar_;
  int num_done_ = 0;
};

// A chat completion request that grows by two messages a turn.
class Conversation {
 public:
  Conversation() : request_({{"messages", Json::array()}, {"stream", true}, {"return_progress", true}}) {}

  void set(const char* field, Json value) { request_[field] = std::move(value); }

  void add(const char* role, Json content) {
    request_["messages"].push_back({{"role", role}, {"content", std::move(content)}});
  }

  // The image goes with the next question. A bad one is refused here, before the model loads.
  void attach(const std::string& path) {
    const std::string file = read_text(path);
    try {
      decode_image(file);
    } catch (const Error& error) {
      throw Error("{}: {}", path, error.what());
    }
    attached_.push_back({{"type", "image_url"}, {"image_url", to_data_url(file)}});
  }

  // Prints the answer as it comes, and the reasoning to stderr.
  void ask(ServedModel& model, const std::string& question) {
    if (!attached_.empty()) attached_.push_back({{"type", "text"}, {"text", question}});
    add("user", attached_.empty() ? Json(question) : std::exchange(attached_, Json()));
    Doorbell doorbell;
    Generation generation(model, openai::read_chat_completion(model, Fields(request_)).task,
                          doorbell.listener());
    PromptBar bar;
    ShownAnswer answer;
    size_t num_tokens = 0;
    std::optional<FinishReason> finish;
    while (!generation.ended()) {
      while (!generation.ready()) doorbell.wait();
      for (const Delta& delta : generation.take()) {
        if (delta.output.progress) bar.show(*delta.output.progress);
        for (const MessagePart& part : delta.parts) answer.show(part);
        num_tokens += delta.output.tokens.size();
        finish = delta.output.finish;
      }
    }
    if (answer.content.empty()) answer.end_reasoning();
    print("\n");
    if (finish == FinishReason::length) log_warning("The answer was cut off after {} tokens", num_tokens);
    add("assistant", answer.content);
    if (!answer.reasoning.empty()) request_["messages"].back()["reasoning"] = answer.reasoning;
  }

 private:
  Json request_;
  Json attached_;  // a list of parts, or null
};

// The next line of stdin that is not blank.
std::optional<std::string> read_question() {
  while (true) {
    if (isatty(STDIN_FILENO) != 0) print("> ", stderr);
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
}

}  // namespace

void chat(CommandLine& line) {
  Conversation conversation;
  std::optional<std::string> only_question;
  line.value("-q,--quick", "TEXT", "Answer this and exit",
             [&](const std::string& text) { only_question = text; });
  line.values("--image", "FILE", "Images that go with the first question",
              [&](const std::string& path) { conversation.attach(path); });
  line.value("--system-prompt", "TEXT", "The system message",
             [&](const std::string& text) { conversation.add("system", text); });
  line.value("--max-tokens", "N", "Longest answer",
             [&](const std::string& text) { conversation.set("max_tokens", parse_integer(text, 1)); });
  line.value("--temperature", "X", "0 takes the likeliest token (the model's own default)",
             [&](const std::string& text) { conversation.set("temperature", parse_number(text, 0)); });
  ServingFlags flags(line);
  line.without_effect({"--skip-tokenizer-init", "--served-model-name", "--tool-call-parser", "--max-logprobs",
                       "--return-tokens-as-token-ids", "--allowed-media-domains",
                       "--allowed-local-media-path"});
  line.check([&flags] {
    if (flags.engine().skip_tokenizer_init) {
      throw UsageError("a chat needs a tokenizer: drop --skip-tokenizer-init");
    }
  });
  line.parse();
  const RankRole role(flags.engine());
  if (role.is_worker()) return role.work();

  ServedModel model = flags.load();
  if (only_question) return conversation.ask(model, *only_question);
  if (isatty(STDIN_FILENO) != 0) log_info("Type a message; Ctrl-D ends the chat");
  while (const std::optional<std::string> question = read_question()) conversation.ask(model, *question);
}

}  // namespace moraine::cli
