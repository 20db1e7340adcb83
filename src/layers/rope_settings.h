#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace moraine {

// The keys of a rope. transformers 5 keeps them under rope_parameters, and transformers 4 under rope_scaling,
// with some outside it. People add the second to a config that has the first, and then it wins key by key.
class RopeSettings {
 public:
  // Throws an Error for a type that is not implemented, and for a key that the type would pass over.
  explicit RopeSettings(const Config& config);

  const std::string& type() const { return type_; }

  bool has(std::string_view key) const { return place_of(key).has(key); }
  double positive(std::string_view key) const;

  template <typename T>
  T get(std::string_view key, T fallback) const {
    return place_of(key).get(key, std::move(fallback));
  }

  // The object whose word on the key counts.
  const Config& place_of(std::string_view key) const;

 private:
  void refuse_unused_keys(const Config& place) const;

  Config config_;
  std::vector<Config> places_;
  std::string type_ = "default";
};

}  // namespace moraine
