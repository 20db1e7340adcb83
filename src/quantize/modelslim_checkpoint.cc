#include "quantize/modelslim_checkpoint.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/vectors.h"
#include "checkpoint/file_names.h"
#include "checkpoint/tensor_table.h"
#include "device/table/devices.h"
#include "models/model.h"
#include "quantize/modelslim_layer.h"
#include "quantize/new_folder.h"
#include "quantize/smoothing.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

constexpr int kWeightsPerPiece = 1 << 20;

// A model in which each matrix is one stored layer, and the roles of those. The layers that the graph has
// only in parts are added to `taken_apart`.
Model build_unfused(const Checkpoint& source, Roles& roles, std::vector<Matrix>& taken_apart) {
  const std::unique_ptr<Weights> weights = open_weights(source);
  Model model = build_model(source.config, *weights, [&](std::vector<Matrix> parts, MatrixRole role) {
    for (const Matrix& part : parts) {
      if (part.format.has_scales()) {
        throw Error("{} is quantised already ({} is {}); start from the float model", source.name, part.name,
                    part.scheme);
      }
      roles[part.name] = role;
      if (role == MatrixRole::latent_expansion) taken_apart.push_back(part);
    }
    return parts;
  });
  if (model.encoder || !model.graph.states.empty()) {
    throw Error(
        "moraine quantize cannot write {} models; quantise this one as it loads, with --quantization "
        "w8a8-dynamic or w4a8",
        model.family);
  }
  model.require_no_problems(source.name);
  return model;
}

void copy_between(const fs::path& from, const fs::path& to, const std::string& name) {
  std::error_code failure;
  fs::copy(from / name, to / name, failure);
  if (failure) throw Error("cannot copy {}: {}", (from / name).string(), failure.message());
}

// The tokenizer, templates, licence and lesser configs.
void copy_other_files(const fs::path& from, const fs::path& to) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".json", ".jinja", ".model", ".txt", "LICENSE", "NOTICE", "_templates"});
  for (const std::string& name : list_folder(from)) {
    const bool is_wanted =
        std::ranges::any_of(kEndings, [&](std::string_view end) { return name.ends_with(end); });
    if (!is_wanted || name == "config.json" || is_weight_file(name) || find_description({name})) continue;
    copy_between(from, to, name);
  }
}

std::vector<ModelSlimLayer> layers_of(const Graph& graph, const Roles& roles,
                                      std::span<const LayerType> types, const Statistics& statistics,
                                      const Config& config) {
  const bool runs_in_bf16 = config.get("dtype", config.get<std::string>("torch_dtype", "")) == "bfloat16";
  const int group_size = int4_group_size(graph, roles);
  std::map<MatrixId, const ChannelStatistics*> inputs;
  for (const Node& node : graph.nodes) {
    for (const MatrixId id : matrices_multiplied(node.op)) {
      if (statistics.contains(node.inputs[0])) inputs[id] = &statistics.at(node.inputs[0]);
    }
  }
  std::vector<ModelSlimLayer> layers;
  for (MatrixId id = 0; id < std::ssize(graph.matrices); ++id) {
    const auto role = roles.find(graph.matrices[id].name);
    if (role == roles.end()) continue;  // a part of a layer that was taken apart
    layers.push_back({.matrix = &graph.matrices[id],
                      .type = types[id],
                      .role = role->second,
                      .inputs = inputs[id],
                      .int4_group_size = group_size,
                      .runs_in_bf16 = runs_in_bf16});
  }
  return layers;
}

std::vector<TensorPiece> vector_tensors(const Graph& graph) {
  std::vector<TensorPiece> tensors;
  const auto add = [&](const std::optional<Vector>& vector) {
    if (vector) tensors.push_back({vector->name, DType::f32, {vector->size}, 0, to_bytes(vector->read())});
  };
  const auto add_norm = [&](const std::optional<Norm>& norm) {
    if (!norm) return;
    add(norm->gain);
    add(norm->bias);
  };
  for (const Node& node : graph.nodes) {
    if (const auto* norm = std::get_if<op::AddNorm>(&node.op)) add_norm(norm->norm);
    if (const auto* latent = std::get_if<op::LatentCache>(&node.op)) add_norm(latent->norm);
    if (const auto* route = std::get_if<op::Route>(&node.op)) add(route->bias);
    if (const auto* rope = std::get_if<op::RopeCache>(&node.op)) {
      add_norm(rope->query_norm);
      add_norm(rope->key_norm);
    }
  }
  return tensors;
}

// These are kept as they are. Smoothing changes neither the last norm nor the vocabulary, so they still fit.
std::vector<Tensor> draft_tensors(const Checkpoint& source, const Model& model) {
  const TensorTable table(source.folder);
  std::vector<Tensor> tensors;
  for (const std::string& prefix : model.draft_tensor_prefixes) {
    for (const std::string& name : table.names(prefix)) tensors.push_back(*table.find(name));
  }
  return tensors;
}

// Writes the description. Returns a piece of every tensor that it lists: the vectors, each layer's first
// rows, and no row of those that are `kept`.
std::vector<TensorPiece> describe(const fs::path& folder, const Graph& graph,
                                  std::span<const ModelSlimLayer> layers, std::span<const Tensor> kept,
                                  LayerType scheme) {
  // vllm-ascend looks the head up even where it is tied to the embedding and has no tensor.
  nlohmann::json description = {
      {"version", "1.0.0"},
      {"model_quant_type", type_name(scheme)},
      {"group_size", scheme == LayerType::w4a8_dynamic ? layers[0].int4_group_size : 0},
      {"lm_head.weight", "FLOAT"}};
  std::vector<TensorPiece> tensors = vector_tensors(graph);
  for (const Tensor& tensor : kept) tensors.push_back({tensor.name, tensor.dtype, tensor.shape});
  for (const TensorPiece& tensor : tensors) description[tensor.name] = "FLOAT";
  for (const ModelSlimLayer& layer : layers) {
    for (TensorPiece& piece : layer.encode({0, std::min(2, layer.matrix->outputs)})) {
      description[piece.name] = piece.name.ends_with(".bias") ? "FLOAT" : type_name(layer.type);
      tensors.push_back(std::move(piece));
    }
  }
  write_text(folder / "quant_model_description.json", description.dump(2) + "\n");
  return tensors;
}

void write_layers(const TensorWriter& writer, std::span<const ModelSlimLayer> layers,
                  const std::function<void()>& on_step, ThreadPool& pool) {
  std::vector<std::pair<const ModelSlimLayer*, Range>> tasks;
  for (const ModelSlimLayer& layer : layers) {
    const int outputs = layer.matrix->outputs;
    const int step = round_up(ceil_div(kWeightsPerPiece, layer.matrix->inputs), 2);
    for (int first = 0; first < outputs; first += step) {
      tasks.emplace_back(&layer, Range{first, std::min(first + step, outputs)});
    }
  }
  Progress progress("writing", std::ssize(tasks));
  pool.for_each(static_cast<int>(tasks.size()), [&](int index, int /*thread*/) {
    on_step();
    const auto [layer, outputs] = tasks[index];
    for (const TensorPiece& piece : layer->encode(outputs)) writer.write(piece);
    progress.advance();
  });
}

void copy_tensor(const TensorWriter& writer, const Tensor& tensor, const std::function<void()>& on_step) {
  const int num_rows = tensor.all_rows().size();
  const auto step =
      static_cast<int>(ceil_div<int64_t>(kWeightsPerPiece, std::max<int64_t>(tensor.row_bytes(), 1)));
  for (int first = 0; first < num_rows; first += step) {
    on_step();
    const Range rows{first, std::min(first + step, num_rows)};
    writer.write({tensor.name, tensor.dtype, tensor.shape, first, tensor.read(rows)});
  }
}

}  // namespace

void write_modelslim(const Checkpoint& source, const fs::path& destination, const QuantizeOptions& options,
                     ThreadPool& pool) {
  Roles roles;
  std::vector<Matrix> taken_apart;
  Model model = build_unfused(source, roles, taken_apart);
  Graph& graph = model.graph;
  const std::vector<LayerType> types = choose_types(graph, roles, options.scheme);
  const Windows windows = options.text ? sample_windows(*options.text) : random_windows(model.vocab_size);
  require_in_vocabulary(windows, model.vocab_size);

  NewFolder folder(destination);
  copy_other_files(source.folder, folder.path());

  const std::unique_ptr<Device> device = find_device(options.device.name).open({pool, options.device});
  Statistics statistics = observe_inputs(graph, windows, *device, options.on_step);
  smooth(graph, types, statistics);

  std::vector<ModelSlimLayer> layers = layers_of(graph, roles, types, statistics, source.config);
  for (const Matrix& matrix : taken_apart) {
    layers.push_back({.matrix = &matrix, .role = roles.at(matrix.name)});
  }
  const std::vector<Tensor> kept = draft_tensors(source, model);
  const std::vector<TensorPiece> openings = describe(folder.path(), graph, layers, kept, options.scheme);
  const TensorWriter writer(folder.path(), "quant_model_weights", openings, options.max_shard_bytes);
  for (const TensorPiece& piece : openings) writer.write(piece);
  write_layers(writer, layers, options.on_step, pool);
  for (const Tensor& tensor : kept) copy_tensor(writer, tensor, options.on_step);
  // Last, so that what a kill leaves of the folder is no model to any loader.
  copy_between(source.folder, folder.path(), "config.json");

  // A weight that the model has and this writer does not know must not go missing in silence.
  const Checkpoint written = open_checkpoint(folder.path());
  build_model(written.config, *open_weights(written)).require_no_problems("the quantised model");
  options.on_step();
  folder.publish();
  log_info("Wrote {}: {} of weights", destination.string(), format_bytes(writer.total_bytes()));
}

}  // namespace moraine
