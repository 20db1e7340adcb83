#pragma once

#include <map>
#include <string>
#include <vector>

#include "api/reply.h"
#include "base/json.h"
#include "text/chat_template.h"

namespace moraine {

// A text, or an image.
struct ContentPart {
  std::string text;        // of an image: its URL
  std::string image_path;  // where the client put the image
  std::string detail = "auto";

  bool is_image() const { return !image_path.empty(); }
};

using Content = std::vector<ContentPart>;

// Collects another protocol's history as the messages of a chat. Adding to a history leaves the start of its
// prompt as it was, so that the next turn finds it in the cache. Each `path` is where the client put the
// thing.
class Conversation {
 public:
  explicit Conversation(const ChatTemplate& chat_template) : chat_template_(chat_template) {}

  // `role` is "system" or "developer".
  void add_instructions(const std::string& role, Content content, const std::string& path);
  void add_question(Content content, const std::string& path);
  void add_result(std::string call_id, Content content, const std::string& path);

  // A run of these is one message of the assistant.
  void add_reasoning(std::string text, const std::string& path);
  void add_answer(std::string text, const std::string& path);
  void add_call(const std::string& id, const std::string& name, Json arguments, const std::string& path);

  bool empty() const { return turns_.empty(); }
  int num_calls() const;

  // Forgets reasoning from before the last question, unless it is in the last `num_turns` answers that have
  // any.
  void keep_reasoning(int num_turns);

  // Readies the assistant's last message to be continued, and returns whether it has text to go on from.
  bool reopen_answer();

  Json messages();

  // Puts the client's path in the place of a chat's, if the failure is about one of messages().
  void locate(Failure& failure) const;

 private:
  struct Turn {
    std::string role;
    std::string path;
    Content content;
    Content reasoning;
    Json::array_t calls;
    std::string call_id;
  };

  Turn& turn_of(const std::string& role, const std::string& path);
  void show_images_of_results();
  bool keeps_in_place(const std::string& role);

  const ChatTemplate& chat_template_;
  std::vector<Turn> turns_;
  Content images_of_results_;  // few templates have a place for them, so the user shows them afterwards
  bool has_begun_ = false;     // with anything but instructions
  std::map<std::string, bool> kept_in_place_;  // by role
};

}  // namespace moraine
