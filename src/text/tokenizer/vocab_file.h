#pragma once

#include <filesystem>

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/tokenizer_config.h"

namespace moraine::tokenization {

// BERT's vocab.txt: a piece on each line. The other stages are those of its Python class.
Pipeline read_vocab_file(const std::filesystem::path& path, const TokenizerConfig& config);

}  // namespace moraine::tokenization
