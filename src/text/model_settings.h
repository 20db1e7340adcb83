#pragma once

#include <filesystem>

#include "base/json_fwd.h"

// `model` is a folder, or a GGUF file, whose metadata is put in the terms of a folder's files.
namespace moraine {

// tokenizer_config.json. A GGUF file gives its named tokens and its chat templates.
Json read_tokenizer_settings(const std::filesystem::path& model);

// config.json. A GGUF file gives the model_type, if that has a built-in template.
Json read_family_settings(const std::filesystem::path& model);

}  // namespace moraine
