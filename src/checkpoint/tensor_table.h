#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "checkpoint/tensor.h"

namespace moraine {

using DTypes = std::initializer_list<DType>;

inline constexpr DTypes kFloats = {DType::bf16, DType::f16, DType::f32};

// The tensors of a checkpoint's files, which of them have been claimed, and what is wrong so far.
class TensorTable {
 public:
  // A table that knows of no files: it hands out stand-ins and does not complain of them.
  TensorTable() = default;

  // Reads the headers. A file that cannot be read is a problem, and its tensors are not.
  explicit TensorTable(const std::filesystem::path& folder);

  // Adds the tensors of a subfolder that has weights of its own, as `module`.NAME.
  void add_module(const std::filesystem::path& folder, const std::string& module);

  // False if not even the names of the tensors could be had.
  bool is_listed() const { return is_listed_; }

  // Null if there is none. A tensor of a broken shard is known by its name alone, as a stand-in.
  const Tensor* find(const std::string& name) const;

  std::vector<std::string> names(const std::string& prefix) const;

  // Claims a tensor and gives it `shape`, from which the stored one may differ by trailing ones. If it is
  // missing or does not fit, notes that and returns a stand-in.
  Tensor take(const std::string& name, DTypes dtypes, const TensorShape& shape);

  // Claims a tensor, if it is there, that has no bearing on the results.
  void ignore(const std::string& name);
  void ignore_prefix(const std::string& prefix);

  void report(std::string problem);
  void report_missing(const std::string& name);

  // Reports a problem after which the tensors make no sense, and forgets them.
  void abandon(std::string problem);

  std::vector<std::string> problems() const;

 private:
  struct Entry {
    Tensor tensor;
    bool is_claimed = false;
  };

  void add_file(const std::filesystem::path& file, const std::string& name,
                const std::map<std::string, std::string>& index);
  void add_shards(const std::filesystem::path& index_file);

  std::optional<std::string> explain_other_prefix() const;

  std::map<std::string, Entry> entries_;
  bool is_listed_ = false;
  std::string source_;
  std::vector<std::string> problems_;
  std::unordered_set<std::string> reported_;
  std::vector<std::string> missing_;  // in the order of asking
};

}  // namespace moraine
