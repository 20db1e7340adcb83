#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"
#include "checkpoint/gguf/metadata.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/gguf/views.h"

namespace moraine::gguf {

using NamePairs = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// Files on their way to the config and the tensors that transformers has. Tensors are put in order under
// their stored names, and then renamed. Each step passes over a tensor that is absent, since the family will
// say whether it is needed.
class Translation {
 public:
  // Its keys are those of the first file that begin with `key_prefix`.
  Translation(std::span<const GgufFile> files, std::string key_prefix);

  // Sets keys of the config to the numbers that the file must have under the second names.
  void copy(NamePairs keys);

  const Weight* find(const std::string& stored_name) const;
  const Weight& get(const std::string& stored_name) const;
  bool has_any(std::string_view ending) const;  // among the stored names

  // Throws what is wrong with the keys, and adds the tensors to a model.
  void finish(Model& model) &&;

  Metadata metadata;
  Json config = Json::object();

 private:
  friend class Place;

  std::map<std::string, Weight> stored_;
  std::map<std::string, Weight> renamed_;
  std::map<std::string, std::string> stored_names_;
};

// The tensors whose stored names begin one way, such as "blk.3.", and are to begin another. A name stands for
// a tensor, or for the weight, bias and scale of a layer.
class Place {
 public:
  Place(Translation& translation, std::string from, std::string to)
      : translation_(translation), from_(std::move(from)), to_(std::move(to)) {}

  Place within(std::string_view module) const {
    return {translation_, from_, to_ + std::string(module) + "."};
  }

  const Weight* find(std::string_view name) const { return translation_.find(from_ + std::string(name)); }
  void put(std::string_view name, const Weight& weight) const;
  void drop(std::string_view name) const;

  void rename(NamePairs names) const;
  void rename_stacks(NamePairs names, int num_experts) const;

  // Into parts of so many rows. The last name takes the rest.
  void split(std::string_view name, std::initializer_list<std::string_view> parts,
             std::initializer_list<int64_t> rows) const;

  void swap_rows(std::string_view name, AxisSwap swap) const;
  void swap_columns(std::string_view name, AxisSwap swap) const;
  void change_values(std::string_view name, const std::function<float(float)>& change) const;

  [[noreturn]] static void refuse_shape(const Weight& weight);

 private:
  // With each tensor that a name stands for, and its ending.
  void for_each(std::string_view name, const std::function<void(Weight&, const std::string&)>& visit) const;

  Translation& translation_;
  std::string from_;
  std::string to_;
};

}  // namespace moraine::gguf
