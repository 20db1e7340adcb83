#include "device/cuda/engines.h"

// Models that embed or score, against sentence-transformers.
namespace moraine::testing {
namespace {

class GpuPooling : public ::testing::TestWithParam<std::string> {};

TEST_P(GpuPooling, MatchesSentenceTransformers) {
  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const Json cases = read_json(checkpoint.folder / "expected.json")["cases"];
  Engine engine(checkpoint, on_gpu({.model = {.dtype = "float32"}}));
  const std::optional<PoolingConfig>& config = engine.limits().pooling;
  ASSERT_FALSE(cases.empty());
  for (const Json& one : cases) {
    const Output output = generate(
        engine,
        {.prompt = one["tokens"],
         .pooling = PoolingParams{.token_types = one.value("token_types", std::vector<int>()),
                                  .first_pooled_token = one.value("first_pooled_token", 0),
                                  .label_tokens = config ? config->label_tokens : std::vector<Token>()}});
    EXPECT_THAT(output.pooled,
                ::testing::Pointwise(::testing::FloatNear(2e-5F), one["pooled"].get<std::vector<float>>()))
        << output.error;
  }
}

INSTANTIATE_TEST_SUITE_P(Families, GpuPooling, ::testing::ValuesIn(fixtures_in("pooling")), fixture_name);

}  // namespace
}  // namespace moraine::testing
