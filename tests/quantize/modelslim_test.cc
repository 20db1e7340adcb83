#include <gmock/gmock.h>
#include <sys/resource.h>

#include <array>
#include <cmath>
#include <csignal>
#include <fstream>
#include <numeric>

#include "base/file.h"
#include "base/json.h"
#include "base/vectors.h"
#include "checkpoint/file_names.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/smoothing_factors.h"
#include "engine/open_model.h"
#include "models/model.h"
#include "quantize/modelslim_checkpoint.h"
#include "quantize/new_folder.h"
#include "quantize/tensor_writer.h"
#include "support/errors.h"
#include "support/paths.h"
#include "support/plain_rounding.h"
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

  double logit_error(const Checkpoint& source, Scheme scheme) {
    return relative_error(logits(open_model(quantize(source, {scheme})).graph),
                          logits(open_model(source).graph));
  }

  static double plain_error(const Checkpoint& source, Element element) {
    return relative_error(logits(open_model(source, plain_rounding(element)).graph),
                          logits(open_model(source).graph));
  }

  // A layer of the source, with the factors that smoothing gave its channels.
  Matrix smoothed(Matrix layer) const {
    const auto factors = [&](const char* side, int size) {
      const std::optional<Tensor> stored = SmoothingFactors(out()).find(layer.name, side, size);
      return stored ? stored->read_floats() : std::vector<float>(size, 1);
    };
    const std::vector<float> inputs = factors(SmoothingFactors::kInputs, layer.inputs);
    const std::vector<float> outputs = factors(SmoothingFactors::kOutputs, layer.outputs);
    std::vector<float> weights = weights_of(layer);
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] *= outputs[i / layer.inputs] / inputs[i % layer.inputs];
    }
    layer.format = {Element::f32};
    layer.read = [weights](Range /*all*/) { return MatrixRows{.values = to_bytes(weights)}; };
    return layer;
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

// The measure is the same model without outliers. Errors are squares: those of eight bits may be four times
// as large, as what smoothing leaves of an outlier widens the steps, and so does a fixed scale.
TEST_F(Quantize, OutlierChannelsDoLittleHarm) {
  const Checkpoint even = llama(1);
  const Checkpoint spiky = llama(30);
  const double in_int8 = 4 * 4 * plain_error(even, Element::int8);
  const double in_int4 = plain_error(even, Element::int4);
  EXPECT_LT(logit_error(spiky, Scheme::w8a8_dynamic), in_int8);
  EXPECT_LT(logit_error(spiky, Scheme::w8a8), in_int8);
  EXPECT_GT(plain_error(spiky, Element::int8), in_int8);
  EXPECT_LT(logit_error(even, Scheme::w4a8_dynamic), in_int4);
  EXPECT_LT(logit_error(llama(8), Scheme::w4a8_dynamic), 2 * in_int4);
}

TEST_F(Quantize, StaticLayersHaveModelSlimsTensors) {
  quantize(llama(), {Scheme::w8a8});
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

  quantize(tiny_checkpoint("qwen3"), {Scheme::w8a8});
  EXPECT_EQ(tensors_of("model.layers.0.mlp.up_proj")["deq_scale"].dtype, DType::f32);
  EXPECT_THAT(layout_of("model.embed_tokens"), ElementsAre("weight BF16 331 70 FLOAT"));
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"}) {
    EXPECT_EQ(read_text(out() / name), read_text(fixture("models/qwen3") / name));
  }
}

TEST_F(Quantize, ExpertsAreDynamicAndStoredOneByOne) {
  quantize(tiny_checkpoint("qwen3-moe-stacked"), {Scheme::w8a8});
  EXPECT_EQ(type_of("model.layers.1.mlp.experts.4.up_proj"), "W8A8_DYNAMIC");
  EXPECT_EQ(type_of("model.layers.1.mlp.gate"), "FLOAT");
  quantize(tiny_checkpoint("granite-moe"), {Scheme::w8a8});
  EXPECT_EQ(type_of("model.layers.1.block_sparse_moe.experts.6.w3"), "W8A8_DYNAMIC");
}

TEST_F(Quantize, LatentAttentionKeepsItsExpansionFloatAndWhole) {
  quantize(tiny_checkpoint("deepseek-v3"), {Scheme::w8a8});
  EXPECT_THAT(layout_of("model.layers.1.self_attn.kv_b_proj"), ElementsAre("weight BF16 120 19 FLOAT"));
  EXPECT_EQ(tensors_of("model.layers.1.self_attn.q_a_proj")["input_scale"].read(Range{0, 1}),
            tensors_of("model.layers.1.self_attn.kv_a_proj_with_mqa")["input_scale"].read(Range{0, 1}));
  EXPECT_THAT(layout_of("model.layers.1.mlp.gate"),
              ElementsAre("e_score_correction_bias F32 12 FLOAT", "weight F32 12 42 FLOAT"));
}

TEST_F(Quantize, FourBitLayersHaveWhatTheNpuNeeds) {
  const Checkpoint quantized = quantize(llama(), {Scheme::w4a8_dynamic});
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
  const std::vector<float> expected = logits(open_model(quantize(source, {Scheme::w8a8})).graph);
  ThreadPool one_thread(1);
  const fs::path sharded = results_.path() / "new" / "sharded/";
  write_modelslim(source, sharded, {Scheme::w8a8, random_text(100, 4, 64, 2), 100'000}, one_thread);
  EXPECT_THAT(list_folder(sharded),
              ::testing::Contains(::testing::StartsWith("quant_model_weights-00002-of-0000")));
  EXPECT_FALSE(exists(sharded / "model.safetensors.index.json"));
  EXPECT_EQ(logits(open_model(open_checkpoint(sharded)).graph), expected);
}

TEST_F(Quantize, FourBitsHaveOneScaleAnOutputWhereGroupsDoNotFit) {
  const Checkpoint source = tiny_checkpoint("qwen3");
  int num_narrow = 0;
  for (const Matrix& matrix : open_model(quantize(source, {Scheme::w4a8_dynamic}), unfused).graph.matrices) {
    if (matrix.format.element != Element::int4) continue;
    ++num_narrow;
    EXPECT_EQ(matrix.format.group_size, 0);
    const Matrix exact = smoothed(open_weights(source)->matrix(matrix.name, {matrix.outputs, matrix.inputs}));
    EXPECT_LT(relative_error(weights_of(matrix), weights_of(exact)), plain_weight_error(exact, Element::int4))
        << matrix.name;
  }
  EXPECT_GT(num_narrow, 0);
}

TEST_F(Quantize, ASourceInInt4KeepsItsWeightsAndLosesItsSettings) {
  const Checkpoint source = open_checkpoint(fixture("quantized/packed-moe"));
  const Checkpoint quantized = quantize(source, {Scheme::w4a8_dynamic});
  EXPECT_FALSE(quantized.config.has("quantization_config"));
  const auto weights_in = [](const Checkpoint& checkpoint, const std::string& layer, MatrixShape shape) {
    const Matrix matrix = open_weights(checkpoint)->matrix("model.layers.0.mlp.experts.2." + layer, shape);
    return dequantize(matrix.read({0, matrix.outputs}), matrix.format, matrix.inputs);
  };
  EXPECT_EQ(type_of("model.layers.0.mlp.experts.2.up_proj"), "W4A8_DYNAMIC");
  EXPECT_EQ(weights_in(quantized, "up_proj", {32, 64}), weights_in(source, "up_proj", {32, 64}));
  EXPECT_EQ(weights_in(quantized, "down_proj", {64, 32}), weights_in(source, "down_proj", {64, 32}));
}

// No model reads these, as none reads a second draft head.
TEST_F(Quantize, KeepsUnusedTensorsAndWidensThoseThatAreQuantised) {
  const std::string head = "model.layers.2.";
  constexpr std::byte kFp8One{0x38};
  const auto floats = [](std::string name, TensorShape shape, const std::vector<float>& values) {
    return TensorPiece{std::move(name), DType::f32, std::move(shape), 0, to_bytes(values)};
  };
  std::vector<TensorPiece> tensors = {
      floats(head + "bound", {}, {INFINITY}),
      {head + "proj.weight", DType::fp8, {1, 2}, 0, {kFp8One, kFp8One}},
      floats(head + "proj.weight_scale_inv", {1, 1}, {3}),
      {head + "mlp.experts.0.w1.weight", DType::i8, {1, 1}, 0, {std::byte{0xf1}}},
      {head + "mlp.experts.0.w1.scale", DType::fp8_e8m0, {1, 1}, 0, {std::byte{128}}},
      {head + "stack", DType::fp8, {2, 1, 1}, 0, {kFp8One, kFp8One}},
      floats(head + "stack_scale_inv", {2, 1, 1}, {5, 7})};
  for (const Tensor& tensor : read_safetensors(fixture("models/kimi-k2/model.safetensors"))) {
    tensors.push_back({tensor.name, tensor.dtype, tensor.shape, 0, tensor.read(tensor.all_rows())});
  }
  const TensorWriter writer(sources_.path(), "model", tensors, 1 << 30);
  for (const TensorPiece& tensor : tensors) writer.write(tensor);
  Json config = tiny_checkpoint("kimi-k2").config.json();
  config["num_nextn_predict_layers"] = 1;
  config["quantization_config"] = {{"quant_method", "fp8"}, {"weight_block_size", {128, 128}}};
  sources_.write("config.json", to_text(config));

  quantize(open_checkpoint(sources_.path()), {});
  EXPECT_THAT(layout_of("model.layers.2"),
              ElementsAre("bound F32 FLOAT", "mlp.experts.0.w1.weight BF16 1 2 FLOAT",
                          "proj.weight BF16 1 2 FLOAT", "stack BF16 2 1 1 FLOAT"));
  std::vector<float> values;
  for (const auto& [name, tensor] : tensors_of("model.layers.2")) {
    std::ranges::copy(tensor.read_floats_unchecked(), std::back_inserter(values));
  }
  EXPECT_THAT(values, ElementsAre(INFINITY, 1, -12, 3, 3, 5, 7));
}

// In Model Optimizer's FP8, with arbitrary codes. A calibrated one has scales for its inputs and its cache.
Checkpoint in_fp8(const Checkpoint& floats, const TempDir& folder, bool is_calibrated) {
  std::vector<TensorPiece> tensors;
  const auto add_scale = [&](std::string name) {
    tensors.push_back({std::move(name), DType::f32, {}, 0, to_bytes(std::vector{0.25F})});
  };
  for (const Tensor& tensor : read_safetensors(floats.folder / "model.safetensors")) {
    tensors.push_back({tensor.name, tensor.dtype, tensor.shape, 0, tensor.read(tensor.all_rows())});
    if (!tensor.name.ends_with("_proj.weight")) continue;
    tensors.back().dtype = DType::fp8;
    tensors.back().bytes.resize(tensor.shape[0] * tensor.shape[1]);
    for (std::byte& code : tensors.back().bytes) code &= ~std::byte{0x40};  // so it is under 2
    const std::string layer = tensor.name.substr(0, tensor.name.rfind('.'));
    add_scale(layer + ".weight_scale");
    if (!is_calibrated) continue;
    add_scale(layer + ".input_scale");
    if (layer.ends_with("k_proj")) add_scale(layer + ".k_scale");
    if (layer.ends_with("v_proj")) add_scale(layer + ".v_scale");
  }
  const TensorWriter writer(folder.path(), "model", tensors, 1 << 30);
  for (const TensorPiece& tensor : tensors) writer.write(tensor);
  copy(floats.folder / "config.json", folder.path());
  folder.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})");
  return open_checkpoint(folder.path());
}

TEST_F(Quantize, LeavesOutWhatAnFp8SourceHasForItsInputsAndItsCache) {
  const std::array<TempDir, 2> folders;
  const Checkpoint floats = llama();
  const Checkpoint plain = in_fp8(floats, folders[0], false);
  const Checkpoint calibrated = in_fp8(floats, folders[1], true);
  for (const Scheme scheme : {Scheme::w8a8, Scheme::w4a8_dynamic, Scheme::w8a8_dynamic}) {
    const std::vector<float> expected = logits(open_model(quantize(plain, {scheme})).graph);
    EXPECT_EQ(logits(open_model(quantize(calibrated, {scheme})).graph), expected);
  }
  EXPECT_LT(logit_error(calibrated, Scheme::w8a8_dynamic), 2 * plain_error(plain, Element::int8));
  EXPECT_THAT(layout_of("model.layers.1.self_attn.k_proj"),
              ElementsAre("bias F32 16 FLOAT", "weight I8 16 32 W8A8_DYNAMIC",
                          "weight_offset F32 16 1 W8A8_DYNAMIC", "weight_scale F32 16 1 W8A8_DYNAMIC"));
  EXPECT_FALSE(exists(out() / "hf_quant_config.json"));
}

TEST_F(Quantize, AnIndexersKeysStayFloat) {
  quantize(tiny_checkpoint("deepseek-v32"), {});
  EXPECT_EQ(type_of("model.layers.0.self_attn.indexer.wk"), "FLOAT");
  EXPECT_EQ(type_of("model.layers.0.self_attn.indexer.wq_b"), "W8A8_DYNAMIC");
}

TEST_F(Quantize, SmoothingReachesPastAGateAndIntoAGainThatStartsFromOne) {
  const Checkpoint source = open_checkpoint(fixture("vision/qwen3.5"));
  quantize(source, {Scheme::floats});
  const TensorTable before(source.folder);
  const TensorTable after(out());
  std::set<std::string> changed;
  for (const std::string& name : before.names("")) {
    if (before.find(name)->read_floats() == after.find(name)->read_floats()) continue;
    const std::string layer = name.substr(0, name.rfind('.'));
    EXPECT_TRUE(layer.starts_with("model.language_model.layers.")) << name;
    changed.insert(layer.substr(layer.rfind('.') + 1));
  }
  EXPECT_THAT(changed, ElementsAre("down_proj", "gate_proj", "in_proj_a", "in_proj_b", "in_proj_qkv",
                                   "in_proj_z", "input_layernorm", "k_proj", "o_proj",
                                   "post_attention_layernorm", "q_proj", "up_proj", "v_proj"));

  quantize(source, {Scheme::w8a8});
  EXPECT_EQ(type_of("model.language_model.layers.0.linear_attn.in_proj_qkv"), "W8A8");
  EXPECT_EQ(type_of("model.language_model.layers.0.linear_attn.out_proj"), "W8A8_DYNAMIC");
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
