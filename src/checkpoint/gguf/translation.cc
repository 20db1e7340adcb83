#include "checkpoint/gguf/translation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"

namespace moraine::gguf {
namespace {

constexpr std::array kEndings = {"", ".weight", ".bias", ".scale"};

Weight stored_weight(const GgufFile& file, const GgufTensor& tensor) {
  if (!holds_integers(tensor)) return {stored_matrix(file, tensor), file.path().filename()};
  const Tensor integers = stored_integers(file, tensor);
  return {.matrix = {tensor.name, std::string(dtype_name(integers.dtype)), integers.all_rows().size(), 1},
          .file = file.path().filename(),
          .read_integers = [integers] { return integers.read_integers(); }};
}

// These say how to round inputs and caches to FP8 or FP4, and both keep more bits here.
bool is_activation_scale(std::string_view name) {
  return name.ends_with(".input_scale") || name.ends_with(".k_scale") || name.ends_with(".v_scale");
}

int64_t stored_bytes(const Weight& weight, const GgufTensor& tensor) {
  const Matrix& matrix = weight.matrix;
  return matrix.outputs * (holds_integers(tensor) ? 4 : matrix.format.value_bytes(matrix.inputs));
}

}  // namespace

Translation::Translation(std::span<const GgufFile> files, std::string key_prefix)
    : metadata(files[0], std::move(key_prefix)) {
  for (const GgufFile& file : files) {
    std::vector<GgufTensor> tensors = file.tensors();
    std::erase_if(tensors, [](const GgufTensor& tensor) { return std::ranges::count(tensor.shape, 0) > 0; });
    std::ranges::sort(tensors, {}, &GgufTensor::offset);
    int64_t taken = 0;
    for (const GgufTensor& tensor : tensors) {
      Weight weight = stored_weight(file, tensor);
      if (std::exchange(taken, tensor.offset + stored_bytes(weight, tensor)) > tensor.offset) {
        throw Error("{}: {} overlaps another tensor; download it again", file.path().string(), tensor.name);
      }
      if (is_activation_scale(tensor.name) || stored_.emplace(tensor.name, std::move(weight)).second) {
        continue;
      }
      throw Error("{} is stored a second time in {}; download all the parts again", tensor.name,
                  file.path().string());
    }
  }
}

void Translation::copy(NamePairs keys) {
  for (const auto& [ours, theirs] : keys) {
    const double value = metadata.number(theirs);
    const bool is_whole = value == std::trunc(value) && std::abs(value) < 1e15;
    config[std::string(ours)] = is_whole ? Json(static_cast<int64_t>(value)) : Json(value);
  }
}

const Weight* Translation::find(const std::string& stored_name) const {
  const auto found = stored_.find(stored_name);
  return found == stored_.end() ? nullptr : &found->second;
}

const Weight& Translation::get(const std::string& stored_name) const {
  if (const Weight* weight = find(stored_name)) return *weight;
  throw Error("{} is missing from {}; download it again", stored_name, metadata.file().path().string());
}

bool Translation::has_any(std::string_view ending) const {
  return std::ranges::any_of(stored_, [&](const auto& entry) { return entry.first.ends_with(ending); });
}

void Translation::finish(Model& model) && {
  metadata.refuse_unheeded_keys();
  model.weights.merge(renamed_);
  model.stored_names.merge(stored_names_);
  for (auto& [name, weight] : stored_) model.unknown_weights.push_back(std::move(weight));
}

void Place::put(std::string_view name, const Weight& weight) const {
  const auto [entry, is_new] = translation_.stored_.emplace(from_ + std::string(name), weight);
  if (is_new) return;
  throw Error("{} has both {} and {}, and one would be passed over; convert the model again", weight.file,
              entry->second.matrix.name, weight.matrix.name);
}

void Place::drop(std::string_view name) const {
  for (const char* ending : kEndings) translation_.stored_.erase(from_ + std::string(name) + ending);
}

void Place::rename(NamePairs names) const {
  for (const auto& [stored, wanted] : names) {
    const std::string name = to_ + std::string(wanted);
    translation_.stored_names_.emplace(name, from_ + std::string(stored));
    for (const char* ending : kEndings) {
      const auto found = translation_.stored_.find(from_ + std::string(stored) + ending);
      if (found == translation_.stored_.end()) continue;
      if (translation_.renamed_.try_emplace(name + ending, found->second).second) {
        translation_.stored_.erase(found);
      }
    }
  }
}

void Place::rename_stacks(NamePairs names, int num_experts) const {
  for (const auto& [stored, wanted] : names) {
    for_each(stored, [&](Weight& weight, const std::string& /*ending*/) {
      if (num_experts < 1 || weight.matrix.outputs % num_experts != 0) refuse_shape(weight);
      weight.num_experts = num_experts;
    });
  }
  rename(names);
}

void Place::split(std::string_view name, std::initializer_list<std::string_view> parts,
                  std::initializer_list<int64_t> rows) const {
  for_each(name, [&](Weight& whole, const std::string& ending) {
    int first = 0;
    for (size_t i = 0; const std::string_view part : parts) {
      Weight piece = whole;
      if (ending != ".scale") {
        const int rest = whole.matrix.outputs - first;
        const int64_t size = i < rows.size() ? rows.begin()[i++] : rest;
        if (size < 1 || size > rest) refuse_shape(whole);
        piece.matrix = slice_outputs(whole.matrix, Range{0, static_cast<int>(size)} + first);
        first += piece.matrix.outputs;
      }
      put(std::string(part) + ending, piece);
    }
  });
  drop(name);
}

void Place::swap_rows(std::string_view name, AxisSwap swap) const {
  for_each(name, [&](Weight& weight, const std::string& ending) {
    if (ending == ".scale") return;
    if (!swap.fits(weight.matrix.outputs)) refuse_shape(weight);
    weight.matrix = with_rows_swapped(std::move(weight.matrix), swap);
  });
}

void Place::swap_columns(std::string_view name, AxisSwap swap) const {
  for_each(name, [&](Weight& weight, const std::string& ending) {
    if (ending != ".weight") return;
    if (!swap.fits(weight.matrix.inputs)) refuse_shape(weight);
    weight.matrix = with_columns_swapped(std::move(weight.matrix), swap);
  });
}

void Place::change_values(std::string_view name, const std::function<float(float)>& change) const {
  for_each(name, [&](Weight& weight, const std::string& ending) {
    if (!ending.empty() && ending != ".weight") return;
    const auto read = [stored = weight, change](Range range) {
      std::vector<float> values = read_floats(scaled(stored.matrix, std::nullopt), range);
      std::ranges::transform(values, values.begin(), change);
      if (std::ranges::none_of(values, [](float x) { return std::isnan(x); })) return values;
      throw Error("{} in {} has a value out of its range; download it again", stored.matrix.name,
                  stored.file);
    };
    weight.matrix = float_matrix(weight.matrix.name, weight.matrix.outputs, weight.matrix.inputs, read);
  });
}

void Place::refuse_shape(const Weight& weight) {
  throw Error("{} in {} is {} [{}, {}], which does not fit the file's metadata; convert the model again",
              weight.matrix.name, weight.file, weight.matrix.scheme, weight.matrix.outputs,
              weight.matrix.inputs);
}

void Place::for_each(std::string_view name,
                     const std::function<void(Weight&, const std::string&)>& visit) const {
  for (const char* ending : kEndings) {
    const auto found = translation_.stored_.find(from_ + std::string(name) + ending);
    if (found == translation_.stored_.end()) continue;
    if (found->second.read_integers) refuse_shape(found->second);
    visit(found->second, ending);
  }
}

}  // namespace moraine::gguf
