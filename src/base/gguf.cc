#include "base/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <set>

#include "base/error.h"
#include "base/model_file.h"
#include "base/numbers.h"

namespace moraine {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kGgufMagic = "GGUF";

enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, list, u64, i64, f64 };

// The least that a value of each type takes.
constexpr std::array kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

template <typename T>
T load_unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

std::optional<int64_t> integer_at(const char* bytes, ValueType type) {
  switch (type) {
    case ValueType::boolean:
    case ValueType::u8: return load_unaligned<uint8_t>(bytes);
    case ValueType::i8: return load_unaligned<int8_t>(bytes);
    case ValueType::u16: return load_unaligned<uint16_t>(bytes);
    case ValueType::i16: return load_unaligned<int16_t>(bytes);
    case ValueType::u32: return load_unaligned<uint32_t>(bytes);
    case ValueType::i32: return load_unaligned<int32_t>(bytes);
    case ValueType::u64:
    case ValueType::i64: return load_unaligned<int64_t>(bytes);
    default: return std::nullopt;
  }
}

// Moves `bytes` past the value.
template <typename T>
std::optional<T> next_value(const char*& bytes, ValueType type) {
  const char* value = bytes;
  bytes += kValueBytes[static_cast<size_t>(type)];
  if constexpr (std::is_same_v<T, std::string_view>) {
    if (type != ValueType::string) return std::nullopt;
    const std::string_view text(bytes, load_unaligned<uint64_t>(value));
    bytes += text.size();
    return text;
  } else {
    if constexpr (std::is_same_v<T, double>) {
      if (type == ValueType::f32) return load_unaligned<float>(value);
      if (type == ValueType::f64) return load_unaligned<double>(value);
    }
    const std::optional<int64_t> integer = integer_at(value, type);
    return integer ? std::optional(static_cast<T>(*integer)) : std::nullopt;
  }
}

template <typename T>
constexpr std::string_view kValueKind = "a whole number";
template <>
constexpr std::string_view kValueKind<bool> = "true or false";
template <>
constexpr std::string_view kValueKind<double> = "a number";
template <>
constexpr std::string_view kValueKind<std::string_view> = "a string";

}  // namespace

// Nothing says how long a header is, so the file is read as far as the parsing gets.
class GgufFile::Parser {
 public:
  explicit Parser(GgufFile& gguf) : gguf_(gguf), file_(*gguf.file_), header_(gguf.header_) {}

  void parse() {
    check_version();
    const int64_t num_tensors = count(kMaxEntries, "tensors");
    const int64_t num_keys = count(kMaxEntries, "keys");
    for (int64_t i = 0; i < num_keys; ++i) add_value();
    for (int64_t i = 0; i < num_tensors; ++i) add_tensor();

    const auto alignment = gguf_.get<int64_t>("general.alignment", 32);
    if (alignment > kMaxAlignment || alignment < 1 || !std::has_single_bit<uint64_t>(alignment)) {
      refuse(fmt::format("its alignment is {}", alignment));
    }
    for (GgufTensor& tensor : gguf_.tensors_) {
      if (tensor.offset % alignment != 0) refuse(fmt::format("{} is not aligned", tensor.name));
      tensor.offset += round_up(position_, alignment);
    }
    header_.resize(position_);
  }

 private:
  static constexpr int64_t kMaxEntries = 1 << 18;
  static constexpr int64_t kMaxListSize = 1 << 24;
  static constexpr int64_t kMaxNameBytes = 1 << 16;
  static constexpr int64_t kMaxAlignment = 1 << 30;
  static constexpr int64_t kMaxElements = int64_t{1} << 46;
  static constexpr int64_t kMaxOffset = int64_t{1} << 50;
  static constexpr int64_t kMaxHeaderBytes = kMaxModelFileBytes;
  static constexpr int64_t kReadBytes = 1 << 18;
  static constexpr uint32_t kMaxDimensions = 4;

  [[noreturn]] void refuse(std::string_view reason) const {
    throw Error("{} is not a valid GGUF file: {}; download it again", file_.path().string(), reason);
  }

  void read_up_to(int64_t end) {
    const int64_t known = std::ssize(header_);
    header_.resize(std::min(file_.size(), end + kReadBytes));
    file_.read(known, std::as_writable_bytes(std::span(header_)).subspan(known));
  }

  // Good until the next call.
  const char* take(int64_t bytes) {
    position_ += bytes;
    if (position_ > std::ssize(header_)) {
      if (position_ > file_.size()) {
        throw Error("{} is truncated: it ends within its header, at byte {}; download it again",
                    file_.path().string(), file_.size());
      }
      if (position_ > kMaxHeaderBytes) refuse("its header is above " + format_bytes(kMaxHeaderBytes));
      read_up_to(position_);
    }
    return header_.data() + position_ - bytes;
  }

  uint32_t word() { return load_unaligned<uint32_t>(take(sizeof(uint32_t))); }

  int64_t count(int64_t most, std::string_view what) {
    const auto value = load_unaligned<uint64_t>(take(sizeof(uint64_t)));
    if (value > static_cast<uint64_t>(most)) refuse(fmt::format("it claims {} {}", value, what));
    return static_cast<int64_t>(value);
  }

  std::string name() {
    const int64_t size = count(kMaxNameBytes, "bytes for a name");
    std::string text(take(size), size);
    if (std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) refuse("a name is not text");
    return text;
  }

  void check_version() {
    read_up_to(0);
    refuse_lfs_pointer(header_, file_.path());
    if (std::string_view(take(kGgufMagic.size()), kGgufMagic.size()) != kGgufMagic) {
      refuse("it does not begin with \"GGUF\"");
    }
    const uint32_t version = word();
    if (version == 2 || version == 3) return;
    if (version == 3U << 24) {
      throw Error("{} is for big-endian machines; use the little-endian file", file_.path().string());
    }
    throw Error("{} has GGUF version {}, and moraine reads 2 and 3; convert the model again",
                file_.path().string(), version);
  }

  void add_value() {
    const std::string key = name();
    Value value{.type = word()};
    if (ValueType{value.type} == ValueType::list) {
      value.is_list = true;
      value.type = word();
      value.count = count(kMaxListSize, "entries for " + key);
    }
    if (value.type >= kValueBytes.size() || ValueType{value.type} == ValueType::list) {
      refuse(fmt::format("{} has values of type {}", key, value.type));
    }
    value.offset = position_;
    if (ValueType{value.type} == ValueType::string) {
      for (int64_t i = 0; i < value.count; ++i) take(count(kMaxHeaderBytes, "bytes for a string"));
    } else {
      take(value.count * kValueBytes[value.type]);
    }
    if (!gguf_.values_.emplace(key, value).second) refuse(fmt::format("it has {} twice", key));
  }

  void add_tensor() {
    GgufTensor tensor{.name = name()};
    if (!tensor_names_.insert(tensor.name).second) refuse(fmt::format("it has {} twice", tensor.name));
    const uint32_t num_dimensions = word();
    if (num_dimensions > kMaxDimensions) {
      refuse(fmt::format("{} has {} dimensions", tensor.name, num_dimensions));
    }
    int64_t room = kMaxElements;
    for (uint32_t axis = 0; axis < num_dimensions; ++axis) {
      const int64_t most = std::min<int64_t>(room, std::numeric_limits<int>::max());
      tensor.shape.insert(tensor.shape.begin(), count(most, "as a size of " + tensor.name));
      room /= std::max<int64_t>(tensor.shape.front(), 1);
    }
    tensor.type = word();
    tensor.offset = count(kMaxOffset, "as the offset of " + tensor.name);
    gguf_.tensors_.push_back(std::move(tensor));
  }

  GgufFile& gguf_;
  const File& file_;
  std::string& header_;
  int64_t position_ = 0;
  std::set<std::string> tensor_names_;
};

GgufFile::GgufFile(const std::filesystem::path& path) {
  if (std::error_code absent; is_other(path, absent)) {
    throw Error("{} is a device or a pipe, not a file", path.string());
  }
  file_ = std::make_shared<const File>(path);
  Parser(*this).parse();
}

template <typename T>
std::optional<T> GgufFile::find(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  const Value& value = found->second;
  const char* bytes = header_.data() + value.offset;
  if constexpr (requires(T list) { list.reserve(0); }) {
    using Entry = typename T::value_type;
    T list;
    list.reserve(value.count);
    for (int64_t i = 0; i < value.count; ++i) {
      const std::optional<Entry> entry = next_value<Entry>(bytes, ValueType{value.type});
      if (!entry) reject(key, fmt::format("must be a list, each entry {}", kValueKind<Entry>));
      list.push_back(*entry);
    }
    return list;
  } else {
    const std::optional<T> lone = value.is_list ? std::nullopt : next_value<T>(bytes, ValueType{value.type});
    if (!lone) reject(key, fmt::format("must be {}", kValueKind<T>));
    return lone;
  }
}

template std::optional<bool> GgufFile::find(std::string_view) const;
template std::optional<int64_t> GgufFile::find(std::string_view) const;
template std::optional<double> GgufFile::find(std::string_view) const;
template std::optional<std::string_view> GgufFile::find(std::string_view) const;
template std::optional<std::vector<int64_t>> GgufFile::find(std::string_view) const;
template std::optional<std::vector<double>> GgufFile::find(std::string_view) const;
template std::optional<std::vector<std::string_view>> GgufFile::find(std::string_view) const;

std::optional<int64_t> GgufFile::list_size(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end() || !found->second.is_list) return std::nullopt;
  return found->second.count;
}

std::vector<std::string> GgufFile::keys() const {
  std::vector<std::string> keys;
  keys.reserve(values_.size());
  for (const auto& [key, value] : values_) keys.push_back(key);
  return keys;
}

void GgufFile::reject(std::string_view key, std::string_view complaint) const {
  throw Error("{}: \"{}\" {}", path().string(), key, complaint);
}

bool is_gguf_file(const std::filesystem::path& path) {
  if (std::error_code absent; !is_regular_file(path, absent)) return false;
  if (path.extension() == ".gguf") return true;
  const File file(path);
  std::string magic(std::min<int64_t>(file.size(), kGgufMagic.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(magic)));
  return magic == kGgufMagic;
}

}  // namespace moraine
