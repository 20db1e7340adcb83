#pragma once

#include <string_view>

#include "api/media/image_reader.h"
#include "text/tokenizer.h"

// A client's text may spell the token that stands for an image, as when an agent reads a chat template. With
// these filters it stays text. They borrow the reader.
namespace moraine {

// For a prompt with no images.
Tokenizer::TokenFilter placeholders_as_text(const ImageReader& images);

// For encoding a prompt with images, once. `marked_prompt` is the same with `mark` in the place of each.
Tokenizer::TokenFilter placeholders_at_marks(const ImageReader& images, const Tokenizer& tokenizer,
                                             std::string_view marked_prompt, std::string_view mark);

}  // namespace moraine
