#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>
#include <unordered_set>

#include "base/error.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/gguf/views.h"

namespace moraine::gguf {
namespace {

struct StackedName {
  std::string key;  // in Model::weights
  int expert = 0;
};

StackedName without_expert(std::string name) {
  constexpr std::string_view kExperts = ".experts.";
  const size_t found = name.find(kExperts);
  const size_t at = found + kExperts.size();
  if (found == std::string::npos || std::isdigit(static_cast<unsigned char>(name[at])) == 0) return {name};
  size_t length = 0;
  const int expert = std::stoi(name.substr(at), &length);
  return {name.erase(at, length + 1), expert};
}

class GgufWeights final : public Weights {
 public:
  explicit GgufWeights(std::shared_ptr<const Model> model) : model_(std::move(model)) {}

  bool contains(const std::string& tensor) const override {
    return model_->weights.contains(without_expert(tensor).key);
  }
  bool lacks(const std::string& tensor) const override { return !contains(tensor); }
  bool lacks_prefix(const std::string& prefix) const override {
    const std::string key = without_expert(prefix).key;
    const auto next = model_->weights.lower_bound(key);
    return next == model_->weights.end() || !next->first.starts_with(key);
  }

  // Experts are handed out one by one, so nobody has reason to ask for a stack.
  bool has_shape(const std::string& /*tensor*/, const TensorShape& /*shape*/) const override { return false; }
  Matrix stacked_matrix(const std::string& tensor, int index, int /*count*/, MatrixShape shape) override {
    return matrix(fmt::format("{}.{}", tensor, index), shape);
  }

  Matrix matrix(const std::string& prefix, MatrixShape shape) override {
    const std::string scale = prefix + ".scale";
    Matrix matrix = scaled(take(prefix + ".weight", shape),
                           contains(scale) ? std::optional(take_floats(scale, {1, 1})) : std::nullopt);
    matrix.name = prefix;
    if (!shape.has_bias) return matrix;
    matrix.read = [read = std::move(matrix.read),
                   bias = take_floats(prefix + ".bias", {shape.outputs, 1})](Range range) {
      MatrixRows rows = read(range);
      rows.bias = read_floats(bias, range);
      return rows;
    };
    return matrix;
  }

  Matrix filters(const std::string& prefix, int outputs, const std::vector<int>& filter,
                 bool has_bias) override {
    const int inputs = std::accumulate(filter.begin(), filter.end(), 1, std::multiplies());
    const Matrix stored = matrix(prefix, {outputs, inputs, has_bias});
    Matrix floats = as_floats(stored);
    floats.read = [read = std::move(floats.read), stored](Range range) {
      MatrixRows rows = read(range);
      rows.bias = stored.read(range).bias;
      return rows;
    };
    return floats;
  }

  Matrix bare_matrix(const std::string& tensor, MatrixShape shape) override {
    Matrix matrix = take_floats(tensor, shape);
    matrix.name = tensor;
    return matrix;
  }

  Vector vector(const std::string& tensor, int size) override {
    return {tensor, size, [column = take_floats(tensor, {size, 1})] { return read_floats(column); }};
  }

  std::vector<int64_t> integers(const std::string& tensor, const TensorShape& shape) override {
    const Weight* weight = claim(tensor);
    if (weight == nullptr) return {};
    const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    if (weight->read_integers && weight->matrix.outputs == count) return weight->read_integers();
    report_mismatch(*weight, weight->matrix, fmt::format("{} integers", count));
    return {};
  }

  std::optional<CacheQuantization> cache_quantization(const std::string& /*prefix*/, int /*size*/) override {
    return std::nullopt;
  }

  void skip(const std::string& prefix) override {
    const auto& weights = model_->weights;
    for (auto entry = weights.lower_bound(prefix); entry != weights.end(); ++entry) {
      if (!entry->first.starts_with(prefix)) break;
      claimed_.insert(&entry->second);
    }
  }

  void report(std::string problem) override {
    if (reported_.insert(problem).second) problems_.push_back(std::move(problem));
  }

  std::vector<std::string> problems() const override {
    std::set<std::string> unused;
    const auto add = [&](const Weight& weight) {
      unused.insert(
          fmt::format("{} in {} has no place in this model, and leaving it out could change the results",
                      weight.matrix.name, weight.file));
    };
    std::ranges::for_each(model_->unknown_weights, add);
    for (const auto& [name, weight] : model_->weights) {
      if (!claimed_.contains(&weight)) add(weight);
    }
    std::vector<std::string> problems = problems_;
    problems.insert(problems.end(), unused.begin(), unused.end());
    return problems;
  }

 private:
  // Damaged sizes can describe a model that takes minutes to build from stand-ins.
  static constexpr int kMaxStandIns = 1 << 14;
  static constexpr int64_t kMaxStandInWeights = int64_t{1} << 36;

  std::string stored_name(const std::string& key) const {
    const size_t ending = std::min(key.rfind('.'), key.size());
    for (const size_t end : {key.size(), ending}) {
      const auto found = model_->stored_names.find(key.substr(0, end));
      if (found != model_->stored_names.end()) return found->second + key.substr(end);
    }
    return key;
  }

  const Weight* claim(const std::string& key) {
    if (const auto found = model_->weights.find(key); found != model_->weights.end()) {
      return *claimed_.insert(&found->second).first;
    }
    const bool is_encoders = key.starts_with("model.visual.");
    report(fmt::format("{} is missing from {}; download or convert the model again", stored_name(key),
                       (is_encoders ? model_->mmproj : model_->parts[0]).filename().string()));
    return nullptr;
  }

  void report_mismatch(const Weight& weight, const Matrix& stored, std::string_view wanted) {
    report(fmt::format("{} in {} is {} [{}, {}], but the metadata make it {}; convert the model again",
                       stored.name, weight.file, stored.scheme, stored.outputs, stored.inputs, wanted));
  }

  // ggml drops a leading dimension of one, so a row and a column count as the same.
  Matrix take(const std::string& tensor, MatrixShape shape) {
    const auto [key, expert] = without_expert(tensor);
    const int64_t count = int64_t{shape.outputs} * shape.inputs;
    if (const Weight* weight = claim(key)) {
      const int rows = weight->matrix.outputs / std::max(weight->num_experts, 1);
      Matrix own = slice_outputs(weight->matrix, Range{expert, expert + 1} * rows);
      const bool is_line = std::min(shape.outputs, shape.inputs) == 1 && std::min(rows, own.inputs) == 1;
      if (!weight->read_integers && int64_t{rows} * own.inputs == count &&
          (is_line || rows == shape.outputs)) {
        return own.inputs == shape.inputs
                   ? own
                   : reshaped(scaled(std::move(own), std::nullopt), shape.outputs, shape.inputs);
      }
      report_mismatch(*weight, own, fmt::format("[{}, {}]", shape.outputs, shape.inputs));
    }
    if (++num_stand_ins_ > kMaxStandIns || count > kMaxStandInWeights) throw Error("{}", problems_.front());
    return float_matrix(tensor, shape.outputs, shape.inputs, [tensor](Range /*rows*/) -> std::vector<float> {
      throw Error("{} cannot be read: it is missing or malformed", tensor);
    });
  }

  Matrix take_floats(const std::string& tensor, MatrixShape shape) {
    return as_floats(scaled(take(tensor, shape), std::nullopt));
  }

  std::shared_ptr<const Model> model_;
  std::unordered_set<const Weight*> claimed_;
  std::vector<std::string> problems_;
  std::unordered_set<std::string> reported_;
  int num_stand_ins_ = 0;
};

}  // namespace

std::unique_ptr<Weights> open_weights(std::shared_ptr<const Model> model) {
  return std::make_unique<GgufWeights>(std::move(model));
}

}  // namespace moraine::gguf
