#include "quantize/modelslim_checkpoint.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "checkpoint/file_names.h"
#include "device/table/devices.h"
#include "quantize/kept_tensors.h"
#include "quantize/modelslim_layer.h"
#include "quantize/new_folder.h"
#include "quantize/smoothing.h"

namespace moraine {
namespace {

namespace fs = std::filesystem;

constexpr int kWeightsPerPiece = 1 << 20;

void copy_between(const fs::path& from, const fs::path& to, const std::string& name) {
  std::error_code failure;
  fs::copy(from / name, to / name, failure);
  if (failure) throw Error("cannot copy {}: {}", (from / name).string(), failure.message());
}

bool serves_tokenizer(std::string_view name) {
  constexpr auto kParts = std::to_array<std::string_view>({"token", "chat_template", "vocab", "merges"});
  return std::ranges::any_of(kParts, [&](std::string_view part) { return name.find(part) != name.npos; });
}

// The tokenizer, templates, licence and lesser configs, but not those of the source's quantisation.
bool is_copied(const std::string& name) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".json", ".jinja", ".model", ".tiktoken", ".txt", "LICENSE", "NOTICE", "_templates"});
  const bool is_replaced =
      name == "config.json" || name == kModelOptConfig || is_weight_file(name) || find_description({name});
  return !is_replaced &&
         std::ranges::any_of(kEndings, [&](std::string_view end) { return name.ends_with(end); });
}

void copy_other_files(const Checkpoint& source, const fs::path& to) {
  for (const bool of_tokenizer : {false, true}) {
    const fs::path& from = of_tokenizer ? source.tokenizer_path() : source.folder;
    for (const std::string& name : list_folder(from)) {
      if (is_copied(name) && serves_tokenizer(name) == of_tokenizer) copy_between(from, to, name);
    }
  }
}

// What it says of the source's quantisation would mislead a loader.
void write_config(const Checkpoint& source, const fs::path& folder) {
  Json config = source.config.json();
  size_t num_erased = 0;
  for (const char* key : {"quantization_config", "compression_config"}) {
    num_erased += config.erase(key);
    if (source.config.has("text_config")) num_erased += config["text_config"].erase(key);
  }
  num_erased == 0 && source.overrides.empty() ? copy_between(source.folder, folder, "config.json")
                                              : write_text(folder / "config.json", to_text(config, 2) + "\n");
}

// A config that names no type leaves it to the weights.
bool runs_in_bf16(const Config& config, const Graph& graph) {
  if (const auto dtype = stated_dtype(config)) return dtype == "bfloat16";
  return std::ranges::any_of(graph.matrices,
                             [](const Matrix& matrix) { return matrix.format.element == Element::bf16; });
}

// The tensors of a checkpoint, and its description.
class Contents {
 public:
  explicit Contents(TypeSummary summary)
      // vllm-ascend looks the head up even where it is tied to the embedding and has no tensor.
      : description_{{"version", "1.0.0"},
                     {"model_quant_type", type_name(summary.type)},
                     {"group_size", summary.group_size},
                     {"lm_head.weight", "FLOAT"}} {}

  void add(const ModelSlimLayer& layer) {
    const Matrix& matrix = layer.source.matrix;
    for (TensorPiece& piece : layer.encode({0, std::min(2, matrix.outputs)})) {
      const bool is_bias = piece.name.ends_with(".bias");
      list({std::move(piece.name), piece.dtype, std::move(piece.shape)},
           is_bias ? LayerType::floats : layer.source.type);
    }
    add_tasks(matrix.outputs, matrix.inputs, [layer](Range outputs) { return layer.encode(outputs); });
  }

  void add(const KeptTensor& tensor) {
    const Tensor layout{tensor.name, tensor.dtype, tensor.shape};
    list({tensor.name, tensor.dtype, tensor.shape}, LayerType::floats);
    add_tasks(layout.all_rows().size(), layout.row_bytes(), [tensor](Range rows) {
      return std::vector{TensorPiece{tensor.name, tensor.dtype, tensor.shape, rows.begin, tensor.read(rows)}};
    });
  }

  std::set<std::string> names() const {
    std::set<std::string> names;
    for (const TensorPiece& tensor : tensors_) names.insert(tensor.name);
    return names;
  }

  // Returns the bytes of the tensors.
  int64_t write(const fs::path& folder, const QuantizeOptions& options, ThreadPool& pool) const {
    write_text(folder / "quant_model_description.json", description_.dump(2) + "\n");
    const TensorWriter writer(folder, "quant_model_weights", tensors_, options.max_shard_bytes);
    Progress progress("writing", std::ssize(tasks_));
    pool.for_each(static_cast<int>(tasks_.size()), [&](int index, int /*thread*/) {
      options.on_step();
      const auto [maker, rows] = tasks_[index];
      for (const TensorPiece& piece : makers_[maker](rows)) writer.write(piece);
      progress.advance();
    });
    return writer.total_bytes();
  }

 private:
  using Maker = std::function<std::vector<TensorPiece>(Range rows)>;

  void list(TensorPiece tensor, LayerType type) {
    description_[tensor.name] = type_name(type);
    tensors_.push_back(std::move(tensor));
  }

  // Rows go in pairs, as four bits are packed.
  void add_tasks(int num_rows, int64_t row_size, Maker maker) {
    const auto step =
        static_cast<int>(round_up(ceil_div<int64_t>(kWeightsPerPiece, std::max<int64_t>(row_size, 1)), 2));
    for (int first = 0; first < num_rows; first += step) {
      tasks_.emplace_back(makers_.size(), Range{first, std::min(first + step, num_rows)});
    }
    makers_.push_back(std::move(maker));
  }

  nlohmann::json description_;  // sorted, because an ordered object searches all its keys at each insertion
  std::vector<TensorPiece> tensors_;
  std::vector<Maker> makers_;
  std::vector<std::pair<size_t, Range>> tasks_;
};

}  // namespace

void write_modelslim(const Checkpoint& checkpoint, const fs::path& destination,
                     const QuantizeOptions& options, ThreadPool& pool) {
  SourceModel source(checkpoint);
  const TypeSummary summary = choose_types(source, options.scheme);
  const int vocab_size = source.model.vocab_size;
  const Windows windows = options.text ? sample_windows(*options.text) : random_windows(vocab_size);
  require_in_vocabulary(windows, vocab_size);

  NewFolder folder(destination);
  copy_other_files(checkpoint, folder.path());

  const std::unique_ptr<Device> device = find_device(options.device.name).open({pool, options.device});
  Statistics statistics = observe_inputs(source, windows, *device, options.on_step);
  const ChangedVectors norms = smooth(source, statistics);
  write_smoothing_factors(source, folder.path());

  const bool is_bf16 = runs_in_bf16(checkpoint.config, source.model.graph);
  Contents contents(summary);
  for (const auto& [name, layer] : source.layers) {
    if (layer.type == LayerType::floats && !layer.is_changed) continue;
    const bool is_observed = layer.input && statistics.contains(*layer.input);
    contents.add(ModelSlimLayer{layer, is_observed ? &statistics.at(*layer.input) : nullptr, is_bf16});
  }
  for (const KeptTensor& tensor : kept_tensors(source, contents.names(), norms)) contents.add(tensor);
  const int64_t bytes = contents.write(folder.path(), options, pool);
  // Last, so that what a kill leaves of the folder is no model to any loader.
  write_config(checkpoint, folder.path());

  const Checkpoint written = open_checkpoint(folder.path());
  build_model(written.config, *open_weights(written)).require_no_problems("the quantised model");
  options.on_step();
  folder.publish();
  log_info("Wrote {}: {} of weights", destination.string(), format_bytes(bytes));
}

}  // namespace moraine
