#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "api/fields.h"

namespace moraine {

// messages[message].content[index] of a request, whose JSON it borrows.
struct ImagePart {
  size_t message = 0;
  size_t index = 0;
  std::string_view url;
  bool is_low_detail = false;

  [[noreturn]] void reject(std::string_view complaint) const;
};

// What the model is told in the place of a `thing`, such as "A PDF file".
std::string note_on_unread(std::string_view thing);

// A client sends its whole history again in each turn, so a part of it that the model cannot read becomes a
// note. One in a last message of the user is new, and stays to be refused.
Json with_notes_on_unread_parts(Json messages, bool reads_images);

// In order. Refuses parts of any other medium.
std::vector<ImagePart> find_image_parts(const Json& messages);

// Whether a request of any protocol has, anywhere, an object with the form of an image part.
bool has_image_parts(const Json& request);

}  // namespace moraine
