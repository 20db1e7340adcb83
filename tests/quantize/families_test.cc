#include <gmock/gmock.h>

#include <cmath>

#include "quantize/calibration.h"
#include "quantize/modelslim_checkpoint.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/oracle.h"
#include "support/plain_rounding.h"
#include "tiny_models.h"

// Quantising knows no family, so each of them is tried, in floats and as it is published.
namespace moraine::testing {
namespace {

constexpr int kTextLength = 48;

bool is_calibrated(const std::string& name) {
  return std::ranges::any_of(std::array{"awq", "gptq", "nvfp4"},
                             [&](const char* kind) { return name.find(kind) != name.npos; });
}

TEST(Sources, ThatAreCalibratedAreRefused) {
  for (const std::string& name : fixtures_in("quantized")) {
    if (!is_calibrated(name)) continue;
    EXPECT_THAT([&] { SourceModel{open_checkpoint(fixture(name))}; }, fails_with("quantised already"))
        << name;
  }
}

std::vector<std::string> sources() {
  std::vector<std::string> names = fixtures_in("models");
  std::ranges::copy(fixtures_in("vision"), std::back_inserter(names));
  std::ranges::copy_if(fixtures_in("quantized"), std::back_inserter(names), [](const std::string& name) {
    return !name.starts_with("quantized/modelslim") && name != "quantized/compressed-tensors" &&
           !is_calibrated(name);
  });
  return names;
}

class EveryFamily : public ::testing::TestWithParam<std::string> {
 protected:
  std::vector<Row> logits(const Checkpoint& checkpoint, const Recipe& recipe = as_stored) {
    Model model = build_model(checkpoint.config, *open_weights(checkpoint), recipe, {.with_encoder = false});
    model.require_no_problems(checkpoint.name);
    quantize_inputs(model.graph);
    drop_unwanted_rows(model.graph);
    const Capacity capacity = lone_capacity(model.graph, kTextLength);
    const std::unique_ptr<Program> program = cpu_->load(model.graph, capacity, nullptr);
    program->eager().run(lone_step(capacity, text(1, kTextLength, 1)[0], {0, kTextLength}), {});
    const ResultRows rows = program->eager().fetch_all(ports::kLogits);
    std::vector<Row> all(kTextLength);
    for (int row = 0; row < kTextLength; ++row) all[row].assign(rows[row].begin(), rows[row].end());
    return all;
  }

  double error_of(const std::vector<Row>& actual) const { return error_quantile(actual, exact_, 0.25); }

  // How much this model minds being rounded. A misplaced scale or name gives about 2.
  double plain_error(Element element) { return error_of(logits(source_, plain_rounding(element))); }

  double written_error(Scheme scheme) {
    const TempDir folder;
    write_modelslim(source_, folder.path() / "out", {scheme, text(2, 64, 2)}, pool_);
    return error_of(logits(open_checkpoint(folder.path() / "out")));
  }

  // The fixtures have odd sizes on purpose, and four bits are stored in pairs of rows.
  bool has_even_block() const {
    const SourceModel source(source_);
    std::map<std::string_view, int> num_odd;
    for (const auto& [name, layer] : source.layers) {
      if (layer.can_be_quantized()) num_odd[block_of(name)] += layer.matrix.outputs % 2;
    }
    return std::ranges::any_of(num_odd, [](const auto& block) { return block.second == 0; });
  }

  Windows text(int num_windows, int length, int seed) const {
    return random_text(source_.config.get("text_config", source_.config).size("vocab_size"), num_windows,
                       length, seed);
  }

  ThreadPool pool_{1};
  const std::unique_ptr<Device> cpu_ = open_cpu(pool_);
  const Checkpoint source_ = open_checkpoint(fixture(GetParam()));
  const std::vector<Row> exact_ = logits(source_);
};

INSTANTIATE_TEST_SUITE_P(, EveryFamily, ::testing::ValuesIn(sources()), fixture_name);

TEST_P(EveryFamily, CalibratingInSectionsSeesWhatTheWholeModelComputes) {
  const SourceModel source(source_);
  const Windows windows = {text(1, 20, 1)[0], text(1, 7, 2)[0]};
  const Statistics statistics = observe_inputs(source, windows, *cpu_, [] {});
  ASSERT_GE(statistics.size(), 2 * source.model.shape.num_layers);

  Graph graph = source.model.graph;
  graph.results.clear();
  for (const auto& [value, channels] : statistics) graph.results.push_back({"", value});
  const std::vector<std::vector<float>> first = run_reference(graph, windows[0]);
  const std::vector<std::vector<float>> second = run_reference(graph, windows[1]);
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

// Without rounding, all that is left is smoothing, renaming and copying. A quantised source has some layers
// widened to bf16, whose steps are finer than those of int8 for all but a row's largest weights.
TEST_P(EveryFamily, IsTheSameModelWhenWrittenInFloats) {
  EXPECT_LT(written_error(Scheme::floats),
            GetParam().starts_with("quantized") ? plain_error(Element::int8) : 1e-8);
}

TEST_P(EveryFamily, KeepsItsDraftHead) {
  const auto draft_matrices = [](const Checkpoint& checkpoint) {
    const Model model =
        build_model(checkpoint.config, *open_weights(checkpoint),
                    [](std::vector<Matrix> parts, MatrixRole) { return parts; }, {.with_draft = true});
    model.require_no_problems(checkpoint.name);
    std::vector<Row> matrices;
    for (MatrixId id = 0; const Matrix& matrix : model.draft->matrices) {
      if (model.draft->borrowed.contains(id++)) continue;
      matrices.push_back(dequantize(matrix.read({0, matrix.outputs}), matrix.format, matrix.inputs));
    }
    return matrices;
  };
  const SourceModel source(source_);
  const std::vector<std::string>& heads = source.model.draft_tensor_prefixes;
  if (heads.empty() || source.weights->lacks_prefix(heads[0])) return;

  const TempDir folder;
  write_modelslim(source_, folder.path() / "out", {.text = text(1, 8, 2)}, pool_);
  const std::vector<Row> before = draft_matrices(source_);
  const std::vector<Row> after = draft_matrices(open_checkpoint(folder.path() / "out"));
  ASSERT_EQ(after.size(), before.size());
  constexpr double kBf16Rounding = 0x1p-8;
  for (size_t i = 0; i < before.size(); ++i) {
    EXPECT_LE(relative_error(after[i], before[i]), kBf16Rounding * kBf16Rounding);
  }
}

TEST_P(EveryFamily, HasTheSameSchemesWithoutItsWeights) {
  const auto quantized_bytes = [&](Weights& weights) {
    std::map<std::string, int64_t> bytes;
    for (const Matrix& matrix : build_model(source_.config, weights).graph.matrices) {
      if (matrix.format.has_scales()) bytes[matrix.scheme] += matrix_bytes(matrix);
    }
    return bytes;
  };
  EXPECT_EQ(quantized_bytes(*dummy_weights(source_)), quantized_bytes(*open_weights(source_)));
}

// Errors are squares, so the factor allows twice the plain one. A fixed input scale spans all tokens, and has
// steps up to twice as wide again.
TEST_P(EveryFamily, ErrsAboutAsMuchAsPlainRounding) {
  constexpr double kFactor = 4;
  const double in_int8 = plain_error(Element::int8);
  const double in_int4 = plain_error(Element::int4);
  ASSERT_LT(in_int8, 0.02);
  EXPECT_LT(written_error(Scheme::w8a8_dynamic), kFactor * in_int8);
  EXPECT_LT(written_error(Scheme::w8a8), kFactor * kFactor * in_int8);
  EXPECT_LT(error_of(logits(source_, w8a8_dynamic)), kFactor * in_int8);
  EXPECT_LT(error_of(logits(source_, w4a8)), kFactor * in_int4);
  if (has_even_block()) {
    EXPECT_LT(written_error(Scheme::w4a8_dynamic), kFactor * in_int4);
  } else {
    EXPECT_THAT([&] { written_error(Scheme::w4a8_dynamic); }, fails_with("even number of outputs"));
  }
}

}  // namespace
}  // namespace moraine::testing
