#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/config.h"

struct pcre2_real_code_8;

namespace moraine::schemes {

// A config's regular expression for the names of layers. It matches from their start, as Python's re.match.
class LayerPattern {
 public:
  // Each is tried on each layer.
  static constexpr size_t kMaxCount = 1024;

  // `key` is where the config has it.
  LayerPattern(const Config& config, std::string_view key, std::string text);

  bool matches(const std::string& layer) const;

 private:
  std::string text_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace moraine::schemes
