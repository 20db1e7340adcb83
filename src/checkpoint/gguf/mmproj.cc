#include "checkpoint/gguf/mmproj.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/parts.h"
#include "checkpoint/gguf/translation.h"

namespace moraine::gguf {
namespace {

namespace fs = std::filesystem;

// The converter drops the bounds of an image's area. These are those of Qwen's releases.
constexpr int kUsualMinPixels = 1 << 16;
constexpr int kUsualMaxPixels = 1 << 24;
constexpr int kMaxEncoderDepth = 1024;

// The file has a convolution for each of the two frames that a patch spans.
void join_frames(Translation& translation, const Place& place, int width) {
  const Weight first = translation.get("v.patch_embd.weight");
  const Weight second = translation.get("v.patch_embd.weight.1");
  const int side = first.matrix.inputs;
  for (const Weight* frame : {&first, &second}) {
    const Matrix& matrix = frame->matrix;
    if (frame->read_integers || side > 256 || matrix.inputs != side ||
        matrix.outputs != int64_t{width} * 3 * side) {
      Place::refuse_shape(*frame);
    }
  }
  const auto read = [first, second, side](Range range) {
    const std::array frames = {read_floats(scaled(first.matrix, std::nullopt), range * 3 * side),
                               read_floats(scaled(second.matrix, std::nullopt), range * 3 * side)};
    std::vector<float> joined;
    for (int at = 0; at < std::ssize(frames[0]); at += side * side) {
      for (const auto& frame : frames) joined.insert(joined.end(), &frame[at], &frame[at] + side * side);
    }
    return joined;
  };
  place.drop("v.patch_embd.weight");
  place.drop("v.patch_embd.weight.1");
  place.put("v.patch_embd.weight",
            {float_matrix(first.matrix.name, width, 6 * side * side, read), first.file});
}

void rename_encoder(Translation& translation, int depth, const std::vector<int>& deepstack_blocks) {
  const Place root(translation, "", "model.visual.");
  join_frames(translation, root, translation.metadata.size("vision.embedding_length"));
  root.rename({{"v.patch_embd", "patch_embed.proj"},
               {"v.position_embd", "pos_embed"},
               {"v.post_ln", "merger.norm"},
               {"mm.0", "merger.linear_fc1"},
               {"mm.2", "merger.linear_fc2"}});
  for (int i = 0; i < depth; ++i) {
    Place(translation, fmt::format("v.blk.{}.", i), fmt::format("model.visual.blocks.{}.", i))
        .rename({{"ln1", "norm1"},
                 {"ln2", "norm2"},
                 {"attn_qkv", "attn.qkv"},
                 {"attn_out", "attn.proj"},
                 {"ffn_up", "mlp.linear_fc1"},
                 {"ffn_down", "mlp.linear_fc2"}});
  }
  for (size_t i = 0; i < deepstack_blocks.size(); ++i) {
    Place(translation, fmt::format("v.deepstack.{}.", deepstack_blocks[i]),
          fmt::format("model.visual.deepstack_merger_list.{}.", i))
        .rename({{"norm", "norm"}, {"fc1", "linear_fc1"}, {"fc2", "linear_fc2"}});
  }
}

Config image_processor(Metadata& metadata) {
  Json settings = {{"patch_size", metadata.size("vision.patch_size")},
                   {"merge_size", metadata.size("vision.spatial_merge_size", 2)},
                   {"temporal_patch_size", 2},
                   {"min_pixels", metadata.number("vision.image_min_pixels", kUsualMinPixels)},
                   {"max_pixels", metadata.number("vision.image_max_pixels", kUsualMaxPixels)}};
  for (const std::string key : {"image_mean", "image_std"}) {
    settings[key] = metadata.file().get<std::vector<double>>("clip.vision." + key);
    metadata.ignore({"vision." + key});
  }
  return Config::parse(to_text(settings), metadata.file().path());
}

std::string model_name(const GgufFile& file) {
  return std::string(file.get<std::string_view>("general.name", ""));
}

// Encoders of the right shape may still be another model's, as those of Qwen3.5 and Qwen3.6 are.
bool holds_no_other_model(const fs::path& folder, const std::string& name, bool with_subfolders) {
  std::vector<fs::path> models = models_in(folder);
  if (with_subfolders) {
    for (const std::string& entry : list_folder(folder)) {
      std::ranges::copy(models_in(folder / entry), std::back_inserter(models));
    }
  }
  return std::ranges::all_of(models, [&](const fs::path& file) {
    try {
      return model_name(GgufFile(file)) == name;
    } catch (const Error&) {
      return false;
    }
  });
}

}  // namespace

void add_mmproj(const fs::path& mmproj, const GgufFile& text, Json& config, Model& model) {
  const GgufFile file(mmproj);
  if (file.get<std::string_view>("clip.projector_type", "") != "qwen3vl_merger") {
    throw Error(
        "{} is not the mmproj file of Qwen3-VL, Qwen3.5 or Qwen4, the only encoders that moraine runs",
        mmproj.string());
  }
  Translation translation({&file, 1}, "clip.");
  Metadata& metadata = translation.metadata;
  const int depth = std::min(metadata.size("vision.block_count"), kMaxEncoderDepth + 1);
  std::vector<int> deepstack_blocks;
  for (int i = 0; const int64_t is_listed : metadata.integers("vision.is_deepstack_layers")) {
    if (is_listed != 0 && i < depth) deepstack_blocks.push_back(i);
    ++i;
  }
  const std::string architecture(text.get<std::string_view>("general.architecture"));
  const int64_t num_features = std::ssize(deepstack_blocks);
  if (metadata.size("vision.projection_dim") != config["hidden_size"] ||
      num_features != text.get(architecture + ".n_deepstack_layers",
                               architecture.starts_with("qwen3vl") ? num_features : 0)) {
    throw Error("{} is the encoder of another model than {}; download the one that was published with it",
                mmproj.string(), text.path().string());
  }
  translation.config = {
      {"depth", depth},
      {"deepstack_visual_indexes", deepstack_blocks},
      {"spatial_merge_size", metadata.size("vision.spatial_merge_size", 2)},
      {"num_position_embeddings", translation.get("v.position_embd.weight").matrix.outputs}};
  translation.copy({{"hidden_size", "vision.embedding_length"},
                    {"intermediate_size", "vision.feed_forward_length"},
                    {"num_heads", "vision.attention.head_count"},
                    {"patch_size", "vision.patch_size"},
                    {"out_hidden_size", "vision.projection_dim"}});
  metadata.require("has_vision_encoder", 1);
  metadata.require("use_gelu", 1);
  // The epsilon there is the language model's, which the encoder does not use.
  metadata.ignore({"projector_type", "vision.image_size", "vision.attention.layer_norm_epsilon"});
  model.image_processor = image_processor(metadata);
  rename_encoder(translation, depth, deepstack_blocks);
  config["vision_config"] = translation.config;
  model.mmproj = mmproj;
  model.files.push_back(file.file());
  std::move(translation).finish(model);
}

fs::path find_mmproj(const GgufFile& text, const Json& config) {
  fs::path folder = text.path().parent_path();
  // Publishers put large types in folders of their own, and the encoder beside those.
  const bool looks_above = mmproj_files_in(folder).empty();
  if (looks_above) folder = absolute(text.path()).lexically_normal().parent_path().parent_path();

  std::map<std::string, std::vector<fs::path>> by_name;
  std::vector<std::string> failures;
  for (const fs::path& file : mmproj_files_in(folder)) {
    try {
      Json scratch_config = config;
      Model scratch;
      add_mmproj(file, text, scratch_config, scratch);
      by_name[model_name(GgufFile(file))].push_back(file);
    } catch (const Error& error) {
      if (!looks_above) failures.emplace_back(error.what());
    }
  }
  if (by_name.empty()) {
    for (const std::string& failure : failures) log_warning("The model will read no images: {}", failure);
    return {};
  }
  const std::string name = model_name(text);
  const bool is_named = !name.empty() && by_name.contains(name);
  if (!is_named && (by_name.size() > 1 || !holds_no_other_model(folder, name, looks_above))) {
    log_warning("{} may be another model's encoder; to read images, name the right file with --mmproj",
                by_name.begin()->second[0].string());
    return {};
  }
  // One encoder in several types. The largest has lost the least.
  const fs::path chosen = std::ranges::max(is_named ? by_name[name] : by_name.begin()->second, {},
                                           [](const fs::path& file) { return file_size(file); });
  log_info("The vision encoder is {}", chosen.string());
  return chosen;
}

}  // namespace moraine::gguf
