#include "text/tokenizer/chars_map.h"

#include <utf8proc.h>

#include <cstring>

#include "base/error.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace moraine::tokenization {
namespace {

// A unit of the double array is a node, or the value of a leaf.
constexpr uint32_t kIsValue = 1U << 31;
uint32_t label_of(uint32_t unit) { return unit & (kIsValue | 0xFF); }
bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

// Whether the rules for Hangul, flags and emoji keep the two together. `state` is of the cluster so far.
bool is_one_sign(char32_t last, char32_t next, int32_t& state) {
  const auto kind_of = [](char32_t code_point) { return utf8proc_get_property(code_point)->boundclass; };
  return !utf8proc_grapheme_break_stateful(last, next, &state) &&
         kind_of(last) != UTF8PROC_BOUNDCLASS_PREPEND && kind_of(next) != UTF8PROC_BOUNDCLASS_EXTEND &&
         kind_of(next) != UTF8PROC_BOUNDCLASS_SPACINGMARK;
}

// Of the extended grapheme cluster that `text` starts with. The classes that change with each version of
// Unicode are the library's.
size_t first_cluster_bytes(std::string_view text) {
  static const CharClass controls(*unicode_property("Cluster_Control"));
  static const CharClass tails(*unicode_property("Cluster_Tail"));
  static const CharClass heads(*unicode_property("Cluster_Head"));
  if (text.starts_with("\r\n")) return 2;
  auto [last, end] = first_code_point(text);
  for (int32_t state = 0; end < text.size();) {
    const auto [next, num_bytes] = first_code_point(text.substr(end));
    if ((last | next) < 0x80 || controls.contains(last) || controls.contains(next)) break;
    if (!is_one_sign(last, next, state) && !tails.contains(next) && !heads.contains(last)) break;
    last = next;
    end += num_bytes;
  }
  return end;
}

}  // namespace

CharsMap::CharsMap(std::string_view bytes) {
  uint32_t trie_bytes = 0;
  if (bytes.size() >= sizeof trie_bytes) {
    std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
    bytes.remove_prefix(sizeof trie_bytes);
  }
  if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > bytes.size() ||
      !is_utf8(bytes.substr(trie_bytes))) {
    throw Error("precompiled_charsmap is damaged");
  }
  units_.resize(trie_bytes / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data(), trie_bytes);
  replacements_ = bytes.substr(trie_bytes);
}

// A short cluster is replaced as a whole, even if only its start is in the table. Models were trained on
// that.
std::string CharsMap::apply(std::string_view text, GrowthLimit limit) const {
  constexpr size_t kMaxWholeBytes = 5;
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    std::string_view cluster = text.substr(0, first_cluster_bytes(text));
    text.remove_prefix(cluster.size());
    const bool is_whole = cluster.size() <= kMaxWholeBytes && replace_shortest_prefix(cluster);
    while (!cluster.empty()) {
      const std::string_view part =
          is_whole ? cluster : cluster.substr(0, first_code_point(cluster).num_bytes);
      result += replace_shortest_prefix(part).value_or(part);
      limit.check(result.size());
      cluster.remove_prefix(part.size());
    }
  }
  return result;
}

std::optional<std::string_view> CharsMap::replace_shortest_prefix(std::string_view text) const {
  size_t at = offset_of(units_[0]);
  for (const uint8_t byte : text) {
    at ^= byte;
    if (byte == 0 || at >= units_.size() || label_of(units_[at]) != byte) break;
    const uint32_t unit = units_[at];
    at ^= offset_of(unit);
    if (!has_leaf(unit)) continue;
    const size_t start = at < units_.size() ? units_[at] & ~kIsValue : std::string::npos;
    if (start > replacements_.size() || is_continuation(replacements_[start])) {
      throw Error("the tokenizer's precompiled_charsmap is damaged");
    }
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

}  // namespace moraine::tokenization
