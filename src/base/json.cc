#include "base/json.h"

#include <charconv>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/model_file.h"

namespace moraine {
namespace {

// Json::parse searches an object's keys for each new one, which takes minutes on a large shard index or a
// hostile request, and simdjson refuses the integers beyond 64 bits that transformers writes. This builder is
// linear, and bounds the depth, since copying a value recurses.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(std::string_view source) : source_(source) {}

  Json result() && { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool start_array(size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close().values); }

  bool start_object(size_t /*size*/) override { return open(); }
  bool key(std::string& key) override {
    open_.back().keys.push_back(std::move(key));
    return true;
  }

  // As in Python, a repeated key keeps its first place and its last value.
  bool end_object() override {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::map<std::string_view, Json*> places;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& place = places[members.keys[i]];
      if (place == nullptr) place = &object.emplace_back(members.keys[i], nullptr).second;
      *place = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at ..."
    throw Error("{} is not valid JSON: {:.300}", source_, message.substr(message.find(' ') + 1));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxJsonDepth) throw Error("{} nests deeper than {} levels", source_, kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  std::string_view source_;
  std::vector<Container> open_ = std::vector<Container>(1);  // the first holds the whole value
};

// Python writes NaN and Infinity as bare words, which JSON forbids. As strings they do no harm under keys
// that nobody reads, and are refused by name wherever a number is needed.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  size_t copied = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (in_string) {
      if (text[at] == '\\') ++at;
      continue;
    }
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!text.substr(at).starts_with(word)) continue;
      quoted.append(text.substr(copied, at - copied)).append("\"").append(word).append("\"");
      copied = at + word.size();
      at = copied - 1;
    }
  }
  return quoted.append(text.substr(copied));
}

constexpr size_t kUnitEscapeBytes = 6;  // \uXXXX

// Whether `text` starts with the escape of one of the 1,024 surrogates from `first` on.
bool starts_with_surrogate(std::string_view text, unsigned first) {
  if (text.size() < kUnitEscapeBytes || !text.starts_with("\\u")) return false;
  unsigned unit = 0;
  std::from_chars(text.data() + 2, text.data() + kUnitEscapeBytes, unit, 16);
  return unit >= first && unit < first + 0x400;
}

// JavaScript and Python write half of a surrogate pair where a string was cut inside an emoji. That becomes
// U+FFFD. Nothing if there is none.
std::optional<std::string> replace_lone_surrogates(std::string_view text) {
  constexpr unsigned kHigh = 0xD800;
  constexpr unsigned kLow = 0xDC00;
  std::optional<std::string> mended;
  for (size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\', at + 2)) {
    const bool is_high = starts_with_surrogate(text.substr(at), kHigh);
    if (is_high && starts_with_surrogate(text.substr(at + kUnitEscapeBytes), kLow)) {
      at += kUnitEscapeBytes;
    } else if (is_high || starts_with_surrogate(text.substr(at), kLow)) {
      if (!mended) mended = text;
      mended->replace(at, kUnitEscapeBytes, "\\ufffd");
    }
  }
  return mended;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  const std::optional<std::string> mended = replace_lone_surrogates(text);
  Builder builder(source);
  Json::sax_parse(mended ? std::string_view(*mended) : text, &builder);
  return std::move(builder).result();
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(quote_non_finite(read_model_file(path)), path.string());
}

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace moraine
