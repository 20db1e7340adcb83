#include "text/tokenizer/normalizer.h"

#include <utility>

#include "text/tokenizer/normal_forms.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

void rewrite(Nfc, std::string& text, GrowthLimit, Searcher&) { to_nfc(text); }
void rewrite(Nfd, std::string& text, GrowthLimit, Searcher&) { to_nfd(text); }
void rewrite(Nfkd, std::string& text, GrowthLimit, Searcher&) { to_nfkd(text); }

void rewrite(Lowercase, std::string& text, GrowthLimit, Searcher&) { text = lowercased(text); }

void rewrite(const Prepend& step, std::string& text, GrowthLimit, Searcher&) {
  if (!text.empty()) text.insert(0, step.prefix);
}

void rewrite(const Replace& step, std::string& text, GrowthLimit limit, Searcher& searcher) {
  text = step.pattern.replace(text, step.content, limit, searcher);
}

void rewrite(const SetApart& step, std::string& text, GrowthLimit, Searcher& searcher) {
  std::string result;
  Pattern::Partition spans(step.pattern, text, searcher);
  while (const std::optional<Pattern::Span> span = spans.next()) {
    const std::string_view margin = span->matched ? " " : "";
    result.append(margin).append(text, span->begin, span->end - span->begin).append(margin);
  }
  text = std::move(result);
}

void rewrite(Strip step, std::string& text, GrowthLimit, Searcher&) {
  const std::string_view kept = step.left ? without_leading_space(text) : text;
  text = std::string(step.right ? without_trailing_space(kept) : kept);
}

void rewrite(const CharsMap& step, std::string& text, GrowthLimit limit, Searcher&) {
  text = step.apply(text, limit);
}

}  // namespace

void Normalizer::add_bert_steps(const BertNormalization& settings) {
  if (settings.clean_text) {
    steps.emplace_back(Replace{Pattern::regex(R"(\p{Bert_Control}+)"), ""});
    steps.emplace_back(Replace{Pattern::regex(R"([\s&&[^ ]])"), " "});
  }
  if (settings.handle_chinese_chars) steps.emplace_back(SetApart{Pattern::regex(R"(\p{Bert_Chinese})")});
  if (settings.strip_accents.value_or(settings.lowercase)) {
    steps.emplace_back(Nfd{});
    steps.emplace_back(Replace{Pattern::regex(R"(\p{Bert_Accent}+)"), ""});
  }
  if (settings.lowercase) steps.emplace_back(Lowercase{});
}

void Normalizer::add_nmt_steps() {
  steps.emplace_back(Replace{Pattern::regex(R"([\x01-\x08\x0B\x0E-\x1F\x7F\u008F\u009F]+)"), ""});
  steps.emplace_back(
      Replace{Pattern::regex(R"([\t\n\f\r\u1680\u200B-\u200F\u2028\u2029\u2581\uFEFF\uFFFD])"), " "});
}

std::string Normalizer::normalize(std::string_view text, Searcher& searcher) const {
  std::string result(text);
  const GrowthLimit limit(text.size());
  for (const auto& step : steps) {
    std::visit([&](const auto& known) { rewrite(known, result, limit, searcher); }, step);
    limit.check(result.size());
  }
  return result;
}

}  // namespace moraine::tokenization
