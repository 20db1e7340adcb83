#pragma once

#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/gguf.h"

namespace moraine::gguf {

// The keys that begin with a prefix such as "llama.", and which of them have been heeded.
class Metadata {
 public:
  Metadata(const GgufFile& file, std::string prefix) : file_(file), prefix_(std::move(prefix)) {}

  const GgufFile& file() const { return file_; }
  bool has(std::string_view key) const { return file_.has(prefix_ + std::string(key)); }

  // A list, which has an entry for each layer, will do for these if its entries agree. Without a fallback
  // the key must be there.
  double number(std::string_view key, std::optional<double> fallback = std::nullopt);
  int size(std::string_view key, std::optional<int> fallback = std::nullopt);  // 0 to 2^24
  bool flag(std::string_view key, bool fallback) { return number(key, fallback) != 0; }

  std::vector<int64_t> integers(std::string_view key);                  // empty if it is absent
  std::vector<int64_t> by_layer(std::string_view key, int num_layers);  // a lone value stands for all
  std::string_view text(std::string_view key, std::string_view fallback);

  // The key may be absent, or have the one value that moraine runs.
  void require(std::string_view key, double value);

  // For keys that change no result, or only repeat what the shapes of tensors say.
  void ignore(std::initializer_list<std::string_view> keys);

  void refuse_unheeded_keys() const;
  [[noreturn]] void reject(std::string_view key, std::string_view complaint) const;

 private:
  const std::string& heed(std::string_view key) { return *heeded_.insert(prefix_ + std::string(key)).first; }

  const GgufFile& file_;
  std::string prefix_;
  std::set<std::string> heeded_;
};

// The decimal that a float was most likely made from: 1e-5, not 9.99999974e-6.
double shortest_decimal(double stored);

}  // namespace moraine::gguf
