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
  Conversation(const ChatTemplate& chat_template, bool reads_images)
      : chat_template_(chat_template), reads_images_(reads_images) {}

  // `role` is "system" or "developer".
  void add_instructions(const std::string& role, Content content, const std::string& path);
  void add_question(Content content, const std::string& path);
  void add_result(std::string call_id, Content content, const std::string& path);
  void add_summary(const std::string& summary, const std::string& path);

  // A run of these is one message of the assistant.
  void add_reasoning(std::string text, const std::string& path);
  void add_answer(std::string text, const std::string& path);
  void add_call(const std::string& id, const std::string& name, Json arguments, const std::string& path);

  // Few templates have a place for an image that is not the user's, so the user shows it afterwards. Returns
  // the rest. For a model that reads none, a note stays in its place.
  Content set_images_aside(Content content);

  // All but the instructions at the start.
  void forget_turns();

  bool empty() const { return turns_.empty() && images_aside_.empty(); }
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
  void note_unread_images(Content& content) const;
  void show_images_aside();
  bool keeps_in_place(const std::string& role);

  const ChatTemplate& chat_template_;
  bool reads_images_;
  std::vector<Turn> turns_;
  Content images_aside_;
  bool has_begun_ = false;                     // with anything but instructions
  std::map<std::string, bool> kept_in_place_;  // by role
};

}  // namespace moraine
