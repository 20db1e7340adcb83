#pragma once

#include <filesystem>

#include "text/tokenizer/pipeline.h"

namespace moraine::tokenization {

// tokenizer.json. Throws on any part of the file that it does not implement.
Pipeline read_tokenizer_file(const std::filesystem::path& path);

}  // namespace moraine::tokenization
