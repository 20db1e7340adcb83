#include <gmock/gmock.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <fstream>
#include <numeric>

#include "base/file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/safetensors.h"
#include "graph/producer.h"
#include "models/model.h"
#include "quantize/modelslim_checkpoint.h"
#include "quantize/new_folder.h"
#include "quantize/smoothing.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/paths.h"
#include "tiny_models.h"

namespace moraine::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

Model open_model(const Checkpoint& checkpoint, const Recipe& recipe = as_stored) {
  Model model = build_model(checkpoint.config, *open_weights(checkpoint), recipe);
  model.require_no_problems(checkpoint.name);
  return model;
}

std::vector<Matrix> unfused(std::vector<Matrix> parts, MatrixRole /*role*/) { return parts; }

std::vector<float> logits(const Graph& graph) {
  return run_reference(graph, random_text(100, 1, 24, 1)[0])[0];
}

Statistics observe(const Graph& graph, const Windows& windows) {
  ThreadPool pool(1);
  return observe_inputs(graph, windows, *open_cpu(pool), [] {});
}

class EveryFamily : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, EveryFamily, ::testing::ValuesIn(tiny_model_names()));

void expect_sections_to_see_the_whole(const Checkpoint& checkpoint) {
  Graph graph = open_model(checkpoint, unfused).graph;
  const Windows text = {random_text(100, 1, 20, 1)[0], random_text(100, 1, 7, 2)[0]};
  const Statistics statistics = observe(graph, text);
  ASSERT_GE(statistics.size(), 3 * graph.caches.size());

  graph.results.clear();
  for (const auto& [value, channels] : statistics) graph.results.push_back({"", value});
  const std::vector<std::vector<float>> first = run_reference(graph, text[0]);
  const std::vector<std::vector<float>> second = run_reference(graph, text[1]);
  for (size_t i = 0; i < graph.results.size(); ++i) {
    std::vector<float> rows = first[i];
    rows.insert(rows.end(), second[i].begin(), second[i].end());
    const size_t width = graph.type(graph.results[i].value).width;
    ChannelStatistics expected{std::vector<float>(width), std::vector<float>(width),
                               std::vector<float>(width)};
    for (size_t at = 0; at < rows.size(); ++at) {
      expected.lowest[at % width] = std::min(expected.lowest[at % width], rows[at]);
      expected.highest[at % width] = std::max(expected.highest[at % width], rows[at]);
      expected.mean_square[at % width] += rows[at] * rows[at] / 27;
    }
    const ChannelStatistics& actual = statistics.at(graph.results[i].value);
    EXPECT_LT(relative_error(actual.lowest, expected.lowest), 1e-8);
    EXPECT_LT(relative_error(actual.highest, expected.highest), 1e-8);
    EXPECT_LT(relative_error(actual.mean_square, expected.mean_square), 1e-8);
  }
}

TEST_P(EveryFamily, CalibratingInSectionsSeesWhatTheWholeModelComputes) {
  expect_sections_to_see_the_whole(tiny_checkpoint(GetParam()));
}

TEST(Calibrating, ALanguageModelWithNamedInputsHasItsPlainPositions) {
  expect_sections_to_see_the_whole(open_checkpoint(fixture("vision/qwen3-vl")));
}

TEST_P(EveryFamily, SmoothingKeepsTheLogitsAndTheStatisticsTrue) {
  const Graph original = open_model(tiny_checkpoint(GetParam()), unfused).graph;
  const Windows text = random_text(100, 1, 16, 2);
  const Statistics before = observe(original, text);
  Statistics statistics = before;
  Graph smoothed = original;
  smooth(smoothed, std::vector(original.matrices.size(), LayerType::w8a8), statistics);

  EXPECT_LT(relative_error(logits(smoothed), logits(original)), 1e-8);
  for (const auto& [value, channels] : observe(smoothed, text)) {
    EXPECT_LT(relative_error(statistics.at(value).highest, channels.highest), 1e-8);
    EXPECT_LT(relative_error(statistics.at(value).mean_square, channels.mean_square), 1e-8);
    // Latent attention's values have no layer of their own for the factors to go into.
    const bool has_source =
        !holds_alternative<op::HeadLinear>(original.nodes[producer_of(original, value)].op);
    EXPECT_EQ(relative_error(before.at(value).highest, channels.highest) > 1e-4, has_source);
  }
}

class Quantize : public ::testing::Test {
 protected:
  Checkpoint llama(float outlier = 1) {
    const fs::path folder = sources_.path() / std::to_string(outlier);
    write_llama(folder, outlier);
    return open_checkpoint(folder);
  }

  // Replaces the result of the call before.
  Checkpoint quantize(const Checkpoint& source, QuantizeOptions options) {
    remove_all(out());
    if (!options.text) options.text = random_text(100, 4, 64, 2);
    write_modelslim(source, out(), options, pool_);
    return open_checkpoint(out());
  }

  double logit_error(const Checkpoint& source, LayerType scheme) {
    return relative_error(logits(open_model(quantize(source, {scheme})).graph),
                          logits(open_model(source).graph));
  }

  fs::path out() const { return results_.path() / "out"; }
  Config description() const { return Config::read(out() / "quant_model_description.json"); }
  std::string type_of(const std::string& layer) const {
    return description().get<std::string>(layer + ".weight");
  }

  // By what follows the layer's prefix.
  std::map<std::string, Tensor> tensors_of(const std::string& layer) const {
    std::map<std::string, Tensor> tensors;
    for (const Tensor& tensor : read_safetensors(out() / "quant_model_weights.safetensors")) {
      if (tensor.name.starts_with(layer + ".")) tensors[tensor.name.substr(layer.size() + 1)] = tensor;
    }
    return tensors;
  }

  std::vector<std::string> layout_of(const std::string& layer) const {
    std::vector<std::string> lines;
    for (const auto& [name, tensor] : tensors_of(layer)) {
      EXPECT_EQ(tensor.offset % dtype_bytes(tensor.dtype), 0);
      std::string& line = lines.emplace_back(fmt::format("{} {}", name, dtype_name(tensor.dtype)));
      for (const int64_t size : tensor.shape) line += fmt::format(" {}", size);
      line += " " + description().get<std::string>(tensor.name);
    }
    return lines;
  }

  TempDir sources_;
  TempDir results_;
  ThreadPool pool_{2};
};

// A layer's error is about 1e-4 in 8 bits and 7e-3 in 4, and a misplaced scale or name gives about 1.
TEST_F(Quantize, EveryFamilyStaysCloseInEightBits) {
  for (const std::string& name : tiny_model_names()) {
    EXPECT_LT(logit_error(tiny_checkpoint(name), LayerType::w8a8_dynamic), 0.02) << name;
    EXPECT_LT(logit_error(tiny_checkpoint(name), LayerType::w8a8), 0.02) << name;
  }
}

TEST_F(Quantize, OutlierChannelsDoLittleHarm) {
  for (const LayerType scheme : {LayerType::w8a8, LayerType::w8a8_dynamic}) {
    EXPECT_LT(logit_error(llama(30), scheme), 0.01);
  }
  EXPECT_LT(logit_error(llama(1), LayerType::w4a8_dynamic), 0.05);
  EXPECT_LT(logit_error(llama(8), LayerType::w4a8_dynamic), 0.1);
}

TEST_F(Quantize, StaticLayersHaveModelSlimsTensors) {
  quantize(llama(), {LayerType::w8a8});
  EXPECT_THAT(layout_of("model.layers.1.self_attn.k_proj"),
              ElementsAre("bias F32 16 FLOAT", "deq_scale I64 16 W8A8", "input_offset F32 1 W8A8",
                          "input_scale F32 1 W8A8", "quant_bias I32 16 W8A8", "weight I8 16 32 W8A8"));
  EXPECT_THAT(layout_of("model.layers.1.mlp.down_proj"),
              ElementsAre("bias F32 32 FLOAT", "weight I8 32 64 W8A8_DYNAMIC",
                          "weight_offset F32 32 1 W8A8_DYNAMIC", "weight_scale F32 32 1 W8A8_DYNAMIC"));
  for (const char* tensor : {"input_scale", "input_offset"}) {
    EXPECT_EQ(tensors_of("model.layers.1.self_attn.q_proj")[tensor].read(Range{0, 1}),
              tensors_of("model.layers.1.self_attn.v_proj")[tensor].read(Range{0, 1}));
  }
  EXPECT_EQ(type_of("lm_head"), "FLOAT");

  quantize(tiny_checkpoint("qwen3"), {LayerType::w8a8});
  EXPECT_EQ(tensors_of("model.layers.0.mlp.up_proj")["deq_scale"].dtype, DType::f32);
  EXPECT_THAT(layout_of("model.embed_tokens"), ElementsAre("weight BF16 331 70 FLOAT"));
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"}) {
    EXPECT_EQ(read_text(out() / name), read_text(fixture("models/qwen3") / name));
  }
}

TEST_F(Quantize, ExpertsAreDynamicAndStoredOneByOne) {
  quantize(tiny_checkpoint("qwen3-moe-stacked"), {LayerType::w8a8});
  EXPECT_EQ(type_of("model.layers.1.mlp.experts.4.up_proj"), "W8A8_DYNAMIC");
  EXPECT_EQ(type_of("model.layers.1.mlp.gate"), "FLOAT");
  quantize(tiny_checkpoint("granite-moe"), {LayerType::w8a8});
  EXPECT_EQ(type_of("model.layers.1.block_sparse_moe.experts.6.w3"), "W8A8_DYNAMIC");
}

TEST_F(Quantize, LatentAttentionKeepsItsExpansionFloatAndWhole) {
  quantize(tiny_checkpoint("deepseek-v3"), {LayerType::w8a8});
  EXPECT_THAT(layout_of("model.layers.1.self_attn.kv_b_proj"), ElementsAre("weight BF16 120 19 FLOAT"));
  EXPECT_EQ(tensors_of("model.layers.1.self_attn.q_a_proj")["input_scale"].read(Range{0, 1}),
            tensors_of("model.layers.1.self_attn.kv_a_proj_with_mqa")["input_scale"].read(Range{0, 1}));
  EXPECT_THAT(layout_of("model.layers.1.mlp.gate"),
              ElementsAre("e_score_correction_bias F32 12 FLOAT", "weight F32 12 42 FLOAT"));
}

TEST_F(Quantize, FourBitLayersHaveWhatTheNpuNeeds) {
  const Checkpoint quantized = quantize(llama(), {LayerType::w4a8_dynamic});
  EXPECT_EQ(description().get<int>("group_size"), 32);
  EXPECT_EQ(description().get<std::string>("version"), "1.0.0");
  EXPECT_THAT(
      layout_of("model.layers.1.mlp.down_proj"),
      ElementsAre("bias F32 32 FLOAT", "scale_bias F32 32 16 W4A8_DYNAMIC", "weight I8 16 64 W4A8_DYNAMIC",
                  "weight_offset F32 32 1 W4A8_DYNAMIC", "weight_offset_second F32 32 2 W4A8_DYNAMIC",
                  "weight_scale F32 32 1 W4A8_DYNAMIC", "weight_scale_second F32 32 2 W4A8_DYNAMIC"));
  int64_t num_weights = 0;
  int64_t num_wide = 0;
  for (const Matrix& matrix : open_model(quantized, unfused).graph.matrices) {
    if (!matrix.name.ends_with("_proj")) continue;
    num_weights += matrix.outputs * matrix.inputs;
    if (matrix.format.element != Element::int4) {
      num_wide += matrix.outputs * matrix.inputs;
      continue;
    }
    const std::vector<float> weights =
        dequantize(matrix.read({0, matrix.outputs}), matrix.format, matrix.inputs);
    const int part = matrix.name.ends_with("o_proj") || matrix.name.ends_with("down_proj")
                         ? matrix.inputs / 16
                         : matrix.inputs;
    std::vector<float> sums(weights.size() / part);
    for (size_t i = 0; i < weights.size(); ++i) sums[i / part] += 8 * weights[i];
    EXPECT_LT(relative_error(tensors_of(matrix.name)["scale_bias"].read_floats(), sums), 1e-10)
        << matrix.name;
  }
  EXPECT_EQ(type_of("model.layers.13.mlp.up_proj"), "W8A8_DYNAMIC");
  EXPECT_LE(10 * num_wide, num_weights);
}

TEST_F(Quantize, ShardsAndThreadsChangeNoBit) {
  const Checkpoint source = tiny_checkpoint("qwen3-moe");
  const std::vector<float> expected = logits(open_model(quantize(source, {LayerType::w8a8})).graph);
  ThreadPool one_thread(1);
  const fs::path sharded = results_.path() / "new" / "sharded/";
  write_modelslim(source, sharded, {LayerType::w8a8, random_text(100, 4, 64, 2), 100'000}, one_thread);
  EXPECT_THAT(list_folder(sharded),
              ::testing::Contains(::testing::StartsWith("quant_model_weights-00002-of-0000")));
  EXPECT_FALSE(exists(sharded / "model.safetensors.index.json"));
  EXPECT_EQ(logits(open_model(open_checkpoint(sharded)).graph), expected);
}

TEST_F(Quantize, FourBitsHaveOneScaleAnOutputWhereGroupsDoNotFit) {
  const Checkpoint source = tiny_checkpoint("qwen3");
  // Far less than the 2 of unrelated logits.
  EXPECT_LT(logit_error(source, LayerType::w4a8_dynamic), 0.5);
  const Graph graph = open_model(open_checkpoint(out())).graph;
  EXPECT_TRUE(std::ranges::any_of(graph.matrices, [](const Matrix& matrix) {
    return matrix.format.element == Element::int4 && matrix.format.group_size == 0;
  }));
}

TEST_F(Quantize, RefusesWhatItCannotDo) {
  const Checkpoint source = llama();
  const Checkpoint quantized = quantize(source, {});
  const fs::path other = results_.path() / "other";
  EXPECT_THAT([&] { write_modelslim(source, out(), {}, pool_); }, fails_with("out exists already"));
  EXPECT_THAT([&] { write_modelslim(quantized, other, {}, pool_); },
              fails_with("quantised already", "q_proj"));
  EXPECT_THAT([&] { write_modelslim(source, out() / "config.json" / "x", {}, pool_); },
              fails_with("cannot create"));
  EXPECT_THAT([&] { write_modelslim(source, other, {.text = Windows{{1, 100}}}, pool_); },
              fails_with("token 100"));
  EXPECT_THAT(list_folder(results_.path()), ElementsAre("out"));
}

TEST_F(Quantize, RefusesADamagedWeight) {
  const Checkpoint source = llama();
  const fs::path file = source.folder / "model.safetensors";
  for (const Tensor& tensor : read_safetensors(file)) {
    if (tensor.name != "model.layers.13.mlp.down_proj.weight") continue;
    std::ofstream(file, std::ios::in | std::ios::binary).seekp(tensor.offset + tensor.row_bytes() * 9)
        << "\xff\xff\xff\xff";
  }
  EXPECT_THAT([&] { quantize(source, {}); }, fails_with("layers.13.mlp.down_proj", "not finite"));
  EXPECT_TRUE(is_empty(results_.path()));
}

TEST_F(Quantize, StoppingAtAnyStepLeavesNothing) {
  const Checkpoint source = tiny_checkpoint("llama");
  std::atomic<int> num_steps = 0;
  quantize(source, {.on_step = [&] { ++num_steps; }});
  ASSERT_GT(num_steps, 20);
  for (int last = 1; last <= num_steps; ++last) {
    std::atomic<int> step = 0;
    const auto stop = [&] {
      EXPECT_FALSE(exists(out()));
      if (++step >= last) throw Error("stopped");
    };
    EXPECT_THAT([&] { quantize(source, {.on_step = stop}); }, fails_with("stopped"));
    EXPECT_TRUE(is_empty(results_.path()));
  }
}

TEST_F(Quantize, WhatAKillLeavesIsNoModelAndGoesWithTheNextRun) {
  const Checkpoint source = llama();
  const TempDir remains;
  std::filesystem::path partial;
  std::atomic<int> num_steps = 0;
  const auto copy_remains = [&] {
    if (++num_steps != 20) return;
    EXPECT_THAT([&] { const NewFolder second(out()); }, fails_with("another run is writing"));
    partial = std::filesystem::directory_iterator(results_.path())->path();
    copy(partial, remains.path());
    throw Error("killed");
  };
  EXPECT_THAT([&] { quantize(source, {.on_step = copy_remains}); }, fails_with("killed"));
  EXPECT_THAT([&] { open_checkpoint(remains.path()); }, fails_with("no config.json"));

  copy(remains.path(), partial);
  quantize(source, {});
  EXPECT_FALSE(exists(partial));
}

TEST_F(Quantize, AFullDiskLeavesNothing) {
  const Checkpoint source = llama();
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{150'000, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THAT([&] { quantize(source, {}); }, fails_with("cannot write", "safetensors", "too large"));
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(is_empty(results_.path()));
}

}  // namespace
}  // namespace moraine::testing
