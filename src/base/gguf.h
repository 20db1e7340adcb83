#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace moraine {

// An entry of a GGUF file's list of tensors. Whether the file holds all its bytes depends on its type.
struct GgufTensor {
  std::string name;
  uint32_t type = 0;           // ggml's number
  std::vector<int64_t> shape;  // outermost first, as PyTorch has it
  int64_t offset = 0;          // from the start of the file
};

// The header of a GGUF file, which is not trusted. A missing or ill-typed value throws an Error that names
// the file and the key.
//
// T is bool, int64_t, double or std::string_view, or a std::vector of one of the last three. Integers and
// booleans count as the wider kinds of number, and a lone value as a list. Views last as long as the object.
class GgufFile {
 public:
  explicit GgufFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_->path(); }
  const std::shared_ptr<const File>& file() const { return file_; }
  const std::vector<GgufTensor>& tensors() const { return tensors_; }

  template <typename T>
  std::optional<T> find(std::string_view key) const;

  template <typename T>
  T get(std::string_view key) const {
    if (std::optional<T> value = find<T>(key)) return *std::move(value);
    reject(key, "is missing");
  }

  template <typename T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  bool has(std::string_view key) const { return values_.contains(key); }
  std::optional<int64_t> list_size(std::string_view key) const;  // none unless it is stored as a list
  std::vector<std::string> keys() const;

  // Throws: `x.gguf: "llama.block_count" is missing`.
  [[noreturn]] void reject(std::string_view key, std::string_view complaint) const;

 private:
  class Parser;

  struct Value {
    uint32_t type = 0;  // of the entries, in a list
    bool is_list = false;
    int64_t count = 1;
    int64_t offset = 0;
  };

  std::shared_ptr<const File> file_;
  std::string header_;
  std::map<std::string, Value, std::less<>> values_;
  std::vector<GgufTensor> tensors_;
};

// Whether it is a file that is named, or begins, as GGUF files are.
bool is_gguf_file(const std::filesystem::path& path);

}  // namespace moraine
