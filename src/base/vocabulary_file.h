#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace moraine {

// Which of a checkpoint's files holds its vocabulary: tokenizer.json, or else one in tiktoken's format.
// A tokenizer.model comes after those, as it may turn out to be SentencePiece's, and then BERT's vocab.txt.
std::optional<std::string> find_vocabulary_file(std::span<const std::string> names);

// The same in a folder, where a tokenizer.model of SentencePiece does not count.
std::optional<std::filesystem::path> vocabulary_file_in(const std::filesystem::path& folder);

}  // namespace moraine
