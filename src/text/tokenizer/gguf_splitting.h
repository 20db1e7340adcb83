#pragma once

#include <array>
#include <string_view>

#include "base/gguf.h"

namespace moraine::tokenization {

// What a byte-level vocabulary's tokenizer.json says, and a GGUF file only names.
struct GgufSplitting {
  std::string_view names;                    // values of tokenizer.ggml.pre, with spaces between them
  std::array<std::string_view, 6> patterns;  // each cuts the words of the one before
  bool is_nfc = false;
  bool ignore_merges = false;
  bool adds_bos = false;     // unless the file says otherwise
  bool is_tiktoken = false;  // ids are ranks, and say more than the merges that were derived from them
};

// Throws if the file's is not known.
const GgufSplitting& gguf_splitting(const GgufFile& file);

}  // namespace moraine::tokenization
