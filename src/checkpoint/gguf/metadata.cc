#include "checkpoint/gguf/metadata.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace moraine::gguf {

double Metadata::number(std::string_view key, std::optional<double> fallback) {
  if (fallback && !has(key)) return *fallback;
  const auto values = file_.get<std::vector<double>>(heed(key));
  if (values.empty() || !std::isfinite(values[0])) reject(key, "must be a finite number");
  if (std::ranges::count(values, values[0]) != std::ssize(values)) {
    reject(key, "differs from layer to layer, which moraine cannot run in this architecture");
  }
  return shortest_decimal(values[0]);
}

int Metadata::size(std::string_view key, std::optional<int> fallback) {
  constexpr int kMaxSize = 1 << 24;
  const double value = number(key, fallback);
  if (value < 0 || value > kMaxSize || value != std::trunc(value)) {
    reject(key, fmt::format("must be a whole number from 0 to {}, not {}", kMaxSize, value));
  }
  return static_cast<int>(value);
}

std::vector<int64_t> Metadata::integers(std::string_view key) {
  return file_.get<std::vector<int64_t>>(heed(key), {});
}

std::vector<int64_t> Metadata::by_layer(std::string_view key, int num_layers) {
  if (!file_.list_size(heed(key))) return std::vector<int64_t>(num_layers, size(key));
  std::vector<int64_t> values = integers(key);
  if (std::ssize(values) < num_layers) reject(key, fmt::format("has no entry for layer {}", values.size()));
  values.resize(num_layers);
  return values;
}

std::string_view Metadata::text(std::string_view key, std::string_view fallback) {
  return file_.get(heed(key), fallback);
}

void Metadata::require(std::string_view key, double value) {
  if (const double stated = number(key, value); stated != value) {
    reject(key, fmt::format("is {}, but moraine runs this architecture only with {}", stated, value));
  }
}

void Metadata::ignore(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) heed(key);
}

void Metadata::refuse_unheeded_keys() const {
  for (const std::string& key : file_.keys()) {
    if (!key.starts_with(prefix_) || heeded_.contains(key)) continue;
    file_.reject(key,
                 "asks for something that moraine does not have in this architecture, and passing over it "
                 "could change the results");
  }
}

void Metadata::reject(std::string_view key, std::string_view complaint) const {
  file_.reject(prefix_ + std::string(key), complaint);
}

double shortest_decimal(double stored) {
  const auto narrow = static_cast<float>(stored);
  if (narrow != stored || stored == std::trunc(stored)) return stored;
  return std::strtod(fmt::format("{}", narrow).c_str(), nullptr);
}

}  // namespace moraine::gguf
