#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "base/floats.h"
#include "base/vectors.h"
#include "checkpoint/recipes/recipe.h"
#include "checkpoint/recipes/rotated.h"
#include "checkpoint/recipes/rounding.h"
#include "checkpoint/rotation.h"
#include "checkpoint/tensor.h"
#include "checkpoint/whole_scales.h"
#include "support/plain_rounding.h"

namespace moraine {
namespace {

using Floats = std::vector<float>;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::Ge;
using ::testing::Le;
using testing::relative_error;

const MatrixFormat int8_format = {.element = Element::int8};
const MatrixFormat int4_format = {.element = Element::int4, .group_size = kInt4GroupSize};

// The squared error that the best scale for 32 Gaussian weights leaves in 16 levels, as a share of their
// variance, by exhaustive search in PyTorch. Taking the peak to -8 leaves 0.0074.
constexpr double kBestInt4Error = 0.0065;

Floats gaussians(int count, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Matrix float_matrix(const Floats& weights, int inputs) {
  return {.name = "layer",
          .outputs = static_cast<int>(weights.size()) / inputs,
          .inputs = inputs,
          .format = {.element = Element::f32},
          .read = [=](Range rows) {
            return MatrixRows{.values = to_bytes(Floats(weights.begin() + rows.begin * inputs,
                                                        weights.begin() + rows.end * inputs)),
                              .bias = Floats(rows.size(), 3)};
          }};
}

// As matrix.h defines it, but with the inputs left unrounded.
Floats product(const std::vector<Matrix>& matrices, const Floats& inputs) {
  Floats outputs;
  for (const Matrix& matrix : matrices) {
    Floats x = inputs;
    if (matrix.input_multipliers) {
      std::ranges::transform(x, matrix.input_multipliers->read(), x.begin(), std::multiplies());
    }
    if (matrix.format.input.rotate) rotate_blocks(x);
    for (int row = 0; row < matrix.outputs; ++row) {
      const MatrixRows rows = matrix.read({row, row + 1});
      const Floats weights = dequantize(rows, matrix.format, matrix.inputs);
      outputs.push_back(std::inner_product(x.begin(), x.end(), weights.begin(), rows.bias.at(0)));
    }
  }
  return outputs;
}

TEST(Rounding, Int8IsWithinHalfAStepAndUsesItsRange) {
  for (const int inputs : {1, 31, 32, 100}) {
    const Floats weights = gaussians(5 * inputs, inputs);
    const MatrixRows rows = round_to_int8(weights, inputs);
    const Floats rounded = dequantize(rows, int8_format, inputs);
    for (size_t i = 0; i < weights.size(); ++i) {
      EXPECT_NEAR(rounded[i], weights[i], 0.5001 * rows.scales[i / inputs]);
    }
    const Floats values = to_floats(rows.values, DType::i8);
    EXPECT_EQ(std::max(std::ranges::max(values), -std::ranges::min(values)), 127);
  }
}

TEST(Rounding, Int4IsCloseToTheBestScale) {
  for (const int inputs : {256, 250}) {
    const Floats weights = gaussians(400 * inputs, inputs);
    const MatrixRows rows = round_to_int4(weights, Floats(inputs, 1));
    EXPECT_LT(relative_error(dequantize(rows, int4_format, inputs), weights), 1.06 * kBestInt4Error);
    EXPECT_THAT(to_floats(rows.values, DType::i8), Each(AllOf(Ge(-8), Le(7))));
    for (const float scale : rows.scales) ASSERT_EQ(static_cast<float>(BFloat16(scale)), scale);
  }
}

// Beside an outlier of 40 deviations the other scales are about five units, and so up to a tenth off.
TEST(Rounding, WholeScalesAddLittleError) {
  for (const auto& [inputs, outlier, growth] :
       {std::tuple(250, 1.0F, 1.01), {2048, 1.0F, 1.01}, {2048, 40.0F, 1.1}}) {
    Floats weights = gaussians(100 * inputs, inputs);
    for (size_t i = 5; i < weights.size(); i += inputs) weights[i] *= outlier;
    const auto error = [&, inputs = inputs](const MatrixRows& rows) {
      return relative_error(dequantize(rows, int4_format, inputs), weights);
    };
    const MatrixRows rows = round_to_int4_with_whole_scales(weights, inputs);
    EXPECT_LT(error(rows), growth * error(round_to_int4(weights, Floats(inputs, 1))));
    EXPECT_THAT(to_floats(rows.values, DType::i8), Each(AllOf(Ge(-8), Le(7))));

    // Of a row, and of any part that a rank may take.
    for (size_t count = int4_format.num_groups(inputs); count > 0; count /= 2) {
      const std::span scales = std::span(rows.scales).last(count);
      for (const float scale : scales) {
        const float units = scale / unit_of(scales);
        ASSERT_THAT(units, AllOf(std::round(units), Ge(-127), Le(127)));
      }
    }
  }
}

TEST(Rounding, Int4SparesAnImportantInput) {
  const Floats weights = gaussians(1000 * kInt4GroupSize, 1);
  const auto error_of_first_input = [&](float its_importance) {
    Floats importance(kInt4GroupSize, 1);
    importance[0] = its_importance;
    const Floats rounded = dequantize(round_to_int4(weights, importance), int4_format, kInt4GroupSize);
    double error = 0;
    for (size_t i = 0; i < weights.size(); i += kInt4GroupSize) error += std::pow(rounded[i] - weights[i], 2);
    return error;
  };
  EXPECT_LT(error_of_first_input(1000), error_of_first_input(1) / 2);
}

TEST(Rounding, ZerosStayZerosAndDamageShows) {
  Floats weights(4 * kInt4GroupSize);
  weights[kInt4GroupSize] = 1e-42F;
  weights[2 * kInt4GroupSize + 1] = NAN;
  weights[3 * kInt4GroupSize + 2] = INFINITY;
  for (const MatrixRows& rows :
       {round_to_int8(weights, kInt4GroupSize), round_to_int4(weights, Floats(kInt4GroupSize, 1)),
        round_to_int4_with_whole_scales(weights, kInt4GroupSize)}) {
    EXPECT_THAT(rows.scales, ::testing::ElementsAre(0, 0, ::testing::IsNan(), ::testing::IsNan()));
    EXPECT_THAT(std::vector(rows.values.begin(), rows.values.begin() + 2 * kInt4GroupSize),
                Each(std::byte{0}));
  }
}

TEST(Recipes, KeepTheProductInEveryRole) {
  constexpr int kInputs = 150;         // two rotated blocks and a tail
  constexpr double kInt8Error = 1e-4;  // a step of 3.5 deviations / 127, squared, over 12
  const std::vector parts = {float_matrix(gaussians(300 * kInputs, 1), kInputs),
                             float_matrix(gaussians(301 * kInputs, 2), kInputs)};
  const Floats x = gaussians(kInputs, 3);
  const Floats expected = product(parts, x);
  for (const MatrixRole role :
       {MatrixRole::attention_input, MatrixRole::attention_output, MatrixRole::mlp_input,
        MatrixRole::mlp_output, MatrixRole::expert_input, MatrixRole::expert_output, MatrixRole::head}) {
    const std::vector<Matrix> int8 = find_recipe("w8a8-dynamic")(parts, role);
    const std::vector<Matrix> int4 = find_recipe("w4a8")(parts, role);
    EXPECT_EQ(int8.back().format.element, Element::int8);
    EXPECT_EQ(int4.back().format.element, Element::int4);
    EXPECT_LT(relative_error(product(int8, x), expected), kInt8Error);
    EXPECT_LT(relative_error(product(int4, x), expected), 1.5 * kBestInt4Error);
  }
}

TEST(Recipes, LeaveRoutersFourBitsAndIntegerInputsAlone) {
  const Matrix floats = float_matrix(gaussians(4 * 64, 1), 64);
  const auto format_after = [&](std::string_view recipe, const MatrixFormat& format, MatrixRole role) {
    Matrix stored = floats;
    stored.format = format;
    return find_recipe(recipe)({stored}, role).at(0).format;
  };
  const MatrixFormat fp8_format{Element::fp8};
  for (const std::string_view name : recipe_names()) {
    EXPECT_EQ(format_after(name, floats.format, MatrixRole::router), floats.format);
    EXPECT_EQ(format_after(name, fp8_format, MatrixRole::embedding), fp8_format);
    EXPECT_EQ(format_after(name, fp8_format, MatrixRole::mlp_output),
              format_after(name, floats.format, MatrixRole::mlp_output));
    for (const MatrixFormat& format :
         {MatrixFormat{Element::fp4, 32},
          int4_format,
          {.element = Element::int8, .input = {InputQuantization::Kind::fixed}}}) {
      EXPECT_EQ(format_after(name, format, MatrixRole::mlp_output), format);
    }
  }
}

TEST(Recipes, Only16BitProjectionsTakeInt16Inputs) {
  const auto takes_int16 = [](Element element, MatrixRole role) {
    const Matrix stored{.outputs = 4, .inputs = 64, .format = {element}};
    const Matrix adapted = with_int16_inputs(as_stored)({stored}, role).at(0);
    EXPECT_EQ(matrix_bytes(adapted), matrix_bytes(stored));
    return adapted.format.input.kind == InputQuantization::Kind::per_group;
  };
  using enum MatrixRole;
  EXPECT_TRUE(takes_int16(Element::bf16, attention_input));
  EXPECT_TRUE(takes_int16(Element::f16, expert_input));
  EXPECT_FALSE(takes_int16(Element::f32, mlp_input));
  EXPECT_FALSE(takes_int16(Element::fp8, mlp_input));
  for (const MatrixRole role : {embedding, head, tied_head, router, gate, latent_expansion, expert_output}) {
    EXPECT_FALSE(takes_int16(Element::bf16, role));
  }
}

TEST(Recipes, LatentExpansionsBecomeInt8OnceTheyAreCutIntoHeads) {
  const Matrix stored{.outputs = 512, .inputs = 128};
  for (const std::string_view name : recipe_names()) {
    const auto element = [&](const Recipe& recipe, MatrixRole role) {
      return recipe({stored}, role).at(0).format.element;
    };
    EXPECT_EQ(element(find_recipe(name), MatrixRole::latent_expansion), Element::bf16);
    EXPECT_EQ(element(find_recipe(name), MatrixRole::latent_head), Element::int8);
    EXPECT_EQ(element(with_float_latent_heads(find_recipe(name)), MatrixRole::latent_head), Element::bf16);
  }
}

TEST(Recipes, W4a8KeepsTheFirstRowsOfTheHeadWide) {
  const auto wide_rows = [](int vocab_size) {
    const Matrix head{.outputs = vocab_size, .inputs = 64};
    const Matrix first = find_recipe("w4a8")({head}, MatrixRole::head).at(0);
    return first.format.element == Element::int8 ? first.outputs : 0;
  };
  EXPECT_EQ(wide_rows(331), 0);
  EXPECT_EQ(wide_rows(49'155), 6144);
  EXPECT_EQ(wide_rows(151'936), 8192);
}

TEST(Recipes, W4a8KeepsEightBitsWhereFourCostTheMost) {
  using enum Element;
  using enum MatrixRole;
  const auto elements = [](MatrixRole role, int inputs, std::initializer_list<int> outputs) {
    std::vector<Matrix> parts;
    for (const int count : outputs) parts.push_back({.outputs = count, .inputs = inputs});
    std::vector<Element> result;
    for (const Matrix& piece : find_recipe("w4a8")(parts, role)) result.push_back(piece.format.element);
    return result;
  };
  EXPECT_EQ(elements(attention_input, 2048, {4096, 512, 512}), std::vector({int4, int8}));
  EXPECT_EQ(elements(attention_input, 1024, {2048, 1024, 1024}), std::vector{int4});
  EXPECT_EQ(elements(mlp_output, 1536, {576}), std::vector{int8});
  EXPECT_EQ(elements(expert_input, 2048, {768, 768}), std::vector{int4});
  EXPECT_EQ(elements(tied_head, 576, {49'152}), std::vector{int8});
  EXPECT_EQ(elements(tied_head, 1024, {151'936}), std::vector({int8, int4}));
  EXPECT_EQ(elements(gate, 8192, {320, 4}), std::vector{int8});
  EXPECT_EQ(elements(gate, 2048, {64}), std::vector{bf16});
}

// The error of the recipe on one large input, over the error without multipliers.
double share_of_error_left(const Floats& weights, int inputs, int large_input, MatrixRole role) {
  const Matrix matrix = float_matrix(weights, inputs);
  Floats x = gaussians(inputs, 7);
  x[large_input] = 100;
  const Floats expected = product({matrix}, x);
  return relative_error(product(find_recipe("w4a8")({matrix}, role), x), expected) /
         relative_error(product({rotate_and_round(matrix, Element::int4)}, x), expected);
}

TEST(Recipes, W4a8FindsLargeInputsFromTheWeights) {
  constexpr int kInputs = 128;
  // The error goes with the inputs' energy. A column that grows coarsens its block, by less than half.
  const auto most_left = [](double multiplier) {
    return 1.5 * (std::pow(100 * multiplier, 2) + kInputs) / (100 * 100 + kInputs);
  };
  Floats small_column = gaussians(256 * kInputs, 1);
  for (size_t i = 5; i < small_column.size(); i += kInputs) small_column[i] /= 10;
  EXPECT_LT(share_of_error_left(small_column, kInputs, 5, MatrixRole::attention_input), most_left(1.0 / 5));

  Floats huge_weight = gaussians(2048 * kInputs, 2);
  huge_weight[5] = 12;
  const double usual_peak = std::sqrt(2 * std::log(2048));
  EXPECT_LT(share_of_error_left(huge_weight, kInputs, 5, MatrixRole::mlp_output), most_left(usual_peak / 12));
}

}  // namespace
}  // namespace moraine
