#include "api/media/placeholders.h"

#include <set>

namespace moraine {
namespace {

int count_spellings(std::string_view text, std::string_view word) {
  int count = 0;
  for (size_t at = text.find(word); !word.empty() && at != text.npos;
       at = text.find(word, at + word.size())) {
    ++count;
  }
  return count;
}

}  // namespace

Tokenizer::TokenFilter placeholders_as_text(const ImageReader& images) {
  return [&images](Token token) { return !images.is_placeholder(token); };
}

Tokenizer::TokenFilter placeholders_at_marks(const ImageReader& images, const Tokenizer& tokenizer,
                                             std::string_view marked_prompt, std::string_view mark) {
  std::set<int> of_images;  // the numbers of their spellings, among all
  int count = 0;
  for (size_t at = marked_prompt.find(mark); at != marked_prompt.npos; at = marked_prompt.find(mark)) {
    count += count_spellings(marked_prompt.substr(0, at), tokenizer.piece(*images.image_token()));
    of_images.insert(count++);
    marked_prompt.remove_prefix(at + mark.size());
  }
  return [&images, of_images, number = 0](Token token) mutable {
    return token == images.image_token() ? of_images.contains(number++) : !images.is_placeholder(token);
  };
}

}  // namespace moraine
