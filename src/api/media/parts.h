#pragma once

#include <cstddef>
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

// In order. Refuses parts of any other medium.
std::vector<ImagePart> find_image_parts(const Json& messages);

// Whether a request of any protocol has, anywhere, an object with the form of an image part.
bool has_image_parts(const Json& request);

}  // namespace moraine
