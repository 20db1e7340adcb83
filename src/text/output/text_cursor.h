#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

namespace moraine {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

inline std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
}

inline std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

// `undecided`: the text ends where a marker may be on its way.
enum class MarkerMatch { no, undecided, yes };

// A place in a text that is still growing. It never moves back, and never decides what more text could
// change. That makes its users linear, and blind to how the text was cut.
class TextCursor {
 public:
  void extend(std::string_view more) { text_ += more; }

  size_t position() const { return position_; }
  bool at_end() const { return position_ == text_.size(); }
  char peek() const { return text_[position_]; }
  void advance() { ++position_; }
  void skip_rest() { position_ = text_.size(); }

  std::string_view between(size_t begin, size_t end) const {
    return std::string_view(text_).substr(begin, end - begin);
  }
  std::string_view since(size_t begin) const { return between(begin, position_); }

  // These return whether they stopped at a character, and not at the end.
  bool skip_space() { return move_to(text_.find_first_not_of(kWhiteSpace, position_)); }
  bool skip_to_any(std::string_view characters) {
    return move_to(text_.find_first_of(characters, position_));
  }

  // Passes the first of the markers that stands here.
  MarkerMatch take(std::span<const std::string_view> markers) {
    const std::string_view rest = std::string_view(text_).substr(position_);
    for (const std::string_view marker : markers) {
      if (rest.starts_with(marker)) {
        position_ += marker.size();
        return MarkerMatch::yes;
      }
      if (marker.starts_with(rest)) return MarkerMatch::undecided;
    }
    return MarkerMatch::no;
  }

  struct Found {
    bool marker;      // whether one was passed
    size_t text_end;  // of what is certainly not a marker
  };

  // Moves past the next marker, or as far as there is none.
  Found seek(std::span<const std::string_view> markers) {
    for (; !at_end(); advance()) {
      const size_t begin = position_;
      const MarkerMatch match = take(markers);
      if (match != MarkerMatch::no) return {match == MarkerMatch::yes, begin};
    }
    return {false, position_};
  }

 private:
  bool move_to(size_t position) {
    position_ = std::min(position, text_.size());
    return !at_end();
  }

  std::string text_;
  size_t position_ = 0;
};

}  // namespace moraine
