// fuzzer                                    lists the targets
// fuzzer --target=NAME [libFuzzer's flags]  runs one; with --seeds=FOLDER it first writes the seeds there

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "base/log.h"
#include "json_mutator.h"
#include "targets.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace moraine::fuzz {
namespace {

const Target* chosen = nullptr;

// libFuzzer leaves flags with two dashes alone.
std::string_view flag_value(std::span<char*> arguments, std::string_view flag) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(flag)) return argument.substr(flag.size());
  }
  return "";
}

void write_seeds(const std::filesystem::path& folder) {
  create_directories(folder);
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream(folder / fmt::format("seed-{}", number++)) << seed;
  }
}

std::string change_bytes(std::string text) {
  constexpr size_t kRoom = 32;
  const size_t size = text.size();
  text.resize(size + kRoom);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** values) {
  const std::span arguments(*values, *count);
  const auto found = std::ranges::find(all_targets(), flag_value(arguments, "--target="), &Target::name);
  if (found == all_targets().end()) {
    for (const Target* target : all_targets()) fmt::print("{}\n", target->name);
    std::exit(*count > 1 ? 2 : 0);
  }
  chosen = *found;
  log_errors_only();
  if (const std::string_view folder = flag_value(arguments, "--seeds="); !folder.empty()) write_seeds(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  accepts(*chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  static const JsonMutator mutator(chosen->seeds(), change_bytes);
  std::mt19937 random(seed);
  const std::optional<std::string> text =
      random() % 8 == 0 ? std::nullopt : mutator.mutate({reinterpret_cast<const char*>(data), size}, random);
  if (!text || text->size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(*text, data);
  return text->size();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace moraine::fuzz
