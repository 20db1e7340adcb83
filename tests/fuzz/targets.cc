#include "targets.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "support/paths.h"
#include "text/jinja/strings.h"

namespace moraine::fuzz {

std::span<const Target* const> all_targets() {
  static constexpr std::array kTargets = {
      &json_target,          &safetensors_target,    &checkpoint_target,   &sentence_transformer_target,
      &adapter_target,       &gguf_target,           &image_target,        &tokenizer_target,
      &tiktoken_target,      &gguf_tokenizer_target, &chars_map_target,    &jinja_target,
      &chat_template_target, &schema_target,         &regex_target,        &gbnf_target,
      &lark_target,          &output_target,         &request_target,      &stored_response_target,
      &flag_file_target,     &resume_note_target,    &expert_loads_target, &block_file_target,
      &weight_note_target,   &producer_target,       &consumer_target,     &handshake_target};
  return kTargets;
}

bool accepts(const Target& target, std::string_view input) {
  try {
    target.run(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void require(bool condition, std::string_view property) {
  if (!condition) throw std::logic_error(fmt::format("this does not hold: {}", property));
}

std::filesystem::path seed_file(std::string_view name) { return testing::fixture("../fuzz/seeds") / name; }

Seeds seed_lines(std::string_view name) {
  std::istringstream file(read_text(seed_file(name)));
  Seeds lines;
  for (std::string line; std::getline(file, line);) lines.push_back(jinja::replace(line, "↵", "\n"));
  return lines;
}

std::vector<std::filesystem::path> fixtures_in(std::string_view folder) {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(testing::fixture(folder)), {});
  std::ranges::sort(paths);
  return paths;
}

Json bundle(const std::filesystem::path& folder, std::span<const char* const> names) {
  Json files = Json::object();
  for (const char* name : names) {
    if (exists(folder / name)) files[name] = read_json(folder / name);
  }
  return files;
}

void write_bundle(const Json& files, std::span<const char* const> names,
                  const std::filesystem::path& folder) {
  for (const char* name : names) {
    if (files.contains(name)) std::ofstream(folder / name) << to_text(files[name]);
  }
}

}  // namespace moraine::fuzz
