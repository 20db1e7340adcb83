#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

// Rewrites a regular expression from Oniguruma's dialect into PCRE2's.
class Translator {
 public:
  explicit Translator(std::string_view source) : source_(source), rest_(source) {}

  std::string translate() {
    // DeepSeek's older tokenizers have this pattern, which would go over a long run of spaces again from each
    // of them. What fails from the first fails from the rest.
    std::string result = source_ == R"(\s+$)" ? R"((?:\G|(?<!\p{White_Space})))" : "";
    while (!rest_.empty()) {
      if (rest_.size() > 1 && rest_[0] == '\\') {
        result += escape();
      } else {
        result += in_class_ ? class_member() : plain();
      }
    }
    return result;
  }

 private:
  [[noreturn]] void refuse(std::string_view construct) const {
    throw Error("the regular expression {:.200} uses {}, which is not supported", source_, construct);
  }

  std::string take(size_t num_bytes) {
    std::string taken(rest_.substr(0, num_bytes));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string escape() {
    std::string escape = take(2);
    const char letter = escape[1];
    // PCRE2's own \s takes in U+180E, and its \w leaves out the marks.
    if (letter == 's') return R"(\p{White_Space})";
    if (letter == 'S') return R"(\P{White_Space})";
    constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
    if (letter == 'w' && in_class_) return std::string(kWord);
    if ((letter == 'w' || letter == 'W') && !in_class_) {
      return fmt::format("[{}{}²³¹¼½¾]", letter == 'W' ? "^" : "", kWord);
    }
    if ((letter == 'p' || letter == 'P') && rest_.starts_with('{')) {
      // To PCRE2 a bare \p{Han} is also the punctuation that is used with Han.
      const bool is_category = rest_.find('}') <= 3;
      return escape + take(1) + (is_category ? "" : "sc:");
    }
    if (letter == 'v') return R"(\x{0B})";
    if (std::string_view("bBhHpPQVW").find(letter) != std::string_view::npos) refuse(escape);
    return escape;
  }

  std::string class_member() {
    if (rest_.starts_with('[')) refuse("a class within a class");
    if (rest_.starts_with("&&")) refuse("&&");
    in_class_ = !rest_.starts_with(']');
    return take(1);
  }

  std::string plain() {
    if (rest_.starts_with('[')) {
      in_class_ = true;
      const size_t opening = rest_.starts_with("[^") ? 2 : 1;
      return take(opening + rest_.substr(opening).starts_with(']'));
    }
    if (rest_.starts_with("{,")) refuse("{,n}");
    if (rest_.starts_with('{')) {
      const size_t end = rest_.find_first_not_of("0123456789,", 1);
      if (end != std::string_view::npos && rest_.substr(end).starts_with("}+")) refuse("{n,m}+");
    }
    if (rest_.starts_with("(?m")) refuse("(?m)");
    return take(1);
  }

  std::string_view source_;
  std::string_view rest_;
  bool in_class_ = false;
};

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> buffer{};
  pcre2_get_error_message(code, buffer.data(), buffer.size());
  return reinterpret_cast<const char*>(buffer.data());
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// What matching writes to.
struct Workspace {
  // A repeated group takes stack for each repetition. Only what is touched becomes memory.
  static constexpr size_t kMaxStackBytes = size_t{256} << 20;

  Workspace() { pcre2_jit_stack_assign(context.get(), nullptr, stack.get()); }

  Owned<pcre2_match_data> match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(1, kMaxStackBytes, nullptr), pcre2_jit_stack_free};
};

}  // namespace

class Pattern::Program {
 public:
  Program(std::string_view source, const std::string& translated, uint32_t options) : source_(source) {
    int error = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                              options | PCRE2_UTF, &error, &offset, nullptr));
    if (!code_) throw Error("the regular expression {:.200} is not supported: {}", source, error_text(error));
    // Where this fails, as it does without executable memory, pcre2_match interprets.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  std::optional<Span> find(std::string_view text, size_t from) const {
    thread_local const Workspace workspace;
    // Room to backtrack over a long run of spaces, but not for a search that explodes.
    const size_t max_steps = 10'000'000 + 32 * text.size();
    pcre2_set_match_limit(workspace.context.get(),
                          std::min<size_t>(max_steps, std::numeric_limits<int32_t>::max()));
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, workspace.match.get(), workspace.context.get());
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) {
      throw Error("the tokenizer's regular expression {:.200} fails on this text: {}", source_,
                  error_text(status));
    }
    const size_t* bounds = pcre2_get_ovector_pointer(workspace.match.get());
    return Span{bounds[0], bounds[1], true};
  }

 private:
  std::string source_;
  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
};

Pattern Pattern::literal(std::string_view text) {
  return Pattern(std::make_shared<Program>(text, std::string(text), PCRE2_LITERAL));
}

Pattern Pattern::regex(std::string_view source) {
  constexpr uint32_t kOptions = PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  return Pattern(std::make_shared<Program>(source, Translator(source).translate(), kOptions));
}

std::vector<Pattern::Span> Pattern::partition(std::string_view text) const {
  std::vector<Span> spans;
  size_t covered = 0;
  for (size_t from = 0; covered < text.size();) {
    const std::optional<Span> match = program_->find(text, from);
    if (!match) break;
    const bool empty = match->begin == match->end;
    if (match->begin > covered) spans.push_back({covered, match->begin, false});
    // An empty match does not count right after another match.
    if (!empty || spans.empty() || !spans.back().matched) spans.push_back(*match);
    from = covered = match->end;
    if (empty && from < text.size()) from += first_character(text.substr(from)).num_bytes;
  }
  if (covered < text.size()) spans.push_back({covered, text.size(), false});
  return spans;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement, GrowthLimit limit) const {
  std::string result;
  for (const auto [begin, end, matched] : partition(text)) {
    result += matched ? replacement : text.substr(begin, end - begin);
    limit.check(result.size());
  }
  return result;
}

}  // namespace moraine::tokenization
