#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/gguf.h"
#include "base/json.h"
#include "checkpoint/file_names.h"
#include "checkpoint/overrides.h"
#include "checkpoint/safetensors.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "engine/options.h"
#include "image/decode.h"
#include "image/image.h"
#include "image/settings.h"
#include "platform/mc2_limits.h"
#include "platform/size_estimate.h"
#include "support/paths.h"
#include "targets.h"

namespace moraine::fuzz {
namespace {

namespace fs = std::filesystem;

void run_json(std::string_view input) {
  const testing::TempDir dir;
  const Json json = read_json(dir.write("a.json", input));
  require(parse_json(to_text(json), "it") == json, "a value can be written and read again");
}

// The header, a line feed, and the data.
void run_safetensors(std::string_view input) {
  const uint64_t header_bytes = std::min(input.find('\n'), input.size());
  std::string file(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes);
  // Where the first line is empty, the length is the input's own.
  file = header_bytes == 0 && !input.empty() ? std::string(input.substr(1)) : file.append(input);
  const testing::TempDir dir;
  size_t num_bytes = 0;
  for (const Tensor& tensor : read_safetensors(dir.write("model.safetensors", file))) {
    num_bytes += tensor.read(tensor.all_rows()).size();
  }
  require(num_bytes < file.size(), "the tensors lie apart, inside the file");
}

constexpr std::array kCheckpointFiles = {
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "hf_quant_config.json",
    "quantize_config.json",
    "quant_model_description.json",
    "quant_model_description_w8a8.json",
    "quant_model_description_w8a16.json",
    "quant_model_description_w4a8_dynamic.json",
    "quant_model_description_w8a8_dynamic.json",
    "model.safetensors.index.json",
    "quant_model_weights.safetensors.index.json",
    "quant_model_weight_w8a8_dynamic.safetensors.index.json",
};

const std::vector<fs::path>& fixture_models() {
  static const std::vector<fs::path> folders = [] {
    std::vector<fs::path> all;
    for (const char* kind : {"models", "quantized", "writers", "vision", "drafting", "msmodelslim"}) {
      std::ranges::copy(fixtures_in(kind), std::back_inserter(all));
    }
    return all;
  }();
  return folders;
}

// The files, with the number of the fixture whose weights lie beside them, and bits for the flags.
Seeds checkpoint_seeds() {
  Seeds seeds;
  for (const fs::path& folder : fixture_models()) {
    Json files = bundle(folder, kCheckpointFiles);
    files["weights"] = seeds.size();
    files["flags"] = 0;
    seeds.push_back(to_text(files));
  }
  for (const char* more :
       {R"({"overrides": {"rms_norm_eps": 0.5, "rope_scaling": null}})",
        R"({"hf_quant_config.json": {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm*"]}}})",
        R"({"quantize_config.json": {"bits": 4, "group_size": 32, "desc_act": false, "sym": true}})"}) {
    Json files = parse_json(seeds[0], "a seed");
    files.update(parse_json(more, "a seed"));
    seeds.push_back(to_text(files));
  }
  return seeds;
}

void check_indexes(const fs::path& folder) {
  for (const std::string& name : list_folder(folder)) {
    if (!is_index(name)) continue;
    for (const auto& [tensor, shard] : read_index(folder / name)) {
      require((folder / shard).lexically_normal().string().starts_with(folder.string()),
              "an index names files in its own folder");
    }
  }
}

// As `plan` does.
void plan_for(const Config& config, const EngineOptions& options) {
  const StepRules rules = step_rules(guess_model_shape(config), options);
  rules.describe_dispatch();
  hccl_buffsize_mb(rules.dispatch, rules.model);
  estimate_sizes(config, rules.dispatch.layout);
}

// As `inspect` does, and then a row of each matrix, as loading would.
void inspect_model(const Checkpoint& checkpoint, const EngineOptions& options) {
  const Model model = open_model(checkpoint, options);
  require(weight_bytes(model) > 0 && cache_bytes_per_token(model, options) >= 0, "sizes do not overflow");
  if (!model.problems.empty() || options.model.dummy_weights) return;
  for (const Matrix& matrix : model.graph.matrices) {
    require(std::ssize(matrix.read({matrix.outputs - 1, matrix.outputs}).values) ==
                matrix.format.value_bytes(matrix.inputs),
            "a row has a value for each input");
  }
  if (model.encoder) read_image_settings(checkpoint).fit({640, 480});
}

void run_checkpoint(std::string_view input) {
  const Config files = Config::parse(input, "the input");
  const testing::TempDir dir;
  write_bundle(files.json(), kCheckpointFiles, dir.path());
  check_indexes(dir.path());
  const fs::path& source = fixture_models()[files.get("weights", 0) % fixture_models().size()];
  for (const fs::path& file : fs::directory_iterator(source)) {
    if (file.extension() == ".safetensors") create_symlink(file, dir.path() / file.filename());
  }

  const auto flag = [flags = files.get("flags", 0)](int bit) { return (flags >> bit & 1) != 0; };
  EngineOptions options{.model = {.quantization = flag(0) ? "w4a8" : "", .dummy_weights = flag(1)}};
  options.parallel.layout = {.tensor = flag(2) ? 2 : 1, .expert_parallel = flag(3)};
  if (flag(4)) options.speculation = {.method = Speculation::Method::mtp};
  if (flag(5)) options.parallel.platform = "a3";
  Checkpoint checkpoint = open_checkpoint(dir.path());
  if (files.has("overrides")) override_config(checkpoint, to_text(files.get<Config>("overrides").json()));
  flag(6) ? plan_for(checkpoint.config, options) : inspect_model(checkpoint, options);
}

std::vector<std::string> files_under(const fs::path& folder, std::string_view extension) {
  std::vector<std::string> names;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    if (file.extension() == extension && file.stem() != "expected") {
      names.push_back(file.lexically_relative(folder));
    }
  }
  std::ranges::sort(names);
  return names;
}

// The JSON files of a fixture and of its modules, with its number and bits for the flags.
Seeds sentence_transformer_seeds() {
  Seeds seeds;
  for (const fs::path& folder : fixtures_in("pooling")) {
    Json files = {{"weights", seeds.size()}, {"flags", 0}};
    for (const std::string& name : files_under(folder, ".json")) files[name] = read_json(folder / name);
    seeds.push_back(to_text(files));
  }
  return seeds;
}

void run_sentence_transformer(std::string_view input) {
  static const std::vector<fs::path> sources = fixtures_in("pooling");
  const Config files = Config::parse(input, "the input");
  const fs::path& source = sources[files.get("weights", 0) % sources.size()];
  const testing::TempDir dir;
  for (const std::string& name : files_under(source, ".json")) {
    if (files.has(name)) dir.write(name, to_text(files.json()[name]));
  }
  for (const std::string& name : files_under(source, ".safetensors")) {
    create_directories((dir.path() / name).parent_path());
    create_symlink(source / name, dir.path() / name);
  }

  const auto flag = [flags = files.get("flags", 0)](int bit) { return (flags >> bit & 1) != 0; };
  EngineOptions options{.model = {.quantization = flag(0) ? "w8a8-dynamic" : "", .dummy_weights = flag(1)}};
  if (flag(2)) options.model.pooling.task = flag(3) ? PoolingTask::embed : PoolingTask::score;
  inspect_model(open_checkpoint(dir.path()), options);
}

// An adapter's config and the header of its weights, with the number of the fixture whose data follow that.
Seeds adapter_seeds() {
  Seeds seeds;
  for (const fs::path& folder : fixtures_in("lora")) {
    const std::string weights = read_text(folder / kAdapterWeights);
    const int64_t header_end =
        std::ranges::min(read_safetensors(folder / kAdapterWeights), {}, &Tensor::offset).offset;
    seeds.push_back(to_text(Json{{"config", read_json(folder / kAdapterConfig)},
                                 {"header", parse_json(weights.substr(8, header_end - 8), "the header")},
                                 {"data", seeds.size()}}));
  }
  return seeds;
}

void run_adapter(std::string_view input) {
  static const std::vector<fs::path> sources = fixtures_in("lora");
  const Config files = Config::parse(input, "the input");
  const fs::path& source = sources[files.get("data", 0) % sources.size()];
  const std::string stored = read_text(source / kAdapterWeights);
  uint64_t stored_header_bytes = 0;
  stored.copy(reinterpret_cast<char*>(&stored_header_bytes), sizeof stored_header_bytes);
  const std::string header = to_text(files.get<Config>("header").json());
  const uint64_t header_bytes = header.size();

  const testing::TempDir dir;
  dir.write(kAdapterConfig, to_text(files.get<Config>("config").json()));
  dir.write(kAdapterWeights, std::string(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes) +
                                 header + stored.substr(sizeof header_bytes + stored_header_bytes));
  const auto base = Config::read(source / "expected.json").get<std::string>("base");
  const Model model = open_model(open_checkpoint(testing::fixture("models/" + base)),
                                 {.model = {.lora_modules = {{"tuned", dir.path()}}}});
  require(lora_bytes(model.graph) > 0, "an adapter changes something");
  for (const Node& node : model.graph.nodes) {
    const auto* lora = std::get_if<op::Lora>(&node.op);
    for (const LoraTerm& term : lora != nullptr ? lora->terms.back() : std::vector<LoraTerm>()) {
      for (const Matrix& factor : {term.a, term.b}) factor.read({0, factor.outputs});
    }
  }
}

// The number of a fixture, bits for the flags, and a header. The fixture's data follow that, and an encoder
// has its model beside it.
const std::vector<fs::path>& gguf_fixtures() {
  static const std::vector<fs::path> files = [] {
    std::vector<fs::path> all;
    for (const fs::path& folder : fixtures_in("gguf")) {
      std::ranges::copy_if(fixtures_in(folder.string()), std::back_inserter(all), is_gguf_file);
    }
    return all;
  }();
  return files;
}

Seeds gguf_seeds() {
  Seeds seeds;
  for (const fs::path& file : gguf_fixtures()) {
    const int64_t header_bytes = std::ranges::min(GgufFile(file).tensors(), {}, &GgufTensor::offset).offset;
    seeds.push_back(std::string{static_cast<char>(seeds.size()), 0} +
                    read_text(file).substr(0, header_bytes));
  }
  return seeds;
}

void run_gguf(std::string_view input) {
  if (input.size() < 2) throw Error("there is no header");
  const fs::path& source = gguf_fixtures()[static_cast<uint8_t>(input[0]) % gguf_fixtures().size()];
  const testing::TempDir dir;
  for (const fs::path& file : fs::directory_iterator(source.parent_path())) {
    if (file != source) create_symlink(file, dir.path() / file.filename());
  }
  dir.write(source.filename().string(), read_text(source).replace(0, input.size() - 2, input.substr(2)));

  const auto flag = [&](int bit) { return (input[1] >> bit & 1) != 0; };
  EngineOptions options{
      .model = {.dtype = flag(1) ? "float32" : "auto", .quantization = flag(0) ? "w4a8" : ""}};
  options.parallel.layout = {.tensor = flag(2) ? 2 : 1, .expert_parallel = flag(3)};
  if (flag(4)) options.speculation = {.method = Speculation::Method::mtp};
  inspect_model(open_checkpoint(dir.path()), options);
}

Seeds image_seeds() {
  Seeds seeds;
  for (const fs::path& file : fixtures_in("images")) {
    if (file.extension() != ".json") seeds.push_back(read_text(file));
  }
  return seeds;
}

void run_image(std::string_view input) {
  constexpr int64_t kMaxQuickPixels = 1 << 18;
  const int64_t area = measure_image(input).area();
  if (area > kMaxQuickPixels) return;
  Bitmap bitmap = decode_image(input);
  require(bitmap.size.area() == area, "an image has the size that it was admitted with");
  make_image(std::move(bitmap), {.min_pixels = 28 * 28, .max_pixels = 56 * 56});
}

}  // namespace

const Target json_target{"json", run_json, [] { return seed_lines("schemas.txt"); }};
const Target safetensors_target{"safetensors", run_safetensors, [] { return seed_lines("safetensors.txt"); }};
const Target adapter_target{"adapter", run_adapter, adapter_seeds};
const Target checkpoint_target{"checkpoint", run_checkpoint, checkpoint_seeds};
const Target sentence_transformer_target{"sentence_transformer", run_sentence_transformer,
                                         sentence_transformer_seeds};
const Target gguf_target{"gguf", run_gguf, gguf_seeds};
const Target image_target{"image", run_image, image_seeds};

}  // namespace moraine::fuzz
