#include <gtest/gtest.h>

#include <random>

#include "platform/model_shape.h"
#include "support/oracle.h"

// Same request, same bits: whatever else the engine is doing, and however it is set up.
namespace moraine::testing {
namespace {

constexpr int kMaxLength = 192;

struct Variant {
  std::string model;
  std::string dtype;
  std::string quantization;
  Layout layout;
  Speculation::Method drafter = Speculation::Method::ngram;
  std::string kv_cache_dtype = "auto";
  std::vector<std::string> adapters;
  int num_stages = 1;  // the baseline has one
};

void PrintTo(const Variant& variant, std::ostream* out) {
  *out << variant.model << " " << variant.quantization;
}

class SameBits : public ::testing::TestWithParam<Variant> {
 protected:
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  int one_of(std::initializer_list<int> values) {
    return values.begin()[between(0, static_cast<int>(values.size()) - 1)];
  }

  // Prompts branch off a common one at any point, so that the prefix cache has something to hit.
  std::vector<Request> make_requests(int vocab_size) {
    std::vector<Token> trunk(150);
    for (Token& token : trunk) token = between(0, vocab_size - 1);
    std::vector<Request> requests(12);
    for (Request& request : requests) {
      request.prompt.assign(trunk.begin(), trunk.begin() + between(1, 150));
      for (int extra = between(0, 9); extra > 0; --extra) {
        request.prompt.push_back(between(0, vocab_size - 1));
      }
      request.sampling = {.repetition_penalty = one_of({10, 12}) / 10.0F,
                          .temperature = one_of({0, 7, 13}) / 10.0F,
                          .top_k = one_of({0, 20}),
                          .top_p = one_of({8, 10}) / 10.0F,
                          .seed = random_()};
      // With a few favourites the output repeats itself, and some drafts hold.
      if (between(0, 1) == 0) request.sampling.logit_bias = {{5, 9}, {6, 8}};
      request.max_tokens = between(1, 32);
      request.logprobs = 3;
      if (between(0, 3) == 0) request.prompt_logprobs = 1;
      if (const int count = GetParam().adapters.size(); count > 0) request.lora_id = between(0, count);
    }
    return requests;
  }

  EngineOptions plain_options() const {
    EngineOptions options{.device = {.threads = 1},
                          .model = {.dtype = GetParam().dtype,
                                    .quantization = GetParam().quantization,
                                    .max_model_len = kMaxLength},
                          .parallel = {.layout = GetParam().layout}};
    options.cache.kv_cache_dtype = GetParam().kv_cache_dtype;
    for (const std::string& name : GetParam().adapters) {
      options.model.lora_modules.push_back({name, fixture("lora/" + name)});
    }
    return options;
  }

  EngineOptions random_options(int round) {
    EngineOptions options = plain_options();
    options.device.threads = 1 + round % 3;
    options.parallel.num_stages = GetParam().num_stages;
    options.scheduler.max_num_seqs = one_of({3, 5, 12});
    options.scheduler.max_num_batched_tokens = one_of({7, 33, 100, 512});
    options.cache.block_size = one_of({3, 8, 16, 32});
    options.cache.num_blocks = (round % 2 == 0 ? 1 : 12) * kMaxLength / options.cache.block_size;
    options.cache.enable_prefix_caching = round != 2;
    options.graphs.enforce_eager = round == 3;
    // A head with random weights drafts nothing that holds, so n-grams get a round too.
    const auto drafter = round == 5 ? Speculation::Method::ngram : GetParam().drafter;
    if (round % 3 != 1) options.speculation = fixed({drafter, between(1, 4), 1, 3});
    return options;
  }

 private:
  std::mt19937 random_{7};
};

TEST_P(SameBits, UnderAnyLoad) {
  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam().model));
  const std::vector<Request> requests = make_requests(text_config(checkpoint.config).size("vocab_size"));
  EngineOptions quiet = plain_options();
  quiet.cache.enable_prefix_caching = false;
  quiet.graphs.enforce_eager = true;
  std::vector<Output> alone(requests.size());
  Engine baseline = engine_on_threads(checkpoint, quiet);
  std::ranges::transform(requests, alone.begin(),
                         [&](const Request& request) { return generate(baseline, request); });

  EngineStats met;
  int64_t num_accepted = 0;
  int64_t num_rejected = 0;
  for (int round = 0; round < 6; ++round) {
    Engine engine = engine_on_threads(checkpoint, random_options(round));
    std::vector<std::future<Output>> futures = start_together(engine, requests);

    for (size_t i = 0; i < requests.size(); ++i) {
      SCOPED_TRACE(::testing::Message() << "round " << round << ", request " << i);
      const Output output = futures[i].get();
      EXPECT_EQ(output.tokens, alone[i].tokens);
      EXPECT_TRUE(output.logprobs == alone[i].logprobs);
      EXPECT_TRUE(output.prompt_logprobs == alone[i].prompt_logprobs);
    }
    const EngineStats stats = engine.stats();
    EXPECT_EQ(stats.num_used_blocks, 0);
    met.num_preemptions += stats.num_preemptions;
    met.num_prefix_hits += stats.num_prefix_hits;
    met.num_eager_steps += stats.num_eager_steps;
    met.num_steps += stats.num_steps;
    if (!stats.speculation.num_accepted.empty()) {
      num_accepted += stats.speculation.num_accepted[0];
      num_rejected += stats.speculation.num_drafts - stats.speculation.num_accepted[0];
    }
  }
  EXPECT_GT(num_accepted, 0);
  EXPECT_GT(num_rejected, 0);
  EXPECT_GT(met.num_preemptions, 0);
  EXPECT_GT(met.num_prefix_hits, 0);
  EXPECT_GT(met.num_eager_steps, 0);
  EXPECT_GT(met.num_steps, met.num_eager_steps);
}

INSTANTIATE_TEST_SUITE_P(
    Models, SameBits,
    ::testing::Values(
        Variant{"models/qwen3", "auto"},
        Variant{"drafting/deepseek-v3", "auto", "", {}, Speculation::Method::mtp},
        Variant{"drafting/deepseek-v3", "auto", "w8a8-dynamic", {2, 2, true}, Speculation::Method::mtp},
        Variant{"models/qwen2", "bfloat16"}, Variant{"models/mixtral", "float32"},
        Variant{"models/granite-moe", "auto"}, Variant{"models/deepseek-v3", "auto"},
        Variant{"models/deepseek-v2-lite", "auto", "w4a8"}, Variant{"models/glm4-moe", "bfloat16"},
        Variant{"models/llama", "auto", "w8a8-dynamic"}, Variant{"models/qwen3-moe", "auto", "w8a8-dynamic"},
        Variant{"models/qwen3-moe", "auto", "w8a8-dynamic", {2, 2, true}},
        Variant{"models/mixtral", "auto", "", {1, 3, true}},
        Variant{"models/qwen3-next", "auto", "", {}, Speculation::Method::mtp},
        Variant{"models/qwen4-exp", "auto", "", {}, Speculation::Method::mtp},
        Variant{"models/qwen4-moe-stacked", "auto", "w8a8-dynamic", {2, 1, true}},
        Variant{.model = "models/gpt-oss-saved", .dtype = "auto", .kv_cache_dtype = "int8"},
        Variant{.model = "models/deepseek-v4", .dtype = "auto", .kv_cache_dtype = "int8"},
        Variant{.model = "models/qwen3", .dtype = "auto", .adapters = {"qwen3", "qwen3-qv"}},
        Variant{.model = "models/qwen3-moe-wide",
                .dtype = "auto",
                .quantization = "w8a8-dynamic",
                .layout = {2, 2, true},
                .adapters = {"qwen3-moe-wide", "qwen3-moe-wide-by-expert"}},
        Variant{.model = "models/deepseek-v3",
                .dtype = "auto",
                .drafter = Speculation::Method::mtp,
                .adapters = {"deepseek-v3"}},
        Variant{.model = "models/qwen2", .dtype = "auto", .num_stages = 3},
        Variant{.model = "models/qwen3-moe-wide",
                .dtype = "auto",
                .layout = {2, 2, true},
                .adapters = {"qwen3-moe-wide"},
                .num_stages = 2},
        Variant{.model = "models/qwen3-next",
                .dtype = "auto",
                .drafter = Speculation::Method::mtp,
                .num_stages = 3},
        Variant{.model = "models/deepseek-v4",
                .dtype = "auto",
                .layout = {2},
                .drafter = Speculation::Method::mtp,
                .num_stages = 2},
        Variant{.model = "drafting/deepseek-v3",
                .dtype = "auto",
                .layout = {1, 2},
                .drafter = Speculation::Method::mtp,
                .num_stages = 2},
        Variant{"models/gpt-oss", "auto"}, Variant{"models/gemma4-per-layer", "auto"},
        Variant{"models/gemma4-moe", "auto", "w4a8"}, Variant{"models/minimax-m2", "auto", "", {2}},
        Variant{"models/glm-5", "auto", "", {}, Speculation::Method::mtp},
        Variant{"models/deepseek-v4", "auto", "", {}, Speculation::Method::mtp},
        Variant{"models/deepseek-v4-saved", "float32", "", {2, 2, true}},
        Variant{"models/glm5-next", "bfloat16", "", {}, Speculation::Method::mtp}));

}  // namespace
}  // namespace moraine::testing
