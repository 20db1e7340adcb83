// The methods of Python's str, list and dict.
#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace moraine::jinja {
namespace {

enum class Side { left, right, both };

template <Side Sides>
Value strip(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind("chars");
  const auto is_stripped = [&](std::string_view character) {
    spend(1);
    return characters.is_given() ? first_offset(characters.as_string(), character) != kNowhere
                                 : is_space(decode(character));
  };
  std::string_view text = self.as_string();
  if (Sides != Side::right) {
    for (std::string_view rest = text; !rest.empty() && is_stripped(take_first(rest));) text = rest;
  }
  if (Sides != Side::left) {
    for (std::string_view rest = text; !rest.empty() && is_stripped(take_last(rest));) text = rest;
  }
  return text.size() == self.as_string().size() ? self : Value::string(text, self.flavor());
}

void push_string(List& items, std::string_view text) {
  check_item_count(items.size() + 1);
  items.push_back(Value::string(text));
}

// Removes the word at one end of `text`, which has no space at that end.
std::string_view take_word(std::string_view& text, Side side) {
  const std::string_view whole = text;
  for (std::string_view rest = text; !rest.empty(); text = rest) {
    if (is_space(decode(side == Side::left ? take_first(rest) : take_last(rest)))) break;
  }
  return side == Side::left ? whole.substr(0, whole.size() - text.size()) : whole.substr(text.size());
}

List split_at_spaces(std::string_view text, int64_t limit, Side side) {
  List pieces;
  for (;; --limit) {
    text = side == Side::left ? strip_left(text) : strip_right(text);
    if (text.empty()) return pieces;
    push_string(pieces, limit == 0 ? std::exchange(text, "") : take_word(text, side));
  }
}

List split_at(std::string_view text, std::string_view separator, int64_t limit, Side side) {
  if (separator.empty()) throw Error("empty separator");
  List pieces;
  for (; limit != 0; --limit) {
    const size_t offset = side == Side::left ? first_offset(text, separator) : last_offset(text, separator);
    if (offset == kNowhere) break;
    const std::string_view before = text.substr(0, offset);
    const std::string_view after = text.substr(offset + separator.size());
    push_string(pieces, side == Side::left ? before : after);
    text = side == Side::left ? after : before;
  }
  push_string(pieces, text);
  return pieces;
}

template <Side From>
Value split(const Value& self, const Arguments& arguments) {
  const auto [separator, max_splits] = arguments.bind("sep", "maxsplit");
  const int64_t limit = max_splits.is_given() ? max_splits.as_index() : -1;
  List pieces = separator.is_given() ? split_at(self.as_string(), separator.as_string(), limit, From)
                                     : split_at_spaces(self.as_string(), limit, From);
  if (From == Side::right) std::ranges::reverse(pieces);
  return Value::list(std::move(pieces));
}

template <Side From>
Value partition(const Value& self, const Arguments& arguments) {
  const auto [separator] = arguments.bind("sep");
  List pieces = split_at(self.as_string(), separator.as_string(), 1, From);
  if (pieces.size() == 2) pieces.insert(pieces.begin() + 1, separator);
  pieces.resize(3, Value::string(""));
  if (From == Side::right) std::ranges::reverse(pieces);
  return Value::list(std::move(pieces), Flavor::tuple);
}

Value split_lines(const Value& self, const Arguments& arguments) {
  const auto [keep_ends] = arguments.bind("keepends");
  List lines;
  std::string_view rest = self.as_string();
  for (const char* start = rest.data(); !rest.empty();) {
    const std::string_view character = take_first(rest);
    const bool is_break = is_line_break(decode(character));
    if (character == "\r" && rest.starts_with('\n')) rest.remove_prefix(1);
    if (!is_break && !rest.empty()) continue;
    push_string(lines, {start, is_break && !keep_ends.truthy() ? character.data() : rest.data()});
    start = rest.data();
  }
  return Value::list(std::move(lines));
}

// The part of a string that the optional start and end of a search select.
std::string_view window(const Value& self, const Value& start, const Value& end) {
  if (!start.is_given() && !end.is_given()) return self.as_string();
  const int64_t size = length(self);
  return substring(self.as_string(), slice_bound(start, size, 0), slice_bound(end, size, size));
}

bool has_affix(std::string_view text, std::string_view affix, Side side) {
  spend_bytes(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side At>
Value matches_affix(const Value& self, const Arguments& arguments) {
  const auto [affixes, start, end] = arguments.bind("affix", "start", "end");
  const std::string_view text = window(self, start, end);
  const auto matches = [&](const Value& affix) { return has_affix(text, affix.as_string(), At); };
  return Value::boolean(affixes.flavor() == Flavor::tuple ? std::ranges::any_of(affixes.as_list(), matches)
                                                          : matches(affixes));
}

template <Side At>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind("affix");
  const std::string_view text = self.as_string();
  if (!has_affix(text, affix.as_string(), At)) return self;
  const size_t size = affix.as_string().size();
  return Value::string(text.substr(At == Side::left ? size : 0, text.size() - size));
}

template <Side From>
Value find(const Value& self, const Arguments& arguments) {
  const auto [needle, start, end] = arguments.bind("sub", "start", "end");
  const std::string_view text = window(self, start, end);
  const size_t offset = (From == Side::left ? first_offset : last_offset)(text, needle.as_string());
  if (offset == kNowhere) return Value::integer(-1);
  return Value::integer(count_characters({self.as_string().begin(), text.begin() + offset}));
}

template <Side From>
Value find_or_fail(const Value& self, const Arguments& arguments) {
  Value position = find<From>(self, arguments);
  if (position.as_index() < 0) throw Error("substring not found");
  return position;
}

Value count_substrings(const Value& self, const Arguments& arguments) {
  const auto [needle, start, end] = arguments.bind("sub", "start", "end");
  const std::string_view text = window(self, start, end);
  if (needle.as_string().empty()) return Value::integer(count_characters(text) + 1);
  return Value::integer((text.size() - replace(text, needle.as_string(), "").size()) /
                        needle.as_string().size());
}

Value replace_substrings(const Value& self, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  return Value::string(
      replace(self.as_string(), from.as_string(), to.as_string(), count.is_given() ? count.as_index() : -1));
}

Value join(const Value& self, const Arguments& arguments) {
  const Value items = iterate(arguments.bind("iterable")[0]);
  std::string out;
  std::string_view separator;
  for (const Value& item : items.as_list()) {
    append(out, std::exchange(separator, self.as_string()));
    append(out, item.as_string());
  }
  return Value::string(out);
}

// `Fill` is the side that the padding goes on.
template <Side Fill>
Value justify(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind("width", "fillchar");
  const int64_t room = std::max<int64_t>(0, width.as_index() - length(self));
  int64_t before = Fill == Side::left ? room : 0;
  if (Fill == Side::both) before = room / 2 + (room & width.as_index() & 1);
  return Value::string(
      pad(self.as_string(), before, room - before, fill.is_given() ? fill.as_string() : " "));
}

Value zero_fill(const Value& self, const Arguments& arguments) {
  const auto [width] = arguments.bind("width");
  const std::string_view text = self.as_string();
  const size_t sign_size = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const std::string digits = pad(text.substr(sign_size), width.as_index() - length(self), 0, "0");
  return Value::string(text.substr(0, sign_size)).followed_by(digits);
}

std::string to_title(std::string_view text) {
  std::string out;
  for (bool after_cased = false; !text.empty();) {
    const std::string_view character = take_first(text);
    append(out, after_cased ? to_lower(character) : to_upper(character));
    after_cased = is_lower(decode(character)) || is_upper(decode(character));
  }
  return out;
}

template <std::string (*Convert)(std::string_view)>
Value convert(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value::string(Convert(self.as_string()));
}

int64_t count_matching(std::string_view text, bool (*matches)(char32_t)) {
  spend(text.size());
  int64_t count = 0;
  while (!text.empty()) count += matches(decode(take_first(text))) ? 1 : 0;
  return count;
}

template <bool (*Matches)(char32_t)>
Value is_all(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(self.truthy() && count_matching(self.as_string(), Matches) == length(self));
}

template <bool (*Case)(char32_t), bool (*OtherCase)(char32_t)>
Value is_in_case(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(count_matching(self.as_string(), Case) > 0 &&
                        count_matching(self.as_string(), OtherCase) == 0);
}

Value is_ascii(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(length(self) == std::ssize(self.as_string()));
}

Value format(const Value& self, const Arguments& arguments) {
  return Value::string(brace_format(self.as_string(), arguments));
}

constexpr Named<Builtin> kStringMethods[] = {
    {"startswith", matches_affix<Side::left>},
    {"endswith", matches_affix<Side::right>},
    {"strip", strip<Side::both>},
    {"lstrip", strip<Side::left>},
    {"rstrip", strip<Side::right>},
    {"removeprefix", remove_affix<Side::left>},
    {"removesuffix", remove_affix<Side::right>},
    {"split", split<Side::left>},
    {"rsplit", split<Side::right>},
    {"partition", partition<Side::left>},
    {"rpartition", partition<Side::right>},
    {"splitlines", split_lines},
    {"find", find<Side::left>},
    {"rfind", find<Side::right>},
    {"index", find_or_fail<Side::left>},
    {"rindex", find_or_fail<Side::right>},
    {"count", count_substrings},
    {"replace", replace_substrings},
    {"join", join},
    {"format", format},
    {"ljust", justify<Side::right>},
    {"rjust", justify<Side::left>},
    {"center", justify<Side::both>},
    {"zfill", zero_fill},
    {"lower", convert<to_lower>},
    {"upper", convert<to_upper>},
    {"capitalize", convert<capitalize>},
    {"title", convert<to_title>},
    {"isspace", is_all<is_space>},
    {"isalpha", is_all<is_letter>},
    {"isalnum", is_all<is_alphanumeric>},
    {"isdigit", is_all<is_digit>},
    {"isdecimal", is_all<is_digit>},
    {"isnumeric", is_all<is_digit>},
    {"islower", is_in_case<is_lower, is_upper>},
    {"isupper", is_in_case<is_upper, is_lower>},
    {"isascii", is_ascii},
};

Value copy(const Value& self, const Arguments& /*arguments*/) { return self; }

Value count_items(const Value& self, const Arguments& arguments) {
  const auto [item] = arguments.bind("value");
  return Value::integer(
      std::ranges::count_if(self.as_list(), [&](const Value& other) { return equal(other, item); }));
}

Value index_of_item(const Value& self, const Arguments& arguments) {
  const auto [item] = arguments.bind("value");
  const List& items = self.as_list();
  const auto found = std::ranges::find_if(items, [&](const Value& other) { return equal(other, item); });
  if (found == items.end()) throw Error("{:.100} is not in list", repr(item));
  return Value::integer(found - items.begin());
}

constexpr Named<Builtin> kListMethods[] = {{"count", count_items}, {"index", index_of_item}, {"copy", copy}};

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  const Value* item = self.as_dict().find(key);
  return item != nullptr ? *item : fallback.or_else(Value::none());
}

template <Flavor View>
Value dict_view(const Value& self, const Arguments& arguments) {
  arguments.bind();
  List items;
  for (const auto& [key, value] : self.as_dict().entries()) {
    if (View == Flavor::dict_items) {
      items.push_back(Value::pair(key, value));
    } else {
      items.push_back(View == Flavor::dict_keys ? key : value);
    }
  }
  return Value::list(std::move(items), View);
}

constexpr Named<Builtin> kDictMethods[] = {
    {"get", get},
    {"items", dict_view<Flavor::dict_items>},
    {"keys", dict_view<Flavor::dict_keys>},
    {"values", dict_view<Flavor::dict_values>},
    {"copy", copy},
};

}  // namespace

Builtin find_method(const Value& self, std::string_view name) {
  if (self.is(Kind::string)) return find_named(kStringMethods, name);
  if (self.is(Kind::dict)) return find_named(kDictMethods, name);
  return self.is_indexable_list() ? find_named(kListMethods, name) : nullptr;
}

bool is_mutating_method(const Value& self, std::string_view name) {
  constexpr std::string_view kOfDicts[] = {"clear", "pop", "popitem", "setdefault", "update"};
  constexpr std::string_view kOfLists[] = {"append", "clear",  "extend",  "insert",
                                           "pop",    "remove", "reverse", "sort"};
  if (self.is(Kind::dict)) return std::ranges::count(kOfDicts, name) > 0;
  return self.is(Kind::list) && std::ranges::count(kOfLists, name) > 0;
}

Value call_method(const Value& self, std::string_view name, const Arguments& arguments) {
  if (self.is(Kind::object)) return self.as_object().call_method(name, arguments);
  const Builtin method = find_method(self, name);
  if (method == nullptr) throw Error("'{}' object has no method '{}'", self.type_name(), name);
  return method(self, arguments);
}

}  // namespace moraine::jinja
