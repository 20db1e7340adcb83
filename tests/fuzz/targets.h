#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

// A target hands any bytes to one of our parsers, and checks what holds for every result. It may refuse them
// with an Error. Any other exception is a finding, as is a crash or a stall.
namespace moraine::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  Seeds (*seeds)();
};

extern const Target json_target, safetensors_target, checkpoint_target, sentence_transformer_target,
    adapter_target, gguf_target, image_target;
extern const Target tokenizer_target, tiktoken_target, gguf_tokenizer_target, chars_map_target, jinja_target,
    chat_template_target, schema_target, regex_target, gbnf_target, lark_target, output_target;
extern const Target request_target, stored_response_target;
extern const Target flag_file_target, resume_note_target, expert_loads_target, block_file_target,
    weight_note_target;
extern const Target producer_target, consumer_target, handshake_target;

std::span<const Target* const> all_targets();

// False if the target refuses the input.
bool accepts(const Target& target, std::string_view input);

// For the targets themselves

// Throws what is no Error.
void require(bool condition, std::string_view property);

// In tests/fuzz/seeds.
std::filesystem::path seed_file(std::string_view name);

// The lines of such a file, with ↵ for a line feed.
Seeds seed_lines(std::string_view name);

// Sorted, so that the seeds are the same everywhere.
std::vector<std::filesystem::path> fixtures_in(std::string_view folder);

// Several JSON files as one input: an object whose keys are their names.
Json bundle(const std::filesystem::path& folder, std::span<const char* const> names);
void write_bundle(const Json& files, std::span<const char* const> names, const std::filesystem::path& folder);

}  // namespace moraine::fuzz
