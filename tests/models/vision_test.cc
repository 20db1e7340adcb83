#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <random>
#include <regex>

#include "base/file.h"
#include "base/floats.h"
#include "base/vectors.h"
#include "device/cpu/kernels.h"
#include "graph/passes.h"
#include "image/decode.h"
#include "image/image.h"
#include "image/settings.h"
#include "models/image_encoder.h"
#include "models/tensors.h"
#include "quantize/modelslim_checkpoint.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/paths.h"
#include "support/plain_rounding.h"
#include "support/thread_ranks.h"

// Qwen3-VL and Qwen3.5, program by program, against what transformers gave.
namespace moraine::testing {
namespace {

using Logits = std::vector<Floats>;

constexpr int kLongestText = 512;

Model build_from(const Checkpoint& checkpoint, const BuildOptions& options = {},
                 const Recipe& recipe = as_stored) {
  Model model = build_model(checkpoint.config, *open_weights(checkpoint), recipe, options);
  model.require_no_problems(checkpoint.name);
  return model;
}

// A model over one sequence at a time.
class Reader {
 public:
  Reader(const Checkpoint& checkpoint, Device& device, const BuildOptions& options = {},
         const Recipe& recipe = as_stored)
      : checkpoint_(checkpoint), model_(build_from(checkpoint, options, recipe)) {
    model_.for_each_graph(quantize_inputs);
    model_.for_each_graph(drop_unwanted_rows);
    program_ = device.load(model_.graph, capacity_, nullptr);
    if (model_.draft) head_ = device.load(*model_.draft, capacity_, program_.get());
    if (model_.encoder) encoder_.emplace(device, *model_.encoder, 1024);
  }

  Floats encode(const std::string& file) {
    const ImageSettings settings = read_image_settings(checkpoint_);
    const Image image = make_image(decode_image(read_text(fixture("images/" + file))), settings);
    Floats patches(image.grid.num_patches() * settings.patch_values());
    write_patches(image, settings, patches);
    return encoder_->encode(patches, image.grid.rows, image.grid.columns);
  }

  // Of each token of a fixture's case. Result 1 is the hidden states.
  Logits read(const Json& one, int chunk = kLongestText, int result = 0) {
    const auto tokens = one["tokens"].get<Tokens>();
    const auto places = one.value("positions", std::vector<std::array<int, 3>>());
    Floats encoded;
    for (const std::string& file : one.value("images", std::vector<std::string>())) {
      std::ranges::copy(encode(file), std::back_inserter(encoded));
    }
    const int width = model_.encoder ? model_.encoder->row_width() : 1;
    std::vector row_of_token(tokens.size(), -1);
    for (int i = 0, used = 0; used < std::ssize(encoded) / width; ++i) {
      if (tokens.at(i) == checkpoint_.config.get<int>("image_token_id")) row_of_token[i] = used++;
    }

    Logits logits;
    for (int first = 0; first < std::ssize(tokens); first += chunk) {
      const int count = std::min<int>(chunk, tokens.size() - first);
      std::vector<Binding> inputs;
      if (!encoded.empty()) {
        inputs = {{ports::kImageEmbeds, RowsView::of(encoded, width),
                   std::span(row_of_token).subspan(first, count)},
                  {ports::kMropePositions,
                   {std::as_bytes(std::span(places).subspan(first)).data(), sizeof places[0], count}}};
      }
      program_->eager().run(lone_step(capacity_, tokens, {first, first + count}), inputs);
      const ResultRows rows = all_results(program_->eager(), model_.graph)[result];
      for (int row = 0; row < count; ++row) logits.push_back(copy_of(rows[row]));
    }
    return logits;
  }

  std::vector<ResultRows> draft(const Tokens& tokens, const Floats& hidden, Range positions) {
    RowsView rows = RowsView::of(hidden, model_.graph.type(model_.graph.results[1].value).width);
    rows.num_rows = positions.size();
    head_->eager().run(lone_step(capacity_, std::span(tokens).subspan(1), positions),
                       std::array{Binding{ports::kHiddenStates, rows}});
    return all_results(head_->eager(), *model_.draft);
  }

 private:
  Checkpoint checkpoint_;
  Model model_;
  Capacity capacity_ = lone_capacity(model_.graph, kLongestText);
  std::unique_ptr<Program> program_;
  std::unique_ptr<Program> head_;
  std::optional<ImageEncoder> encoder_;
};

Floats log_softmax(Floats logits) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  for (float& logit : logits) logit -= std::log(total);
  return logits;
}

Floats prompt_logprobs(const Logits& logits, const Json& one) {
  Floats logprobs;
  for (size_t i = 1; i < logits.size(); ++i) logprobs.push_back(log_softmax(logits[i - 1])[one["tokens"][i]]);
  return logprobs;
}

class VisionFamilies : public ::testing::Test {
 protected:
  static Checkpoint original(const std::string& name) { return open_checkpoint(fixture("vision/" + name)); }
  static Json expected_of(const std::string& name) {
    return read_json(fixture("vision/" + name) / "expected.json");
  }

  // A copy with its config.json patched, and its tensors changed.
  Checkpoint altered(const std::string& name, const std::string& patch,
                     const std::function<void(Tensors&)>& change = {}) {
    const TempDir& dir = dirs.emplace_back();
    dir.copy_fixture("vision/" + name);
    Json config = read_json(dir.path() / "config.json");
    config.merge_patch(parse_json(patch, "the patch"));
    dir.write("config.json", to_text(config));
    if (change) rewrite(dir.path() / "model.safetensors", change);
    return open_checkpoint(dir.path());
  }

  Logits on_ranks_of(const Layout& layout, const Checkpoint& checkpoint, const Json& one,
                     const Recipe& recipe) {
    Logits leaders;
    on_ranks(layout.tensor, [&](Communicator& communicator) {
      const Ranks ranks{communicator, layout, Topology::in_runs(layout.tensor, layout.tensor)};
      ThreadPool alone(1);
      const std::unique_ptr<Device> device = open_cpu(alone, "auto", &ranks);
      Logits logits = Reader(checkpoint, *device, {.shard = {layout, ranks.rank()}}, recipe).read(one);
      if (ranks.rank() == 0) leaders = std::move(logits);
    });
    return leaders;
  }

  std::deque<TempDir> dirs;
  ThreadPool pool{2};
  const std::unique_ptr<Device> opened = open_cpu(pool);
  Device& cpu = *opened;
  ReferenceDevice reference;
};

class EachVisionFamily : public VisionFamilies, public ::testing::WithParamInterface<std::string> {
 protected:
  // The median token errs as it does with plain rounding, give or take half a bit.
  void expect_error_of_eight_bits(Reader& reader) {
    const Logits exact = Reader(checkpoint, cpu).read(with_image);
    const Logits plain = Reader(checkpoint, cpu, {}, plain_rounding(Element::int8)).read(with_image);
    const double error = error_quantile(reader.read(with_image), exact, 0.5);
    EXPECT_GT(error, 0);
    EXPECT_LT(error, 2 * error_quantile(plain, exact, 0.5));
  }

  const Checkpoint checkpoint = original(GetParam());
  const Json expected = expected_of(GetParam());
  const Json with_image = expected["image_cases"][0];
};

TEST_P(EachVisionFamily, EncodesAnImageAsTransformersDoes) {
  const Json& one = expected["encoder_cases"][0];
  Json rows;
  for (size_t token = 0; token < one["output"].size(); ++token) {
    for (const Json& value : one["output"][token]) rows.push_back(value);
    for (const Json& feature : one["deepstack"]) {
      rows.insert(rows.end(), feature[token].begin(), feature[token].end());
    }
  }
  EXPECT_THAT(Reader(checkpoint, cpu).encode(one["image"]), is_near(rows));
  EXPECT_THAT(Reader(checkpoint, reference).encode(one["image"]), is_near(rows));
}

TEST_P(EachVisionFamily, IsWithinAThousandthOfTransformers) {
  const auto check = [](Reader& reader, const Json& one) {
    SCOPED_TRACE(::testing::Message() << "tokens: " << one["tokens"].size());
    const Logits logits = reader.read(one);
    EXPECT_THAT(prompt_logprobs(logits, one), is_near(one["logprobs"]));
    EXPECT_THAT(log_softmax(logits.back()), is_near(one["last_logprobs"]));
  };
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    const std::unique_ptr<Device> device = open_cpu(pool, kernels->name);
    Reader reader(checkpoint, *device);
    for (const Json& one : expected["cases"]) check(reader, one);
    for (const Json& one : expected["image_cases"]) check(reader, one);
  }
  Reader scalar(checkpoint, reference);
  check(scalar, with_image);
}

TEST_P(EachVisionFamily, GivesTheSameBitsInAnyChunksAndOnAnyRanks) {
  for (const Recipe& recipe : {Recipe(as_stored), with_int16_encoder(find_recipe("w4a8"))}) {
    Reader reader(checkpoint, cpu, {}, recipe);
    const Logits whole = reader.read(with_image);
    for (const int chunk : {1, 7}) EXPECT_TRUE(reader.read(with_image, chunk) == whole) << chunk;
    for (const int tensor : {2, 3, 4}) {
      EXPECT_TRUE(on_ranks_of({tensor}, checkpoint, with_image, recipe) == whole) << tensor << " ranks";
    }
  }
  const Logits sharded =
      on_ranks_of({.tensor = 2, .expert_parallel = true}, checkpoint, with_image, as_stored);
  EXPECT_THAT(prompt_logprobs(sharded, with_image), is_near(with_image["logprobs"]));
}

TEST_P(EachVisionFamily, QuantizesAtLoadWithAFloatEncoder) {
  Reader reader(checkpoint, cpu, {}, find_recipe("w8a8-dynamic"));
  expect_error_of_eight_bits(reader);
  EXPECT_EQ(reader.encode("tall.png"), Reader(checkpoint, cpu).encode("tall.png"));
}

TEST_P(EachVisionFamily, ALargeImageIsEncodedInMorePartsWithTheBitsOfOne) {
  const Model model = build_from(checkpoint);
  const VisionEncoder& tower = model.encoder.value();
  constexpr int kColumns = 50;
  constexpr int kPatches = 42 * kColumns;
  Floats patches(int64_t{kPatches} * tower.patch_values());
  std::ranges::generate(patches,
                        [random = std::minstd_rand(1)]() mutable { return random() % 255 / 128.0F - 1; });

  std::vector<int> places;
  Step step;
  step.add_sequence(std::vector<Token>(kPatches), 0, 0);
  for (int patch = 0; patch < kPatches; ++patch) {
    places.insert(places.end(), {0, patch / kColumns, patch % kColumns});
    if (patch % tower.patches_per_token() == 0) step.output_rows.push_back(patch);
  }
  const std::array inputs{Binding{ports::kPixelValues, RowsView::of(patches, tower.patch_values())},
                          Binding{ports::kMropePositions, RowsView::of(places, 3)}};
  const auto whole = cpu.load(tower.graph, {kPatches, step.num_outputs()}, nullptr);
  const auto parted = cpu.load(tower.graph, {kPatches, step.num_outputs()}, nullptr);
  whole->eager().run(step, inputs);
  int num_parts = 1;
  while (!parted->eager().run_part(step, inputs, num_parts - 1)) ++num_parts;
  const ResultRows wanted = whole->eager().fetch_all(ports::kImageEmbeds);
  const ResultRows rows = parted->eager().fetch_all(ports::kImageEmbeds);
  for (int row = 0; row < step.num_outputs(); ++row) {
    ASSERT_TRUE(std::ranges::equal(rows[row], wanted[row])) << row;
  }
  EXPECT_EQ(num_parts, 1 + 3 * checkpoint.config.json()["vision_config"]["depth"].get<int>());
}

TEST_P(EachVisionFamily, AnEncoderInInt16ErrsLessThanRoundingItsResultToBfloat16) {
  const Floats exact = Reader(checkpoint, cpu).encode("photo.jpg");
  const Floats rows = Reader(checkpoint, cpu, {}, with_int16_encoder(as_stored)).encode("photo.jpg");
  double our_squares = 0;
  double rounding_squares = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    our_squares += std::pow(rows.at(i) - exact[i], 2);
    rounding_squares += std::pow(static_cast<float>(BFloat16(exact[i])) - exact[i], 2);
  }
  EXPECT_GT(our_squares, 0);
  EXPECT_LT(std::sqrt(our_squares / rounding_squares), 0.25);
}

TEST_P(EachVisionFamily, RunsWithoutItsEncoderWhetherOrNotThatIsStored) {
  const Json& text = expected["cases"][0];
  const Logits logits = Reader(checkpoint, cpu).read(text);
  const Checkpoint blind = altered(GetParam(), "{}", [](Tensors& tensors) {
    std::erase_if(tensors, [](const auto& tensor) { return tensor.first.starts_with("model.visual."); });
  });
  EXPECT_FALSE(build_from(checkpoint, {.with_encoder = false}).encoder);
  EXPECT_EQ(Reader(blind, cpu, {.with_encoder = false}).read(text), logits);
  EXPECT_EQ(Reader(blind, cpu).read(text), logits);
}

TEST_P(EachVisionFamily, KeepsItsEncoderAndItsHeadThroughTheQuantizeCommand) {
  const TempDir dir;
  const auto tokens = expected["cases"].back()["tokens"].get<Tokens>();
  write_modelslim(checkpoint, dir.path() / "out", {.text = Windows{tokens}}, pool);
  const BuildOptions options{.with_draft = GetParam().starts_with("qwen3.5")};
  Reader before(checkpoint, cpu, options);
  Reader after(open_checkpoint(dir.path() / "out"), cpu, options);
  expect_error_of_eight_bits(after);
  EXPECT_EQ(after.encode("tall.png"), before.encode("tall.png"));
  if (!options.with_draft) return;
  const Floats hidden = before.read(expected["cases"][0], kLongestText, 1)[0];
  EXPECT_EQ(copy_of(after.draft(tokens, hidden, {0, 1})[0][0]),
            copy_of(before.draft(tokens, hidden, {0, 1})[0][0]));
}

INSTANTIATE_TEST_SUITE_P(Fixtures, EachVisionFamily,
                         ::testing::Values("qwen3-vl", "qwen3-vl-moe", "qwen3.5", "qwen3.5-moe", "qwen4-moe"),
                         [](const auto& info) {
                           return std::regex_replace(info.param, std::regex("[-.]"), "_");
                         });

TEST_F(VisionFamilies, TheHeadOfQwen35DraftsFromTheModelAndFromItself) {
  for (const char* name : {"qwen3.5", "qwen3.5-moe"}) {
    Reader reader(original(name), cpu, {.with_draft = true});
    const Json expected = expected_of(name);
    for (const Json& one : expected["draft_cases"]) {
      auto tokens = one["tokens"].get<Tokens>();
      const int count = static_cast<int>(tokens.size()) - 1;
      Floats hidden;
      for (const Floats& row : reader.read(one, kLongestText, 1)) {
        hidden.insert(hidden.end(), row.begin(), row.end());
      }
      const std::vector results = reader.draft(tokens, hidden, {0, count});
      Tokens drafts;
      for (int row = 0; row < count; ++row) drafts.push_back(best_token(results[0][row]));
      EXPECT_EQ(drafts, one["drafts"].get<Tokens>());
      EXPECT_THAT(copy_of(results[0][count - 1]), is_near(one["last_logits"]));
      tokens.push_back(drafts.back());
      EXPECT_THAT(copy_of(reader.draft(tokens, copy_of(results[1][count - 1]), {count, count + 1})[0][0]),
                  is_near(one["next_logits"]));
    }
  }
  const Checkpoint headless = altered("qwen3.5", "{}", [](Tensors& tensors) {
    std::erase_if(tensors, [](const auto& tensor) { return tensor.first.starts_with("mtp."); });
  });
  EXPECT_FALSE(build_from(headless).draft);
  EXPECT_THAT([&] { build_from(headless, {.with_draft = true}); }, fails_with("mtp.fc.weight", "ngram"));
}

TEST_F(VisionFamilies, AnMmprojFileGivesAGgufModelItsImages) {
  for (const std::string name : {"qwen3-vl-moe", "qwen3.5-moe", "qwen4-moe"}) {
    Reader reader(open_checkpoint(fixture("gguf/" + name) / "model.gguf"), cpu);
    const Json expected = expected_of(name);
    for (const Json& one : expected["image_cases"]) {
      EXPECT_THAT(prompt_logprobs(reader.read(one), one), is_near(one["logprobs"])) << name;
    }
  }
}

TEST_F(VisionFamilies, TheHeadsOfGgufFilesDraftAsThoseOfTheirSources) {
  for (const std::string name : {"qwen3.5-moe", "qwen4-moe"}) {
    const Json one = expected_of(name)["cases"][0];
    const auto tokens = one["tokens"].get<Tokens>();
    const auto last_logits = [&](const Checkpoint& checkpoint) {
      Reader reader(checkpoint, cpu, {.with_draft = true});
      Floats hidden;
      for (const Floats& row : reader.read(one, kLongestText, 1)) {
        hidden.insert(hidden.end(), row.begin(), row.end());
      }
      const int count = static_cast<int>(tokens.size()) - 1;
      return copy_of(reader.draft(tokens, hidden, {0, count})[0][count - 1]);
    };
    EXPECT_THAT(last_logits(open_checkpoint(fixture("gguf/" + name))),
                is_near(Json(last_logits(original(name)))))
        << name;
  }
}

TEST_F(VisionFamilies, Qwen35MayBeALanguageModelAlone) {
  const Json text = expected_of("qwen3.5")["cases"][0];
  Json patch = original("qwen3.5").config.json()["text_config"];
  patch.update(
      {{"architectures", {"Qwen3_5ForCausalLM"}}, {"text_config", nullptr}, {"vision_config", nullptr}});
  for (const char* body : {"model.", "model.language_model."}) {
    const Checkpoint alone = altered("qwen3.5", to_text(patch), [&](Tensors& tensors) {
      for (auto& [name, tensor] : tensors) {
        tensor.name = std::regex_replace(name, std::regex("model.language_model."), body);
      }
    });
    EXPECT_FALSE(build_from(alone).encoder);
    EXPECT_THAT(prompt_logprobs(Reader(alone, cpu).read(text), text), is_near(text["logprobs"]));
  }
}

TEST_F(VisionFamilies, StackedExpertsMayLieEitherWay) {
  const Checkpoint swapped = altered("qwen3-vl-moe", "{}", [](Tensors& tensors) {
    for (auto& [name, tensor] : tensors) {
      if (name.find(".experts.") == std::string::npos) continue;
      const Floats stored = to_floats(tensor.bytes, tensor.dtype);
      const int64_t rows = tensor.shape[1];
      const int64_t columns = tensor.shape[2];
      Floats values(stored.size());
      for (size_t i = 0; i < stored.size(); ++i) {
        values[(i / (rows * columns) * columns + i % columns) * rows + i / columns % rows] = stored[i];
      }
      tensor = {name, DType::f32, {tensor.shape[0], columns, rows}, 0, to_bytes(values)};
    }
  });
  const Json text = expected_of("qwen3-vl-moe")["cases"][0];
  EXPECT_EQ(Reader(swapped, cpu).read(text), Reader(original("qwen3-vl-moe"), cpu).read(text));
}

// Rounds every projection, the encoder's too, to W8A8_DYNAMIC. Returns the description.
Json as_modelslim(Tensors& tensors) {
  Json description = {{"model_quant_type", "W8A8_DYNAMIC"}};
  const std::regex projection(R"(.*\.(layers|blocks)\..*(proj|qkv|_z|fc\d)\.weight)");
  for (const auto& [name, tensor] : Tensors(tensors)) {
    description[name] = "FLOAT";
    if (!std::regex_match(name, projection)) continue;
    const Floats weights = to_floats(tensor.bytes, tensor.dtype);
    Floats scales(tensor.shape[0]);
    std::vector<int8_t> codes(weights.size());
    for (size_t i = 0; i < weights.size(); ++i) {
      scales[i / tensor.shape[1]] = std::max(scales[i / tensor.shape[1]], std::abs(weights[i]) / 127);
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      codes[i] = std::rint(weights[i] / scales[i / tensor.shape[1]]);
    }
    tensors[name] = {name, DType::i8, tensor.shape, 0, to_bytes(codes)};
    tensors[name + "_scale"] = {name + "_scale", DType::f32, {tensor.shape[0], 1}, 0, to_bytes(scales)};
    description[name] = description[name + "_scale"] = "W8A8_DYNAMIC";
  }
  return description;
}

TEST_F(VisionFamilies, ModelSlimNeedNotDescribeTheHead) {
  for (const char* name : {"qwen3-vl", "qwen3.5", "qwen3.5-moe"}) {
    SCOPED_TRACE(name);
    const Json one = expected_of(name)["image_cases"][0];
    Json description;
    const Checkpoint quantized =
        altered(name, "{}", [&](Tensors& tensors) { description = as_modelslim(tensors); });
    description["lm_head.weight"] = "FLOAT";
    dirs.back().write("quant_model_description.json", to_text(description));
    const Logits logits = Reader(quantized, cpu).read(one);
    const Recipe rounded_alike = [&](std::vector<Matrix> parts, MatrixRole role) {
      for (Matrix& part : parts) {
        if (description.contains(part.name + ".weight_scale")) part = rounded_plainly(part, Element::int8);
      }
      return as_stored(std::move(parts), role);
    };
    EXPECT_TRUE(Reader(original(name), cpu, {}, rounded_alike).read(one) == logits);
    EXPECT_FALSE(Reader(original(name), cpu).read(one) == logits);

    description.erase("lm_head.weight");
    dirs.back().write("quant_model_description.json", to_text(description));
    EXPECT_TRUE(on_ranks_of({2}, quantized, one, as_stored) == logits);
  }
}

TEST_F(VisionFamilies, NameWhatTheyCannotRun) {
  const auto loading = [&](const char* part, const std::string& key, const std::string& value) {
    return [checkpoint = altered("qwen3.5", fmt::format(R"({{"{}": {{"{}": {}}}}})", part, key, value))] {
      build_from(checkpoint);
    };
  };
  for (const auto& [key, value] : {std::pair("num_heads", "4"),
                                   {"out_hidden_size", "50"},
                                   {"in_channels", "1"},
                                   {"hidden_act", R"("relu")"},
                                   {"patch_size", "9999"}}) {
    EXPECT_THAT(loading("vision_config", key, value), fails_with(std::string("vision_config.") + key, value));
  }
  for (const auto& [key, value] : {std::pair("linear_num_key_heads", "4"),
                                   {"linear_conv_kernel_dim", "0"},
                                   {"layer_types", R"(["mamba"])"},
                                   {"attn_output_gate", "false"}}) {
    EXPECT_THAT(loading("text_config", key, value), fails_with(std::string("text_config.") + key));
  }
  EXPECT_THAT(loading("text_config", "rope_parameters", R"({"mrope_section": [3, 3]})"),
              fails_with("mrope_section"));

  const Model model = build_from(original("qwen3.5"));
  ImageEncoder encoder(cpu, *model.encoder, 16);
  EXPECT_THAT([&] { encoder.encode({}, 4, 6); }, fails_with("16 patches", "4 x 6"));
  EXPECT_THAT([&] { encoder.encode({}, 2, 2); }, fails_with("4 patches"));
}

TEST_F(VisionFamilies, PublishedConfigsHaveTheirPublishedSizes) {
  const std::filesystem::path configs = shared("samples/configs");
  if (!exists(configs)) GTEST_SKIP() << "../shared is absent";
  for (const auto& [name, billions] : {std::pair("Qwen3-VL-2B-Instruct", 2.1),
                                       {"Qwen3-VL-30B-A3B-Instruct", 31.1},
                                       {"Qwen3.5-27B", 27.4},
                                       {"Qwen3.5-35B-A3B", 35.1}}) {
    const Checkpoint checkpoint{.config = Config::read(configs / (std::string(name) + ".json"))};
    EXPECT_NEAR(build_model(checkpoint.config, *dummy_weights(checkpoint)).num_parameters / 1e9, billions,
                0.05)
        << name;
  }
}

}  // namespace
}  // namespace moraine::testing
