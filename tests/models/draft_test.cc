#include <gtest/gtest.h>

#include "base/json.h"
#include "base/vectors.h"
#include "checkpoint/checkpoint.h"
#include "graph/passes.h"
#include "models/expected.h"
#include "models/model.h"
#include "models/tensors.h"
#include "quantize/modelslim_checkpoint.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/paths.h"

// A wrong draft head still gives the right text, so the head itself is compared with transformers' MtpModel.
namespace moraine::testing {
namespace {

Model model_in(const std::filesystem::path& folder, bool with_draft = true,
               const Recipe& recipe = as_stored) {
  const Checkpoint checkpoint = open_checkpoint(folder);
  Model model = build_model(checkpoint.config, *open_weights(checkpoint), recipe, {.with_draft = with_draft});
  model.require_no_problems(checkpoint.name);
  return model;
}

// A model and its head, over one sequence.
class Drafter {
 public:
  Drafter(Model model, Device& device) : model_(std::move(model)) {
    for (Graph* graph : {&model_.graph, &*model_.draft}) {
      quantize_inputs(*graph);
      drop_unwanted_rows(*graph);
    }
    target_ = device.load(model_.graph, capacity_, nullptr);
    head_ = device.load(*model_.draft, capacity_, target_.get());
  }

  // Of all tokens but the last, from a step that wants a single output.
  Floats hidden_states(const Tokens& tokens) {
    Step step = lone_step(capacity_, tokens, {0, static_cast<int>(tokens.size()) - 1});
    step.output_rows = {step.output_rows.back()};
    target_->eager().run(step);
    const ResultRows rows = target_->eager().fetch_all(ports::kHiddenStates);
    Floats hidden;
    for (size_t row = 0; row + 1 < tokens.size(); ++row) {
      hidden.insert(hidden.end(), rows[row].begin(), rows[row].end());
    }
    return hidden;
  }

  // The logits and the head's own hidden states. `hidden` has a row for each of the positions.
  std::vector<ResultRows> draft(const Tokens& tokens, std::span<const float> hidden, Range positions) {
    const Floats rows(hidden.begin(), hidden.end());
    head_->eager().run(
        lone_step(capacity_, std::span(tokens).subspan(1), positions),
        std::array{Binding{ports::kHiddenStates,
                           RowsView::of(rows, static_cast<int>(rows.size()) / positions.size())}});
    return all_results(head_->eager(), *model_.draft);
  }

  std::vector<ResultRows> draft(const Tokens& tokens) {
    return draft(tokens, hidden_states(tokens), {0, static_cast<int>(tokens.size()) - 1});
  }

 private:
  static constexpr int kMaxLength = 304;

  Model model_;
  Capacity capacity_ = lone_capacity(model_.graph, kMaxLength);
  std::unique_ptr<Program> target_;
  std::unique_ptr<Program> head_;
};

class DraftHead : public ::testing::Test {
 protected:
  Floats last_logits(const std::filesystem::path& folder, const Floats& hidden) {
    Drafter drafter(model_in(folder), cpu);
    return copy_of(drafter.draft(text, hidden, {0, 4})[0][3]);
  }

  ThreadPool pool{2};
  const std::unique_ptr<Device> opened = open_cpu(pool);
  Device& cpu = *opened;
  ReferenceDevice reference;
  TempDir dir;
  const std::filesystem::path trained = fixture("drafting/deepseek-v3");
  const Tokens text = {4, 17, 19, 9, 49};
};

TEST_F(DraftHead, GivesTheLogitsOfTransformers) {
  for (const char* name :
       {"models/deepseek-v3", "models/glm4-moe", "models/qwen3-next", "models/qwen4", "models/qwen4-exp",
        "models/deepseek-v32", "models/glm-5", "models/deepseek-v4", "models/glm5-next", "gguf/glm4-moe",
        "gguf/qwen3-next", "gguf/deepseek-v32", "gguf/glm-5", "gguf/glm5-next"}) {
    const Json expected = read_expected(name);
    for (Device* device : std::initializer_list<Device*>{&cpu, &reference}) {
      Drafter drafter(model_in(fixture(name)), *device);
      for (const Json& one : expected["cases"]) {
        const int length = static_cast<int>(one["tokens"].size());
        if (device == &reference && length > 100) continue;
        SCOPED_TRACE(::testing::Message() << name << ", tokens: " << length);
        const std::vector results = drafter.draft(one["tokens"].get<Tokens>());
        Floats largest(length - 1);
        for (int row = 0; row < length - 1; ++row) largest[row] = std::ranges::max(results[0][row]);
        EXPECT_THAT(largest, is_near(one["draft_largest_logits"]));
        EXPECT_THAT(copy_of(results[0][length - 2]), is_near(one["draft_last_logits"]));
        EXPECT_THAT(copy_of(results[1][length - 2]), is_near(one["draft_last_hidden"]));
      }
    }
  }
}

TEST_F(DraftHead, OnceTrainedDraftsWhatTransformersDraftsAlsoFromItsOwnOutput) {
  Drafter drafter(model_in(trained), cpu);
  const Json expected = read_json(trained / "expected.json");
  for (const Json& one : expected["cases"]) {
    auto tokens = one["prompt"].get<Tokens>();
    for (const Json& token : one["greedy"]) tokens.push_back(token);
    const Floats hidden = drafter.hidden_states(tokens);
    const size_t width = hidden.size() / (tokens.size() - 1);
    Tokens drafts;
    Tokens second_drafts;
    for (int i = 0; i + 1 < std::ssize(tokens); ++i) {
      const std::vector first =
          drafter.draft(tokens, std::span(hidden).subspan(i * width, width), {i, i + 1});
      Tokens guessed(tokens.begin(), tokens.begin() + i + 2);
      guessed.push_back(drafts.emplace_back(best_token(first[0][0])));
      second_drafts.push_back(best_token(drafter.draft(guessed, copy_of(first[1][0]), {i + 1, i + 2})[0][0]));
    }
    EXPECT_EQ(drafts, one["drafts"].get<Tokens>());
    EXPECT_EQ(second_drafts, one["second_drafts"].get<Tokens>());
  }
}

TEST_F(DraftHead, NeverReadsWhatItBorrows) {
  for (const Recipe& recipe : {Recipe(as_stored), find_recipe("w4a8")}) {
    Model model = model_in(trained, true, recipe);
    const Floats expected = copy_of(Drafter(model, cpu).draft(text)[0][3]);
    ASSERT_EQ(model.draft->borrowed.size(), 2);
    Graph holding_all = *model.draft;
    holding_all.borrowed.clear();
    int64_t borrowed_bytes = 0;
    for (const auto& [own, targets] : model.draft->borrowed) {
      model.draft->matrices[own].read = nullptr;
      borrowed_bytes += matrix_bytes(model.graph.matrices[targets]);
    }
    EXPECT_EQ(weight_bytes(*model.draft), weight_bytes(holding_all) - borrowed_bytes);
    EXPECT_EQ(copy_of(Drafter(model, cpu).draft(text)[0][3]), expected);
  }
}

TEST_F(DraftHead, IsShardedLikeTheTargetAndCountsAsTheLayerAfterIt) {
  const Checkpoint checkpoint = open_checkpoint(trained);
  const Model model = build_model(checkpoint.config, *dummy_weights(checkpoint), as_stored,
                                  {.shard = {{.tensor = 2}, 1}, .with_draft = true});
  const Graph& draft = *model.draft;
  const auto first = [&]<typename Wanted>(const Wanted&) {
    const auto is_wanted = [](const Node& node) { return std::holds_alternative<Wanted>(node.op); };
    return std::get<Wanted>(
        draft.nodes.at(std::ranges::find_if(draft.nodes, is_wanted) - draft.nodes.begin()).op);
  };
  EXPECT_EQ(first(op::SortRoutes()).layer, 2);
  EXPECT_EQ(first(op::LatentCache()).num_heads, 2);
  EXPECT_EQ(first(op::Embed()).first_token, 32);
  EXPECT_EQ(cache_bytes_per_token(draft, Element::f16), (16 + 8) * 2);
}

TEST_F(DraftHead, ItsAbsenceIsAnErrorOnlyIfItIsAskedFor) {
  const auto asking = [](const char* name) {
    EXPECT_FALSE(model_in(fixture(name), false).draft);
    return [name] { model_in(fixture(name)); };
  };
  EXPECT_THAT(asking("models/kimi-k2"), fails_with("model.layers.2", "num_nextn_predict_layers", "ngram"));
  EXPECT_THAT(asking("models/glm4-moe-air"), fails_with("model.layers.2.eh_proj.weight", "ngram"));
  EXPECT_THAT(asking("quantized/modelslim-deepseek"), fails_with("model.layers.2.eh_proj.weight", "ngram"));
  EXPECT_THAT(asking("models/qwen3"), fails_with("Qwen3", "no MTP head", "ngram"));
}

TEST_F(DraftHead, SurvivesQuantizingWhetherOrNotTheDescriptionListsIt) {
  const std::filesystem::path out = dir.path() / "out";
  write_modelslim(open_checkpoint(trained), out, {Scheme::w8a8_dynamic, Windows{text}}, pool);
  const Floats hidden = Drafter(model_in(trained), cpu).hidden_states(text);
  EXPECT_EQ(last_logits(out, hidden), last_logits(trained, hidden));

  Json description = read_json(out / "quant_model_description.json");
  for (const Tensor& tensor : read_safetensors(trained / "model.safetensors")) {
    if (!tensor.name.starts_with("model.layers.2.")) continue;
    ASSERT_EQ(description.erase(tensor.name), 1);
  }
  dir.write("out/quant_model_description.json", to_text(description));
  EXPECT_FALSE(model_in(out, false).draft);
  EXPECT_EQ(last_logits(out, hidden), last_logits(trained, hidden));
}

TEST_F(DraftHead, StaysFloatWhereCompressedTensorsNeverSawIt) {
  dir.copy_fixture("drafting/deepseek-v3");
  Json config = read_json(dir.path() / "config.json");
  config["quantization_config"] = parse_json(R"({
    "quant_method": "compressed-tensors", "ignore": ["re:model\\.layers\\.[01]\\."],
    "config_groups": {"all": {"targets": ["Linear"], "weights": {"strategy": "channel"},
                              "input_activations": {"strategy": "token", "dynamic": true}}}})",
                                             "the test");
  dir.write("config.json", to_text(config));
  const Floats hidden = Drafter(model_in(trained), cpu).hidden_states(text);
  EXPECT_EQ(last_logits(dir.path(), hidden), last_logits(trained, hidden));
}

// Here the target's basis is the head's, shifted by one channel. So its output head is of no use to the
// draft.
TEST_F(DraftHead, UndoesARotationAndThenUsesItsOwnOutputHead) {
  constexpr int kWidth = 40;
  const auto shift_rows = [](Floats& rows) {
    for (auto row = rows.begin(); row != rows.end(); row += kWidth) std::rotate(row, row + 1, row + kWidth);
  };
  dir.copy_fixture("drafting/deepseek-v3");
  rewrite(dir.path() / "model.safetensors", [&](Tensors& tensors) {
    Floats rotation(kWidth * kWidth);
    for (int i = 0; i < kWidth; ++i) rotation[i * kWidth + i] = 1;
    shift_rows(rotation);
    tensors["rot.weight"] = {"rot.weight", DType::f32, {kWidth, kWidth}, 0, to_bytes(rotation)};
    Floats head = to_floats(tensors["lm_head.weight"].bytes, DType::f32);
    shift_rows(head);
    tensors["lm_head.weight"].bytes = to_bytes(head);
  });
  const Floats hidden = Drafter(model_in(trained), cpu).hidden_states(text);
  Floats shifted = hidden;
  shift_rows(shifted);
  EXPECT_EQ(last_logits(dir.path(), shifted), last_logits(trained, hidden));
  EXPECT_EQ(model_in(dir.path()).draft->borrowed.size(), 1);  // the embedding, which is still a copy
  EXPECT_FALSE(model_in(dir.path(), false).draft);
}

}  // namespace
}  // namespace moraine::testing
