#pragma once

#include <filesystem>

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/tiktoken_family.h"
#include "text/tokenizer/tokenizer_config.h"

namespace moraine::tokenization {

// Each line of the file is a token's bytes in base64, and its rank, which is also its id. The special tokens
// are those of the `config`.
Pipeline read_tiktoken_file(const std::filesystem::path& path, const TiktokenFamily& family,
                            const TokenizerConfig& config);

}  // namespace moraine::tokenization
