#pragma once

#include <filesystem>

#include "base/gguf.h"
#include "base/json_fwd.h"
#include "checkpoint/gguf/model.h"

// Qwen's vision encoder, which llama.cpp keeps in a file of its own.
namespace moraine::gguf {

// Gives a model its encoder, and its config the vision_config. Throws an Error if they do not fit each other.
void add_mmproj(const std::filesystem::path& mmproj, const GgufFile& text, Json& config, Model& model);

// The file beside a model that is its encoder. Empty, with a word in the log, if that is in doubt.
std::filesystem::path find_mmproj(const GgufFile& text, const Json& config);

}  // namespace moraine::gguf
