#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/checkpoint.h"
#include "checkpoint/float_forms.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/schemes/transposed_tensor.h"
#include "files.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;
using Kind = InputQuantization::Kind;

// An input of a linear layer and the output that the fixture's oracle gives.
struct Probe {
  std::vector<float> input;
  std::vector<float> output;
};

std::map<std::string, Probe> read_probes(const fs::path& folder) {
  std::map<std::string, Probe> probes;
  for (const Tensor& tensor : read_safetensors(folder / "probes.safetensors")) {
    Probe& probe = probes[tensor.name.substr(0, tensor.name.rfind('.'))];
    (tensor.name.ends_with(".input") ? probe.input : probe.output) = tensor.read_floats();
  }
  return probes;
}

// Asks as a model would, except that what is never quantised is skipped.
std::map<std::string, Matrix> ask_for_all(Weights& weights, const fs::path& folder) {
  const Config config = Config::read(folder / "config.json");
  std::map<std::string, Matrix> matrices;
  for (const auto& [name, probe] : read_probes(folder)) {
    const bool is_attention = name.find("self_attn") != std::string::npos;
    const bool has_bias = is_attention && (config.get<std::string>("model_type") == "qwen2"
                                               ? !name.ends_with("o_proj")
                                               : config.get("attention_bias", false));
    const int outputs = std::ssize(probe.output);
    matrices[name] = weights.matrix(name, {outputs, static_cast<int>(probe.input.size()), has_bias});
    if (name.ends_with("k_proj") || name.ends_with("v_proj")) weights.cache_quantization(name, outputs);
  }
  for (const std::string block : {"model.layers.0.", "model.layers.1."}) {
    for (const std::string norm : {"input_layernorm", "post_attention_layernorm"}) {
      for (const char* part : {".weight", ".bias"}) weights.skip((block + norm).append(part));
    }
    for (const char* part : {"self_attn.q_norm.", "self_attn.k_norm.", "mlp.gate."}) {
      weights.skip(block + part);
    }
  }
  for (const char* part : {"model.embed_tokens.", "model.norm.", "lm_head."}) weights.skip(part);
  return matrices;
}

// The inputs as the matrix's format rounds them.
std::vector<double> round_inputs(const std::vector<float>& inputs, const InputQuantization& quantization) {
  const auto [low, high] = std::ranges::minmax(inputs);
  const float row_scale = std::max(-low, high) / 127;
  std::vector<double> rounded;
  for (const float x : inputs) {
    switch (quantization.kind) {
      case Kind::none: rounded.push_back(x); break;
      case Kind::per_group:
      case Kind::per_block: ADD_FAILURE() << "no scheme is stored for these inputs"; break;
      case Kind::per_token: rounded.push_back(std::rint(x / row_scale) * double{row_scale}); break;
      case Kind::fixed:
        rounded.push_back(
            std::clamp(std::rint(x / quantization.scale + quantization.offset), -128.0F, 127.0F));
    }
  }
  return rounded;
}

// The formulas of matrix.h. `bias_steps` is how far the oracle's bias may lie from a whole sum_bias.
void expect_output(const Matrix& matrix, const Probe& probe, Range range, double bias_steps) {
  const std::vector<double> inputs = round_inputs(probe.input, matrix.format.input);
  const MatrixRows rows = matrix.read(range);
  const std::vector<float> weights = dequantize(rows, matrix.format, matrix.inputs);
  ASSERT_THAT(weights, SizeIs(range.size() * matrix.inputs));
  for (int row = 0; row < range.size(); ++row) {
    const double step = rows.sum_bias.empty() ? 0 : rows.scales[row];
    double sum = (rows.bias.empty() ? 0 : rows.bias[row]) + (step == 0 ? 0 : step * rows.sum_bias[row]);
    double magnitude = std::abs(sum);
    for (int k = 0; k < matrix.inputs; ++k) {
      const double term = inputs[k] * weights[row * matrix.inputs + k];
      sum += term;
      magnitude += std::abs(term);
    }
    // A few roundings of fp32 in each term.
    ASSERT_NEAR(sum, probe.output[range.begin + row], 0x1p-21 * magnitude + bias_steps * step)
        << matrix.name << " (" << matrix.scheme << "), row " << range.begin + row;
  }
}

class Fixture : public ::testing::TestWithParam<std::string> {};

TEST_P(Fixture, GivesEachLayersOutputAndLeavesNoTensorOver) {
  const fs::path folder = fixture(GetParam());
  const auto weights = open_weights(open_checkpoint(folder));
  const auto matrices = ask_for_all(*weights, folder);
  ASSERT_THAT(weights->problems(), IsEmpty());
  ASSERT_GE(matrices.size(), 7);
  // ModelSlim's own layers add the float bias, where its files hold the nearest whole step.
  const double bias_steps = GetParam().starts_with("writers/modelslim") ? 0.5 : 0;
  for (const auto& [name, probe] : read_probes(folder)) {
    const Matrix& matrix = matrices.at(name);
    expect_output(matrix, probe, {0, matrix.outputs}, bias_steps);
    expect_output(matrix, probe, {matrix.outputs / 2 | 1, matrix.outputs - 1}, bias_steps);
  }
}

INSTANTIATE_TEST_SUITE_P(Simulated, Fixture,
                         ::testing::Values("quantized/modelslim", "quantized/modelslim-old",
                                           "quantized/modelslim-moe", "quantized/modelslim-c8",
                                           "quantized/compressed-tensors", "quantized/fp8-moe",
                                           "quantized/fp4-moe", "quantized/packed-moe"));

INSTANTIATE_TEST_SUITE_P(RealWriters, Fixture,
                         ::testing::Values("writers/modelslim", "writers/modelslim-old-w8a8",
                                           "writers/modelslim-old-w8a8-dynamic",
                                           "writers/modelslim-old-w8a16",
                                           "writers/modelslim-old-w8a16-groups", "writers/modelslim-old-w4a8",
                                           "writers/modelslim-old-w4a8-packed",
                                           "writers/compressed-tensors"));

TEST(DummyWeights, HaveTheSchemesThatTheConfigAndDescriptionName) {
  for (const char* name : {"modelslim", "modelslim-old", "modelslim-moe", "compressed-tensors", "fp8-moe",
                           "fp4-moe", "packed-moe"}) {
    const fs::path folder = fixture("quantized") / name;
    const Checkpoint checkpoint = open_checkpoint(folder);
    const auto dummy = dummy_weights(checkpoint);
    const auto made_up = ask_for_all(*dummy, folder);
    for (const auto& [layer, stored] : ask_for_all(*open_weights(checkpoint), folder)) {
      const Matrix& matrix = made_up.at(layer);
      EXPECT_EQ(matrix.scheme, stored.scheme) << name << ": " << layer;
      EXPECT_EQ(matrix.format.element, stored.format.element) << name << ": " << layer;
      EXPECT_EQ(matrix.format.input.kind, stored.format.input.kind) << name << ": " << layer;
      if (!std::string_view(name).starts_with("modelslim")) {
        EXPECT_EQ(matrix_bytes(matrix), matrix_bytes(stored)) << name << ": " << layer;
      }
    }
    for (const char* layer : {"lm_head", "model.embed_tokens", "model.layers.0.mlp.gate"}) {
      EXPECT_FALSE(dummy->matrix(layer, {4, 4}).format.has_scales()) << name << ": " << layer;
    }
    EXPECT_THAT(dummy->problems(), IsEmpty());
  }
}

const std::string q_proj = "model.layers.0.self_attn.q_proj";
const std::string k_proj = "model.layers.0.self_attn.k_proj";
const std::string up_proj = "model.layers.0.mlp.up_proj";
const std::string down_proj = "model.layers.0.mlp.down_proj";

// A fixture of one weight file, to be changed.
class Altered {
 public:
  explicit Altered(const std::string& name = "modelslim-c8",
                   std::string file = "quant_model_weights.safetensors")
      : file_(std::move(file)) {
    dir.copy_fixture("quantized/" + name);
    tensors = load_tensors(dir.path() / file_);
  }

  void describe(const std::string& old_text, const std::string& new_text) const {
    replace_in_file(dir.path() / "quant_model_description.json", old_text, new_text);
  }

  void configure(const std::string& old_text, const std::string& new_text) const {
    replace_in_file(dir.path() / "config.json", old_text, new_text);
  }

  std::unique_ptr<Weights> open() const {
    dir.write(file_, safetensors_bytes(tensors));
    return open_weights(open_checkpoint(dir.path()));
  }

  std::vector<std::string> problems() const {
    const auto weights = open();
    ask_for_all(*weights, dir.path());
    return weights->problems();
  }

  TempDir dir;
  RawTensors tensors;

 private:
  std::string file_;
};

RawTensor scalar(float value) { return raw_tensor<float>(DType::f32, {1}, {value}); }

TEST(ModelSlim, ListsEveryProblemByLayer) {
  Altered model;
  model.describe(q_proj + R"(.weight": "W8A8")", q_proj + R"(.weight": "W8A8SC")");
  model.describe(down_proj + ".weight\"", "elsewhere.weight\"");
  model.describe(k_proj + ".deq_scale\"", "elsewhere.deq_scale\"");
  model.tensors.erase(k_proj + ".quant_bias");
  model.tensors[k_proj + ".input_scale"] = scalar(0);
  model.tensors[k_proj + ".input_offset"] = scalar(NAN);
  model.tensors[up_proj + ".weight_offset"] = counting({90, 1});
  model.tensors[up_proj + ".weight_scale"] = counting({89, 1});
  model.tensors[up_proj + ".weight"] = counting({90, 54});
  model.tensors["model.layers.0.self_attn.o_proj.heads_rotation"] = counting({4, 4});
  model.tensors["model.layers.0.mlp.gate_proj.div.mul_scale"] = counting({54});
  EXPECT_THAT(model.problems(),
              UnorderedElementsAre(
                  says(q_proj, "unsupported type W8A8SC"), says(down_proj, "missing from the quantisation"),
                  says(k_proj + ".deq_scale is missing from the quantisation"),
                  says(k_proj + ".quant_bias is missing from quant_model_weights"),
                  says(k_proj + ".input_scale is 0"), says(k_proj + ".input_offset is nan"),
                  says(up_proj + ".weight_offset is not all zero"),
                  says(up_proj + ".weight_scale", "[89, 1]"), says(up_proj + ".weight ", "F32", "I8"),
                  says("o_proj", "online rotation"), says("gate_proj", "smoothing"),
                  says("elsewhere.weight is missing"), says("elsewhere.deq_scale is missing")));
}

TEST(ModelSlim, RefusesSettingsThatChangeAttention) {
  const Altered model;
  model.describe(R"("kv_quant_type": "C8")",
                 R"("fa_quant_type": "FAKQuant", "model.layers.0.self_attn.quant_type": "FP8_DYNAMIC")");
  EXPECT_THAT(model.problems(), ElementsAre(says("FAKQuant"), says("layers.0.self_attn", "FP8_DYNAMIC")));
}

TEST(ModelSlim, KeepsAnIndexerFloatIfItsRotationsCancel) {
  const std::string indexer = "model.layers.0.self_attn.indexer.";
  Altered model;
  model.describe("{",
                 R"({"indexer_quant_type": "INT8_DYNAMIC", ")" + indexer + R"(quant_type": "INT8_DYNAMIC",)");
  model.tensors[indexer + "q_rot"] = model.tensors[indexer + "k_rot"] =
      raw_tensor<float>(DType::f32, {2, 2}, {0, 1, 1, 0});
  EXPECT_THAT(model.problems(), IsEmpty());
  model.tensors[indexer + "k_rot"] = raw_tensor<float>(DType::f32, {2, 2}, {1, 0, 0, 1});
  model.describe("INT8_DYNAMIC", "INT8");
  EXPECT_THAT(model.problems(), ElementsAre(says("indexer_quant_type"), says("q_rot differs from", "k_rot")));
}

TEST(ModelSlim, ReadsExpertsThatStayedPacked) {
  const std::string expert = "model.layers.0.mlp.experts.1.up_proj";
  const Altered model("packed-moe", "model.safetensors");
  const Matrix before = model.open()->matrix(expert, {32, 64});
  model.dir.write(
      "quant_model_description.json",
      fmt::format(
          R"({{"{0}.weight_packed": "W4A16", "{0}.weight_scale": "W4A16", "{0}.weight_shape": "W4A16"}})",
          expert));
  const auto weights = model.open();
  const Matrix after = weights->matrix(expert, {32, 64});
  EXPECT_THAT(weights->problems(), Each(::testing::Not(HasSubstr(expert))));
  EXPECT_EQ(after.format, before.format);
  EXPECT_EQ(after.read({0, 32}).values, before.read({0, 32}).values);

  const Altered unpacked;
  unpacked.describe(up_proj + R"(.weight": "W8A8_DYNAMIC")", up_proj + R"(.weight": "W4A16")");
  EXPECT_THAT(unpacked.problems(), ElementsAre(says(up_proj, "W4A16 without weight_packed")));
}

TEST(ModelSlim, SaysInOneLineThatTheDescriptionIsMissingOrBroken) {
  const Altered model;
  const fs::path description = model.dir.write("quant_model_description.json", "{");
  EXPECT_THAT(model.problems(), ElementsAre(says("quant_model_description.json", "not valid JSON")));
  fs::remove(description);
  EXPECT_THAT(model.problems(), ElementsAre(says("no quant_model_description.json")));
}

TEST(ModelSlim, OutranksWhatIsLeftOfTheOriginalCheckpoint) {
  const Altered model;
  model.configure("{", R"({"quantization_config": {"quant_method": "fp8"},)");
  model.dir.write("model.safetensors.index.json", R"({"weight_map": {"a": "model-1.safetensors"}})");
  EXPECT_THAT(model.problems(), IsEmpty());
}

TEST(ModelSlim, LoadsFloatLayersThatTheDescriptionLeavesOut) {
  Altered model;
  model.tensors["model.layers.2.eh_proj.weight"] = counting({2, 4});
  const auto weights = model.open();
  ask_for_all(*weights, model.dir.path());
  EXPECT_EQ(weights->matrix("model.layers.2.eh_proj", {2, 4}).scheme, "F32");
  EXPECT_EQ(weights->matrix("lm_head", {101, 54}).scheme, "BF16");
  EXPECT_THAT(weights->problems(), IsEmpty());
  weights->matrix("model.layers.2.absent", {2, 4});
  EXPECT_THAT(weights->problems(), ElementsAre(says("model.layers.2.absent.weight is missing")));
}

TEST(ModelSlim, RefusesADescriptionAndFilesThatDisagree) {
  Altered model;
  model.describe("{", R"({"model.norm.bias": "FLOAT",)");
  EXPECT_THAT(model.problems(), ElementsAre(says("model.norm.bias is missing from")));

  model.tensors["model.layers.0.mlp.other_proj.weight"] = counting({2, 4});
  const auto weights = model.open();
  weights->matrix("model.layers.0.mlp.other_proj", {2, 4});
  EXPECT_THAT(weights->problems(),
              ::testing::Contains(says("other_proj", "missing from the quantisation description")));
}

TEST(ModelSlim, GivesStaticLayersWithOtherInputScalesOtherFormats) {
  Altered model;
  EXPECT_EQ(model.open()->matrix(q_proj, {56, 54}).format, model.open()->matrix(k_proj, {28, 54}).format);
  model.tensors[k_proj + ".input_scale"] = scalar(0.5);
  EXPECT_NE(model.open()->matrix(q_proj, {56, 54}).format, model.open()->matrix(k_proj, {28, 54}).format);
}

TEST(ModelSlim, GivesTheCachesScalesForEachChannel) {
  Altered model;
  model.tensors[k_proj + ".kv_cache_scale"] = scalar(0.25);
  model.tensors[k_proj + ".kv_cache_offset"] = counting({2, 14});
  const auto cache = model.open()->cache_quantization(k_proj, 28);
  ASSERT_TRUE(cache);
  EXPECT_THAT(cache->scale.read(), AllOf(SizeIs(28), Each(0.25)));
  EXPECT_EQ(cache->offset.read().at(27), 27);

  model.tensors[k_proj + ".kv_cache_scale"] = counting({28});
  EXPECT_THAT(model.problems(), ElementsAre(says("kv_cache_scale", "not positive")));
  model.describe(R"("kv_cache_type": "C8")", R"("kv_cache_type": null)");
  model.describe(R"("kv_quant_type": "C8")", R"("kv_quant_type": null)");
  EXPECT_THAT(model.problems(), AllOf(SizeIs(4), Each(says("kv_cache_", "no place"))));
}

TEST(ModelSlim, RefusesAnInt4ThatNeedsMoreBits) {
  Altered model("modelslim-old", "quant_model_weight_w8a8.safetensors");
  model.tensors.at("model.layers.1.self_attn.o_proj.weight").bytes[3] = 8;
  const Matrix matrix = model.open()->matrix("model.layers.1.self_attn.o_proj", {54, 54});
  const auto read = [&] { matrix.read({0, 1}); };
  EXPECT_THAT(read, fails_with("o_proj.weight", "outside -8 to 7"));
}

TEST(CompressedTensors, RefusesWhatItCannotRunByLayer) {
  Altered model("compressed-tensors", "model.safetensors");
  model.tensors[q_proj + ".weight_zero_point"] = raw_tensor<int8_t>(DType::i8, {2}, {0, 1});
  model.tensors.erase(k_proj + ".input_zero_point");
  model.configure(R"("kv_cache_scheme": null)", R"("kv_cache_scheme": {"num_bits": 8})");
  model.configure(R"("num_bits": 8,)", R"("num_bits": 4,)");
  const std::vector<std::string> problems = model.problems();
  EXPECT_THAT(
      problems,
      ::testing::IsSupersetOf<::testing::Matcher<std::string>>(
          {HasSubstr("kv_cache_scheme"), HasSubstr(q_proj + ".weight_zero_point is not all zero"),
           HasSubstr(k_proj + ".input_zero_point is missing"), HasSubstr(down_proj + " has int4 weights")}));
  EXPECT_THAT(problems, SizeIs(3 + 7));  // seven layers are in the first group
}

TEST(CompressedTensors, NamesWhatIsWrongWithAPackedLayer) {
  const std::string v_proj = "model.layers.0.self_attn.v_proj";
  Altered model("packed-moe", "model.safetensors");
  model.tensors[q_proj + ".weight_g_idx"] = raw_tensor(DType::i32, {64}, std::vector<int32_t>(64, 7));
  model.tensors[k_proj + ".weight_shape"] = raw_tensor<int32_t>(DType::i32, {2}, {14, 63});
  model.tensors[k_proj + ".weight_scale"] = counting({14, 2});
  model.tensors.erase(v_proj + ".weight_zero_point");
  EXPECT_THAT(model.problems(), UnorderedElementsAre(says(q_proj, "weight_g_idx", "each group"),
                                                     says(k_proj + ".weight_shape", "[14, 63]"),
                                                     says(k_proj + ".weight_scale", "[14, 4]"),
                                                     says(v_proj + ".weight_zero_point is missing")));
}

TEST(CompressedTensors, TakesAFloatWeightThatWasIgnoredUnderAnotherName) {
  Altered model("packed-moe", "model.safetensors");
  std::erase_if(model.tensors, [](const auto& tensor) { return tensor.first.starts_with(k_proj); });
  model.tensors[k_proj + ".weight"] = counting({14, 64});
  EXPECT_THAT(model.problems(), IsEmpty());
}

TEST(CompressedTensors, NamesAnInvalidPattern) {
  const Altered model("compressed-tensors", "model.safetensors");
  model.configure("\"lm_head\"", "\"re:(\"");
  EXPECT_THAT(model.problems(), ElementsAre(says("quantization_config.ignore", "invalid pattern (")));
}

TEST(BlockFp8, NeedsTheScalesOfEachFp8Weight) {
  Altered model("fp8-moe", "model.safetensors");
  model.tensors.erase(q_proj + ".weight_scale_inv");
  model.tensors[k_proj + ".weight_scale_inv"] = counting({1, 1});
  EXPECT_THAT(model.problems(), ElementsAre(says(k_proj + ".weight_scale_inv", "[1, 2]"),
                                            says(q_proj + ".weight_scale_inv is missing")));
}

TEST(BlockFp8, ReadsAStackEitherWayRound) {
  const TempDir folder;
  folder.write("config.json",
               R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 2]}})");
  constexpr uint8_t kOne = 0x38;
  std::vector<uint8_t> values(2 * 3 * 5, kOne);
  values.back() = 0x40;  // two
  folder.write("model.safetensors", safetensors_bytes({{"stack", raw_tensor(DType::fp8, {2, 3, 5}, values)},
                                                       {"stack_scale_inv", counting({2, 2, 3})}}));
  const auto weights = open_weights(open_checkpoint(folder.path()));
  const Matrix stored = weights->stacked_matrix("stack", 1, 2, {3, 5});
  ASSERT_THAT(weights->problems(), IsEmpty());
  EXPECT_THAT(dequantize(stored.read({1, 3}), stored.format, 5),
              ElementsAre(6, 6, 7, 7, 8, 9, 9, 10, 10, 22));
  const Matrix swapped = transposed_blocks(stored);
  EXPECT_THAT(dequantize(swapped.read({1, 5}), swapped.format, 3),
              ElementsAre(6, 6, 9, 7, 7, 10, 7, 7, 10, 8, 8, 22));
}

TEST(TransposedTensor, ReadsAcrossStrips) {
  constexpr int kWidth = schemes::TransposedTensor::kLeastStripColumns;
  constexpr int kHeight = schemes::TransposedTensor::kStripBytes / sizeof(float) / kWidth;
  const TempDir dir;
  const auto file = dir.write("t.safetensors", safetensors_bytes({{"t", counting({kHeight, kWidth + 5})}}));
  const schemes::TransposedTensor tensor(read_safetensors(file).front());
  for (const Range columns : {Range{1, 3}, {kWidth - 2, kWidth + 5}}) {
    std::vector<float> expected;
    for (int column = columns.begin; column < columns.end; ++column) {
      for (int row = 0; row < kHeight; ++row) {
        expected.push_back(static_cast<float>(row * (kWidth + 5) + column));
      }
    }
    EXPECT_EQ(tensor.read<float>(columns), expected);
  }
}

const std::string expert_up_proj = "model.layers.0.mlp.experts.1.up_proj";

// Whole models in these formats are compared with transformers in tests/models.
TEST(FourBits, TheConfigAloneGivesEachLayersScheme) {
  for (const char* name :
       {"awq-moe", "gptq-act-order-moe", "gptq-v2-moe", "modelopt-nvfp4-moe", "compressed-nvfp4-moe"}) {
    const Checkpoint checkpoint = open_checkpoint(fixture("quantized") / name);
    const auto stored = open_weights(checkpoint);
    const auto dummy = dummy_weights(checkpoint);
    const int expert_width = checkpoint.config.size("moe_intermediate_size");
    for (const auto& [layer, outputs] : {std::pair(q_proj, 64),
                                         {k_proj, 32},
                                         {"model.layers.0.self_attn.o_proj", 64},
                                         {expert_up_proj, expert_width},
                                         {"lm_head", 67},
                                         {"model.layers.0.mlp.gate", 4}}) {
      const Matrix made_up = dummy->matrix(layer, {outputs, 64});
      const Matrix real = stored->matrix(layer, {outputs, 64});
      EXPECT_EQ(made_up.scheme, real.scheme) << name << ": " << layer;
      EXPECT_EQ(made_up.format.has_offsets, real.format.has_offsets) << name << ": " << layer;
      EXPECT_THAT(dequantize(made_up.read({0, 2}), made_up.format, 64), SizeIs(128));
    }
  }
}

TEST(FourBits, ReadSettingsFromAFileOfTheirOwn) {
  const Altered gptq("gptq-act-order-moe", "model.safetensors");
  gptq.configure("quantization_config", "other");
  gptq.dir.write("quantize_config.json", R"({"bits": 4, "group_size": 32, "sym": false})");
  EXPECT_TRUE(gptq.open()->matrix(expert_up_proj, {64, 64}).format.input.order);
  const Altered modelopt("modelopt-nvfp4-moe", "model.safetensors");
  modelopt.configure("quantization_config", "other");
  modelopt.dir.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "NVFP4"}})");
  EXPECT_EQ(modelopt.open()->matrix(expert_up_proj, {48, 64}).scheme, "NVFP4");
}

TEST(FourBits, RefuseOtherLayouts) {
  const auto problems = [](const Altered& model) {
    const auto weights = model.open();
    weights->matrix(q_proj, {64, 64});
    return weights->problems();
  };
  const Altered awq("awq-moe", "model.safetensors");
  awq.configure("gemm", "gemv");
  EXPECT_THAT(problems(awq), ElementsAre(says("version", "gemv")));
  Altered gptq("gptq-v2-moe", "model.safetensors");
  gptq.tensors[q_proj + ".qweight"] = raw_tensor(DType::i32, {6, 64}, std::vector<int32_t>(6 * 64));
  EXPECT_THAT(problems(gptq), ::testing::Contains(says(q_proj, "3 bits")));
  gptq.configure("gptq_v2", "gptq");
  EXPECT_THAT([&] { gptq.open()->matrix(expert_up_proj, {64, 64}).read({0, 1}); },
              fails_with("qzeros", "checkpoint_format"));
  gptq.configure(R"("checkpoint_format": "gptq")", R"("checkpoint_format": "marlin")");
  EXPECT_THAT(problems(gptq), ElementsAre(says("marlin")));
}

TEST(Quantization, RefusesAnotherMethodInOneLine) {
  const Altered model("fp8-moe", "model.safetensors");
  model.configure("weight_block_size", "other_key");
  EXPECT_THAT(model.problems(), ElementsAre(says("weight_block_size", "in blocks")));
  model.configure("\"fp8\"", "\"hqq\"");
  EXPECT_THAT(model.problems(), ElementsAre(says("quant_method", "hqq", "compressed-tensors")));
}

}  // namespace
}  // namespace moraine::testing
