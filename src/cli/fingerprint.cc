#include "cli/fingerprint.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/vocabulary_file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/model.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

using Checksum = std::array<unsigned char, 16>;

// Under a fixed key Poly1305 is a checksum, and several times as fast as SHA-256.
Checksum checksum(std::span<const std::byte> bytes) {
  constexpr std::string_view kKey = "moraine: a checksum, no password";
  Checksum sum{};
  if (EVP_Q_mac(nullptr, "POLY1305", nullptr, nullptr, nullptr, kKey.data(), kKey.size(),
                reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), sum.data(), sum.size(),
                nullptr) == nullptr) {
    throw Error("OpenSSL has no Poly1305, which resuming needs; leave -o out, and redirect stdout");
  }
  return sum;
}

// Notes, results and other formats of the weights may lie in the folder too, and change at will.
std::set<std::string> loaded_files(const fs::path& folder, CheckpointParts parts) {
  const FileNames names = list_folder(folder);
  std::set<std::string> loaded = {"config.json", "generation_config.json", "preprocessor_config.json",
                                  "processor_config.json"};
  if (const auto description = find_description(names)) loaded.insert(*description);
  if (parts.tokenizer) {
    if (const auto vocabulary = find_vocabulary_file(names)) loaded.insert(*vocabulary);
    loaded.insert({"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                   "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"});
  }
  if (const auto weights = parts.weights ? find_weights(names) : std::nullopt) {
    loaded.insert(*weights);
    if (is_index(*weights)) {
      for (const auto& [tensor, shard] : read_index(folder / *weights)) loaded.insert(shard);
    }
  }
  std::error_code absent;
  std::erase_if(loaded, [&](const std::string& name) { return !is_regular_file(folder / name, absent); });
  return loaded;
}

}  // namespace

std::string fingerprint(const fs::path& file, ThreadPool& pool) {
  constexpr int64_t kPieceBytes = 1 << 20;  // stays in a core's cache from reading to summing
  const File opened(file);
  std::vector<Checksum> sums(ceil_div(opened.size(), kPieceBytes));
  std::vector<std::vector<std::byte>> pieces(pool.size());
  pool.for_each(std::ssize(sums), [&](int index, int thread) {
    const int64_t offset = index * kPieceBytes;
    pieces[thread].resize(std::min(kPieceBytes, opened.size() - offset));
    opened.read(offset, pieces[thread]);
    sums[index] = checksum(pieces[thread]);
  });
  return fmt::format("{:02x}", fmt::join(checksum(std::as_bytes(std::span(sums))), ""));
}

std::map<std::string, std::string> fingerprints(const Checkpoint& checkpoint, CheckpointParts parts,
                                                ThreadPool& pool) {
  std::map<std::string, std::string> by_name;
  if (checkpoint.gguf) {
    // By their places in the set, since a GGUF file may have any name.
    for (int i = 0; const fs::path& part : checkpoint.gguf->parts) {
      by_name[fmt::format("GGUF part {}", ++i)] = fingerprint(part, pool);
    }
    if (!checkpoint.gguf->mmproj.empty()) by_name["mmproj"] = fingerprint(checkpoint.gguf->mmproj, pool);
    return by_name;
  }
  for (const std::string& name : loaded_files(checkpoint.folder, parts)) {
    by_name[name] = fingerprint(checkpoint.folder / name, pool);
  }
  return by_name;
}

}  // namespace moraine::cli
