#pragma once

#include <optional>
#include <string_view>

#include "base/gguf.h"
#include "text/tokenizer/loading.h"

namespace moraine::tokenization {

// The tokenizer that the file was converted from, as far as the file and its family tell.
LoadedTokenizer load_gguf_tokenizer(const GgufFile& file);

// The token of tokenizer.ggml.ROLE_token_id, if the vocabulary has it.
std::optional<Token> find_gguf_token(const GgufFile& file, std::string_view role);

}  // namespace moraine::tokenization
