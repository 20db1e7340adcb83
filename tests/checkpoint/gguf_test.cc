#include "base/gguf.h"

#include <cstring>

#include "base/file.h"
#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/model.h"
#include "support/errors.h"
#include "support/paths.h"

// tests/models compares what these files compute with transformers.
namespace moraine::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::Contains;
using ::testing::ElementsAre;

class Gguf : public ::testing::Test {
 protected:
  void start_from(const std::string& name) { bytes = read_text(fixture("gguf/" + name)); }

  // With another of the same length.
  void rename(const std::string& from, const std::string& to) {
    bytes.replace(bytes.find(from), from.size(), to);
  }

  template <typename T>
  void set(size_t offset, T value) {
    std::memcpy(&bytes[offset], &value, sizeof value);
  }
  size_t after(const std::string& name) const { return bytes.find(name) + name.size(); }
  void set_key(const std::string& key, uint32_t value) { set(after(key) + sizeof(uint32_t), value); }

  Checkpoint open() { return open_checkpoint(dir.write("x.gguf", bytes)); }
  void put(const std::string& name, const std::string& as) {
    dir.write(as, read_text(fixture("gguf/" + name)));
  }
  fs::path mmproj_of(const std::string& name) {
    return open_checkpoint(dir.path() / name).gguf->mmproj.filename();
  }

  TempDir dir;
  std::string bytes = read_text(fixture("gguf/qwen3/model.gguf"));
};

TEST_F(Gguf, GivesTypedValues) {
  const GgufFile file(fixture("gguf/qwen3/model.gguf"));
  EXPECT_EQ(file.get<int64_t>("qwen3.block_count"), 2);
  EXPECT_EQ(file.get<double>("qwen3.rope.freq_base"), 50'000);
  EXPECT_EQ(file.get<std::vector<std::string_view>>("tokenizer.ggml.tokens").at(312), "<|im_end|>");
  EXPECT_THAT([&] { file.get<int64_t>("general.name"); },
              fails_with("model.gguf", "general.name", "whole number"));
  EXPECT_THAT([&] { file.get<bool>("absent"); }, fails_with("absent", "missing"));
}

TEST_F(Gguf, HasTheSamplingDefaultsAndTheStopTokenOfItsSource) {
  const GenerationDefaults defaults = open().generation;
  EXPECT_EQ(defaults.temperature, 0.6);
  EXPECT_EQ(defaults.top_p, 0.95);
  EXPECT_EQ(defaults.top_k, 20);
  EXPECT_THAT(defaults.eos_tokens, ElementsAre(312));
}

TEST_F(Gguf, IsKnownWithoutItsEndingAndInVersionTwo) {
  set<uint32_t>(4, 2);
  EXPECT_EQ(open_checkpoint(dir.write("sha256-0a1b", bytes)).config.size("hidden_size"), 70);
}

TEST_F(Gguf, NamesADamagedHeader) {
  const std::string whole = bytes;
  const auto expect = [&](const char* cause) {
    EXPECT_THAT([&] { open(); }, fails_with("x.gguf", cause));
    bytes = whole;
  };
  bytes[0] = 'X';
  expect("does not begin with");
  set<uint32_t>(4, 1);
  expect("version 1");
  set<uint32_t>(4, 3 << 24);
  expect("big-endian");
  set(8, UINT64_MAX);
  expect("tensors");
  set<uint32_t>(after("general.architecture"), 77);
  expect("type 77");
  bytes = "version https://git-lfs.github.com/spec/v1\n";
  expect("git lfs pull");
  bytes.resize(300);
  expect("within its header");
  bytes.resize(bytes.size() - 100);
  expect("output_norm.weight ends at byte");
  rename("blk.1.attn_q.weight", "blk.0.attn_q.weight");
  expect("blk.0.attn_q.weight twice");

  constexpr size_t kShapeBytes = sizeof(uint32_t) + 2 * sizeof(uint64_t);
  set<uint32_t>(after("blk.1.attn_q.weight") + kShapeBytes, 144);
  expect("blk.1.attn_q.weight has the type 144");
  set<uint32_t>(after("blk.1.attn_q.weight") + kShapeBytes, 12);
  expect("not whole blocks of Q4_K");
  set<uint64_t>(after("blk.1.attn_q.weight") + kShapeBytes + sizeof(uint32_t), 32);
  expect("overlaps");
}

TEST_F(Gguf, NamesAnArchitectureThatItLacks) {
  bytes.replace(bytes.find("qwen3", after("general.architecture")), 5, "mamba");
  EXPECT_THAT([&] { open(); }, fails_with("architecture mamba", "docs/reference/gguf.md"));
  start_from("qwen3.5-moe/mmproj.gguf");
  EXPECT_THAT([&] { open(); }, fails_with("encoder alone", "--mmproj"));
}

TEST_F(Gguf, PassesOverNoKey) {
  rename("qwen3.attention.value_length", "qwen3.attention.output_scale");
  EXPECT_THAT([&] { open(); }, fails_with("qwen3.attention.output_scale", "could change the results"));
  start_from("qwen3/model.gguf");
  rename("qwen3.block_count", "prism.block_count");
  EXPECT_THAT([&] { open(); }, fails_with("prism.block_count"));
  start_from("minimax-m2/model.gguf");
  set_key("expert_gating_func", 1);
  EXPECT_THAT([&] { open(); }, fails_with("expert_gating_func", "only with 2"));
}

TEST_F(Gguf, SpeaksOfTensorsByTheirStoredNames) {
  rename("blk.1.attn_q.weight", "blk.1.attn_x.weight");
  const std::unique_ptr<Weights> weights = open_weights(open());
  weights->matrix("model.layers.1.self_attn.q_proj", {96, 70});
  weights->matrix("model.layers.1.self_attn.k_proj", {70, 48});
  EXPECT_THAT(weights->problems(), Contains(says("blk.1.attn_q.weight is missing from x.gguf")));
  EXPECT_THAT(weights->problems(), Contains(says("blk.1.attn_k.weight", "[48, 70]", "[70, 48]")));
  EXPECT_THAT(weights->problems(), Contains(says("blk.1.attn_x.weight", "no place")));
}

TEST_F(Gguf, KeepsReorderedMatricesInTheirBlocks) {
  const auto weights = open_weights(open_checkpoint(fixture("gguf/blocks-qwen3.5")));
  const Matrix ordered = weights->matrix("model.layers.0.linear_attn.out_proj", {64, 256});
  const Matrix moved = weights->matrix("model.layers.1.linear_attn.out_proj", {64, 256});
  EXPECT_EQ(ordered.scheme, "Q4_K");
  EXPECT_TRUE(ordered.format.input.order);
  EXPECT_EQ(moved.scheme, "Q8_0");
  EXPECT_FALSE(moved.format.input.order);

  const auto scaled = open_weights(open_checkpoint(fixture("gguf/blocks-nvfp4")));
  EXPECT_EQ(scaled->matrix("model.layers.0.mlp.experts.2.up_proj", {64, 64}).scheme, "NVFP4");
  EXPECT_EQ(scaled->matrix("model.layers.0.self_attn.o_proj", {64, 64}).format.element, Element::fp8);
}

TEST_F(Gguf, OpensASetFromAnyPartAndNamesOneThatIsMissingOrForeign) {
  dir.copy_fixture("gguf/blocks-mixture");
  const auto part = [&](int number) {
    return dir.path() / fmt::format("model-0000{}-of-00003.gguf", number);
  };
  for (const fs::path& given : {part(1), part(3), dir.path()}) {
    EXPECT_THAT(open_checkpoint(given).gguf->parts, ElementsAre(part(1), part(2), part(3)));
  }
  fs::resize_file(part(3), fs::file_size(part(3)) / 2);
  EXPECT_THAT([&] { open_checkpoint(part(1)); }, fails_with("00003-of-00003.gguf is truncated"));
  fs::rename(part(3), part(2));
  EXPECT_THAT([&] { open_checkpoint(part(1)); }, fails_with("00002-of-00003.gguf is not part 2"));
  fs::remove(part(2));
  EXPECT_THAT([&] { open_checkpoint(part(1)); }, fails_with("00002-of-00003.gguf is missing"));
  fs::rename(part(1), dir.path() / "renamed.gguf");
  EXPECT_THAT([&] { open_checkpoint(dir.path()); }, fails_with("renamed.gguf is one of 3 parts"));
}

TEST_F(Gguf, AFolderWillDoIfItHoldsOneModelAndNoSafetensors) {
  put("qwen3/model.gguf", "a.gguf");
  dir.write("config.json", "{}");
  dir.write("imatrix.gguf", "");
  EXPECT_EQ(open_checkpoint(dir.path()).folder, dir.path() / "a.gguf");
  put("qwen2/model.gguf", "b.gguf");
  EXPECT_THAT([&] { open_checkpoint(dir.path()); }, fails_with("several", "a.gguf, b.gguf"));
  dir.write("model.safetensors", "");
  EXPECT_FALSE(open_checkpoint(dir.path()).gguf);
  EXPECT_THAT([&] { open_checkpoint(dir.path() / "c.gguf"); }, fails_with("there is no file", "c.gguf"));
  EXPECT_THAT([&] { open_checkpoint("models/c.gguf"); }, fails_with("there is no file models/c.gguf"));
}

TEST_F(Gguf, TakesTheEncoderBesideItOnlyIfThatIsSurelyItsOwn) {
  put("qwen3.5-moe/model.gguf", "a.gguf");
  put("qwen3-vl-moe/mmproj.gguf", "mmproj-other.gguf");
  EXPECT_EQ(mmproj_of("a.gguf"), "");

  start_from("qwen3.5-moe/mmproj.gguf");
  bytes[after("general.name") + sizeof(uint32_t) + sizeof(uint64_t)] = '#';
  const fs::path unnamed = dir.write("mmproj-F16.gguf", bytes);
  EXPECT_EQ(mmproj_of("a.gguf"), "mmproj-F16.gguf");
  put("qwen3/model.gguf", "b.gguf");
  EXPECT_EQ(mmproj_of("a.gguf"), "");
  put("qwen3.5-moe/mmproj.gguf", "a.mmproj.gguf");
  EXPECT_EQ(mmproj_of("a.gguf"), "a.mmproj.gguf");

  const auto open_with = [&](const char* model, const fs::path& mmproj) {
    return open_checkpoint(dir.path() / model, {}, "main", {}, mmproj);
  };
  EXPECT_EQ(open_with("a.gguf", unnamed).gguf->mmproj, unnamed);
  EXPECT_FALSE(open_with("a.gguf", "").config.has("vision_config"));
  EXPECT_THAT([&] { open_with("a.gguf", dir.path() / "mmproj-other.gguf"); }, fails_with("another model"));
  EXPECT_THAT([&] { open_with("a.gguf", dir.path() / "b.gguf"); }, fails_with("b.gguf is not the mmproj"));
  EXPECT_THAT([&] { open_with("b.gguf", unnamed); }, fails_with("leave out --mmproj"));
}

TEST_F(Gguf, FindsTheEncoderAboveTheFoldersOfOneModelsTypes) {
  for (const char* name : {"Q4_K_M/a.gguf", "Q8_0/a.gguf"}) put("qwen3.5-moe/model.gguf", name);
  start_from("qwen3.5-moe/mmproj.gguf");
  bytes[after("general.name") + sizeof(uint32_t) + sizeof(uint64_t)] = '#';
  dir.write("mmproj.gguf", bytes);
  EXPECT_EQ(mmproj_of("Q8_0/a.gguf"), "mmproj.gguf");
  put("qwen3/model.gguf", "other/b.gguf");
  EXPECT_EQ(mmproj_of("Q8_0/a.gguf"), "");
}

TEST_F(Gguf, BoundsImagesAsQwenDoesUnlessTheFileSays) {
  put("qwen3.5-moe/model.gguf", "a.gguf");
  start_from("qwen3.5-moe/mmproj.gguf");
  rename("clip.vision.image_max_pixels", "none.vision.image_max_pixels");
  dir.write("mmproj.gguf", bytes);
  const Config processor = open_checkpoint(dir.path()).gguf->image_processor.value();
  EXPECT_EQ(processor.get<int>("min_pixels"), 4096);
  EXPECT_EQ(processor.get<int>("max_pixels"), 16'777'216);
}

}  // namespace
}  // namespace moraine::testing
