#include "checkpoint/schemes/layer_pattern.h"

#include <utility>

#include "base/error.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace moraine::schemes {

LayerPattern::LayerPattern(const Config& config, std::string_view key, std::string text)
    : text_(std::move(text)) {
  int error = 0;
  PCRE2_SIZE position = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), PCRE2_ANCHORED, &error,
                            &position, nullptr),
              pcre2_code_free);
  if (!code_) config.reject(key, fmt::format("has the invalid pattern {}", text_));
}

bool LayerPattern::matches(const std::string& layer) const {
  constexpr uint32_t kMaxSteps = 100'000;
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(context.get(), kMaxSteps);
  const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(layer.data()), layer.size(), 0, 0,
                                 data.get(), context.get());
  if (status < 0 && status != PCRE2_ERROR_NOMATCH) {
    throw Error("config.json: the pattern \"{:.100}\" takes more than {} steps on {}", text_, kMaxSteps,
                layer);
  }
  return status >= 0;
}

}  // namespace moraine::schemes
