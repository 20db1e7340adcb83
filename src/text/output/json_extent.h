#pragma once

#include <string>

namespace moraine {

// Finds the end of a JSON value without checking it.
class JsonExtent {
 public:
  enum class Place { inside, last, outside };
  Place next(char byte);

  bool in_string() const { return in_string_; }

  // The byte that next() has just had, as JSON. Models write real line breaks in strings, which it forbids.
  std::string repaired(char byte) const;

 private:
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace moraine
