#include "quantize/source_model.h"

#include <algorithm>

#include "base/error.h"

namespace moraine {
namespace {

// A matrix that still reads through this has had nothing done to its rows.
struct StoredReader {
  std::function<MatrixRows(Range)> read;

  MatrixRows operator()(Range rows) const { return read(rows); }
};

// Notes what a model asks for, as it is stored. Its graph may have that cut up or in another order.
class RecordedWeights final : public StoredWeights {
 public:
  explicit RecordedWeights(const Checkpoint& checkpoint)
      : StoredWeights(checkpoint, TensorTable(checkpoint.folder)) {}

  Matrix matrix(const std::string& prefix, MatrixShape shape) override {
    return record(StoredWeights::matrix(prefix, shape), false);
  }

  Matrix bare_matrix(const std::string& tensor, MatrixShape shape) override {
    return record(StoredWeights::bare_matrix(tensor, shape), true);
  }

  Matrix stacked_matrix(const std::string& tensor, int index, int count, MatrixShape shape) override {
    stacks.insert(tensor);
    return StoredWeights::stacked_matrix(tensor, index, count, shape);
  }

  SourceLayers layers;
  std::set<std::string> stacks;

 private:
  Matrix record(Matrix matrix, bool is_bare) {
    layers.try_emplace(matrix.name, SourceLayer{.matrix = matrix, .is_bare = is_bare});
    matrix.read = StoredReader{std::move(matrix.read)};
    return matrix;
  }
};

// The others were fitted to their own steps by calibration, which a second rounding would undo.
bool can_be_source(const Matrix& matrix) {
  const std::string& scheme = matrix.scheme;
  return matrix.format.input.kind == InputQuantization::Kind::none && !matrix.format.input.order &&
         !scheme.starts_with("AWQ") && !scheme.starts_with("GPTQ") && scheme != "NVFP4";
}

// Moves the layers that the graph multiplies by, other than head by head, out of `stored`.
SourceLayers place_in_graph(const Graph& graph, SourceLayers& stored) {
  SourceLayers layers;
  for (const Node& node : graph.nodes) {
    if (std::holds_alternative<op::HeadLinear>(node.op)) continue;
    for (const MatrixId id : matrices_multiplied(node.op)) {
      const Matrix& matrix = graph.matrices[id];
      const bool is_first_use = layers.insert(stored.extract(matrix.name)).inserted;
      const auto found = layers.find(matrix.name);
      if (found == layers.end()) continue;
      SourceLayer& layer = found->second;
      layer.is_as_stored = is_first_use && matrix.read.target<StoredReader>() != nullptr;
      const bool has_one_input =
          matrix.inputs == layer.matrix.inputs && (is_first_use || layer.input == node.inputs[0]);
      layer.input = has_one_input ? std::optional(node.inputs[0]) : std::nullopt;
    }
  }
  return layers;
}

}  // namespace

// vLLM joins an indexer's keys to its float weights_proj, and looks for no scales of theirs.
bool SourceLayer::can_be_quantized() const {
  return !is_bare && !stays_float(role) && !is_head(role) && role != MatrixRole::embedding &&
         !matrix.name.ends_with(".indexer.wk");
}

bool SourceLayer::keeps_codes() const {
  const auto span_of = [&](int size) { return size == 0 ? matrix.inputs : size; };
  return type == LayerType::w4a8_dynamic && matrix.format.element == Element::int4 &&
         !matrix.format.has_offsets && span_of(matrix.format.group_size) == span_of(group_size);
}

SourceModel::SourceModel(const Checkpoint& checkpoint) {
  if (const auto pooling = read_pooling_config(checkpoint); pooling && !pooling->scores_by_logits()) {
    throw Error(
        "{} embeds or scores, and only models that generate are written; serve it with --quantization",
        checkpoint.name);
  }
  auto recorded = std::make_unique<RecordedWeights>(checkpoint);
  model = build_model(checkpoint.config, *recorded, [&](std::vector<Matrix> parts, MatrixRole role) {
    for (const Matrix& part : parts) {
      if (!can_be_source(part)) {
        throw Error("{} is quantised already ({} is {}); start from the model as its makers published it",
                    checkpoint.name, part.name, part.scheme);
      }
      // An expert from a stack has the name under which the model would look for it by itself.
      if (role == MatrixRole::expert_input || role == MatrixRole::expert_output) {
        recorded->layers.try_emplace(part.name, SourceLayer{.matrix = part, .is_changed = true});
      }
      if (const auto layer = recorded->layers.find(part.name); layer != recorded->layers.end()) {
        layer->second.role = role;
      }
    }
    return parts;
  });
  model.require_no_problems(checkpoint.name);
  if (std::ranges::any_of(model.graph.caches,
                          [](const CacheSpec& cache) { return cache.int8.has_value(); })) {
    throw Error(
        "{} is quantised already (its cache is int8); start from the model as its makers published it",
        checkpoint.name);
  }
  layers = place_in_graph(model.graph, recorded->layers);
  stacks = recorded->stacks;
  weights = std::move(recorded);
}

SourceLayer* SourceModel::layer_of(MatrixId id) {
  const auto found = layers.find(model.graph.matrices[id].name);
  return found == layers.end() ? nullptr : &found->second;
}

std::string_view block_of(std::string_view layer) {
  const size_t after_number = layer.find('.', layer.find_first_of("0123456789"));
  return after_number == std::string_view::npos ? layer : layer.substr(0, layer.find('.', after_number + 1));
}

}  // namespace moraine
