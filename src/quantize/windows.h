#pragma once

#include <filesystem>
#include <vector>

#include "base/token.h"
#include "text/tokenizer.h"

namespace moraine {

// Stretches of tokens, each of which a model reads from its start.
using Windows = std::vector<std::vector<Token>>;

// A UTF-8 file cut into windows of `length` tokens; the last may be shorter, but has at least two. Each opens
// with what the tokenizer puts before a text, such as BOS. Line ends and the space around the text do not
// count.
Windows read_windows(const std::filesystem::path& file, const Tokenizer& tokenizer, int length);

// Throws if the model has no embedding for one of the tokens.
void require_in_vocabulary(const Windows& windows, int vocab_size);

int longest(const Windows& windows);

}  // namespace moraine
