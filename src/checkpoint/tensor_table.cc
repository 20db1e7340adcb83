#include "checkpoint/tensor_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "checkpoint/file_names.h"
#include "checkpoint/safetensors.h"

namespace moraine {
namespace {

TensorShape without_trailing_ones(TensorShape shape) {
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

std::string describe(DTypes dtypes, const TensorShape& shape) {
  std::vector<std::string_view> names;
  for (const DType dtype : dtypes) names.push_back(dtype_name(dtype));
  return fmt::format("{} [{}]", fmt::join(names, " or "), fmt::join(shape, ", "));
}

// What is left of each name before the dotted ending that the two share.
std::pair<std::string, std::string> differing_prefixes(const std::string& a, const std::string& b) {
  const std::string dotted_a = "." + a;
  const std::string dotted_b = "." + b;
  const auto first_shared =
      std::mismatch(dotted_a.rbegin(), dotted_a.rend(), dotted_b.rbegin(), dotted_b.rend()).first.base();
  const size_t ending =
      std::max<ptrdiff_t>(dotted_a.end() - std::find(first_shared, dotted_a.end(), '.') - 1, 0);
  return {a.substr(0, a.size() - ending), b.substr(0, b.size() - ending)};
}

std::string file_name(const Tensor& tensor) { return tensor.file->path().filename(); }

}  // namespace

TensorTable::TensorTable(const std::filesystem::path& folder) {
  try {
    const FileNames names = list_folder(folder);
    const std::optional<std::string> name = find_weights(names);
    if (!name) throw Error("{}", explain_no_weights(names, folder.string()));
    source_ = *name;
    if (is_index(source_)) {
      add_shards(folder / source_);
    } else {
      add_file(folder / source_, source_, {});
    }
    is_listed_ = true;
  } catch (const Error& error) {
    report(error.what());
  }
}

void TensorTable::add_file(const std::filesystem::path& file, const std::string& name,
                           const std::map<std::string, std::string>& index) {
  std::error_code ignored;
  if (!is_regular_file(file, ignored)) throw Error("{} is missing; download it again", file.string());
  for (const Tensor& tensor : read_safetensors(file)) {
    const auto listed = index.find(tensor.name);
    if (listed != index.end() && listed->second != name) continue;  // a copy that the index overrules
    if (!entries_.try_emplace(tensor.name, Entry{tensor}).second) {
      report(fmt::format("{} is stored a second time in {}; export the model again", tensor.name, name));
    }
  }
}

void TensorTable::add_shards(const std::filesystem::path& index_file) {
  const std::map<std::string, std::string> index = read_index(index_file);
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : index) shards.insert(shard);

  std::set<std::string> broken;
  for (const std::string& shard : shards) {
    try {
      add_file(index_file.parent_path() / shard, shard, index);
    } catch (const Error& error) {
      report(error.what());
      broken.insert(shard);
    }
  }
  for (const auto& [tensor, shard] : index) {
    if (broken.contains(shard)) entries_[tensor] = {.tensor = {.name = tensor}, .is_claimed = true};
  }
}

void TensorTable::add_module(const std::filesystem::path& folder, const std::string& module) {
  try {
    const std::filesystem::path place = folder / module;
    const FileNames names = list_folder(place);
    if (!std::ranges::binary_search(names, "model.safetensors")) {
      throw Error("{} has no model.safetensors; save the model again with a newer sentence-transformers",
                  place.string());
    }
    for (Tensor& tensor : read_safetensors(place / "model.safetensors")) {
      tensor.name = fmt::format("{}.{}", module, tensor.name);
      entries_.try_emplace(tensor.name, Entry{tensor});
    }
  } catch (const Error& error) {
    abandon(error.what());
  }
}

const Tensor* TensorTable::find(const std::string& name) const {
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? nullptr : &entry->second.tensor;
}

std::vector<std::string> TensorTable::names(const std::string& prefix) const {
  std::vector<std::string> names;
  for (auto entry = entries_.lower_bound(prefix); entry != entries_.end(); ++entry) {
    if (!entry->first.starts_with(prefix)) break;
    names.push_back(entry->first);
  }
  return names;
}

Tensor TensorTable::take(const std::string& name, DTypes dtypes, const TensorShape& shape) {
  ignore(name);
  const Tensor* stored = find(name);
  if (stored == nullptr) {
    report_missing(name);
  } else if (stored->is_stored()) {
    const bool dtype_fits = std::ranges::find(dtypes, stored->dtype) != dtypes.end();
    if (dtype_fits && without_trailing_ones(stored->shape) == without_trailing_ones(shape)) {
      return {name, stored->dtype, shape, stored->file, stored->offset};
    }
    report(fmt::format("{} in {} is {}, not {}; check that config.json and the weights belong together", name,
                       file_name(*stored), describe({stored->dtype}, stored->shape),
                       dtype_fits ? describe({stored->dtype}, shape) : describe(dtypes, shape)));
  }
  return {name, *dtypes.begin(), shape};
}

void TensorTable::ignore(const std::string& name) {
  if (const auto entry = entries_.find(name); entry != entries_.end()) entry->second.is_claimed = true;
}

void TensorTable::ignore_prefix(const std::string& prefix) {
  for (const std::string& name : names(prefix)) ignore(name);
}

void TensorTable::report(std::string problem) {
  if (reported_.insert(problem).second) problems_.push_back(std::move(problem));
}

void TensorTable::report_missing(const std::string& name) {
  if (!is_listed_) return;
  missing_.push_back(name);
  report(fmt::format("{} is missing from {}; check that config.json and the weights belong together", name,
                     source_));
}

void TensorTable::abandon(std::string problem) {
  report(std::move(problem));
  entries_.clear();
  is_listed_ = false;
}

// Wrappers such as torch.compile leave their name in front of every tensor's, which is one problem.
std::optional<std::string> TensorTable::explain_other_prefix() const {
  constexpr int kLeastEvidence = 3;
  if (missing_.size() < kLeastEvidence) return std::nullopt;
  for (const auto& [name, entry] : entries_) {
    if (entry.is_claimed) continue;
    const auto [stored, wanted] = differing_prefixes(name, missing_.front());
    const bool is_in_one_layer = wanted.find_first_of("0123456789") != std::string::npos;
    if (is_in_one_layer || name.find('.', stored.size()) == std::string::npos) continue;
    const auto is_there = [&, stored = stored, wanted = wanted](const std::string& missing) {
      return missing.starts_with(wanted) && entries_.contains(stored + missing.substr(wanted.size()));
    };
    if (std::ranges::count_if(missing_, is_there) < kLeastEvidence) continue;
    return fmt::format(R"(the tensors in {} have other prefixes than the model's: {} stands for {}; {})",
                       source_, name, missing_.front(),
                       wanted.empty()
                           ? fmt::format(R"(save the model again without "{}")", stored)
                           : fmt::format(R"(save the model again with "{}" for "{}")", wanted, stored));
  }
  return std::nullopt;
}

std::vector<std::string> TensorTable::problems() const {
  if (const auto explanation = explain_other_prefix()) return {*explanation};
  std::vector<std::string> problems = problems_;
  for (const auto& [name, entry] : entries_) {
    // Older transformers saved the rope table, which the config determines.
    if (entry.is_claimed || name.ends_with("rotary_emb.inv_freq")) continue;
    problems.push_back(fmt::format(
        "{} in {} has no place in this model, and leaving it out could change the results; check that "
        "config.json and the weights belong together",
        name, file_name(entry.tensor)));
  }
  return problems;
}

}  // namespace moraine
