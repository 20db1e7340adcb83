#include <gmock/gmock.h>
#include <sys/socket.h>

#include <random>

#include "base/archive.h"
#include "base/file.h"
#include "support/errors.h"
#include "support/oracle.h"
#include "transfer/consumer.h"
#include "transfer/producer.h"

namespace moraine::testing {
namespace {

using namespace std::chrono_literals;
using transfer::Ticket;

EngineOptions exchanging(Layout layout = {}, int num_stages = 1) {
  return {.device = {.threads = 1},
          .cache = {.block_size = 4, .kv_cache_memory_bytes = 64 << 20, .enable_kv_transfer = true},
          .parallel = {.layout = layout, .num_stages = num_stages}};
}

Request request_of(int length, int first_token = 3) {
  Request request{.sampling = {.temperature = 0}, .max_tokens = 8, .logprobs = 2};
  for (int at = 0; at < length; ++at) request.prompt.push_back(first_token + at * at % 37);
  return request;
}

// A server's engine, in both roles.
struct Peer {
  Peer(const std::string& model, const EngineOptions& options, const transfer::Options& settings = {})
      : engine(engine_on_threads(open_checkpoint(fixture(model)), options)),
        producer(engine, settings),
        consumer(engine, settings) {}

  Ticket prefill(Request request) {
    request.max_tokens = 1;
    EXPECT_EQ(generate(engine, request).error, "");
    return producer.offer({transfer::prompt_of(request)});
  }

  Output decode(const Ticket& ticket, Request request) {
    consumer.fetch(ticket, 0, {&request, 1});
    return generate(engine, request);
  }

  Engine engine;
  transfer::Producer producer;
  transfer::Consumer consumer;
};

class EveryCache : public ::testing::TestWithParam<std::string> {
 protected:
  // Those that the model can be cut into.
  static std::unique_ptr<Peer> start(EngineOptions options) try {
    if (GetParam().starts_with("drafting")) options.speculation = fixed({Speculation::Method::mtp, 2});
    return std::make_unique<Peer>(GetParam(), options);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), ::testing::ContainsRegex("tensor-parallel|pipeline-parallel"));
    return nullptr;
  }
};

TEST_P(EveryCache, GoesBetweenAnyLayoutsWithTheBitsOfOneServer) {
  const std::unique_ptr<Peer> alone = start(exchanging());
  const std::unique_ptr<Peer> other = start(exchanging());
  int num_layouts = 0;
  for (const EngineOptions& options :
       {exchanging({2, 2}), exchanging({3}), exchanging({4}), exchanging({2}, 2)}) {
    const std::unique_ptr<Peer> sharded = start(options);
    if (!sharded) continue;
    // From one rank to several, and from what they have computed to one.
    for (const bool is_there : {true, false}) {
      const Request request = request_of(42, 3 + 2 * num_layouts + int{is_there});
      const Output expected = generate(alone->engine, request);
      const Output output = is_there ? sharded->decode(alone->prefill(request), request)
                                     : other->decode(sharded->prefill(request), request);
      EXPECT_EQ(output.num_cached_tokens, 40);
      EXPECT_TRUE(output.logprobs == expected.logprobs) << options.parallel.layout.tensor << " " << is_there;
    }
    ++num_layouts;
  }
  EXPECT_GE(num_layouts, 2);
}

INSTANTIATE_TEST_SUITE_P(Transfer, EveryCache,
                         ::testing::Values("models/qwen2", "models/mixtral", "models/qwen3-moe-wide",
                                           "vision/qwen3.5", "drafting/deepseek-v3", "models/qwen4-exp",
                                           "models/deepseek-v4-saved", "models/glm-5", "models/glm5-next",
                                           "models/gpt-oss", "models/gemma4-moe", "models/minimax-m2"),
                         fixture_name);

constexpr const char* kModel = "models/qwen3";

TEST(Transfer, TakesInt8CodesWithTheirSteps) {
  EngineOptions options = exchanging();
  options.cache.kv_cache_dtype = "int8";
  Peer producer(kModel, options);
  options.parallel.layout = {2};
  Peer consumer(kModel, options);
  const Request request = request_of(42);
  const Output output = consumer.decode(producer.prefill(request), request);
  EXPECT_EQ(output.num_cached_tokens, 40);
  EXPECT_TRUE(output.logprobs == generate(producer.engine, request).logprobs);
}

TEST(Transfer, BringsOnlyWhatIsMissingAndOnlyForThatSalt) {
  Peer producer(kModel, exchanging());
  Peer consumer(kModel, exchanging());
  consumer.decode(producer.prefill(request_of(41)), request_of(41));
  const int64_t ten_blocks = consumer.consumer.num_received_bytes();
  const Ticket ticket = producer.prefill(request_of(61));
  EXPECT_EQ(consumer.decode(ticket, request_of(61)).num_cached_tokens, 60);
  EXPECT_EQ(consumer.consumer.num_received_bytes(), ten_blocks * 3 / 2);

  Request salted = request_of(61);
  salted.cache_salt = "another team";
  EXPECT_EQ(generate(consumer.engine, salted).num_cached_tokens, 0);
}

TEST(Transfer, KeepsOtherBitsFromRequestsThatDidNotAskForThem) {
  Peer producer("models/qwen3-moe", exchanging({2, 1, true}));
  Peer consumer("models/qwen3-moe", exchanging());
  const Request request = request_of(42);
  EXPECT_EQ(consumer.decode(producer.prefill(request), request).num_cached_tokens, 40);
  EXPECT_EQ(generate(consumer.engine, request).num_cached_tokens, 0);
}

TEST(Transfer, NamesWhatDiffersAndTakesNothingIn) {
  Peer producer(kModel, exchanging());
  const Request request = request_of(42);
  const Ticket ticket = producer.prefill(request);
  const auto expect_refusal = [&](const std::string& model, const auto& change, const char* cause) {
    EngineOptions options = exchanging();
    change(options);
    Peer consumer(model, options);
    EXPECT_THAT([&] { consumer.decode(ticket, request); }, fails_with(cause, std::to_string(ticket.port)));
    EXPECT_EQ(generate(consumer.engine, request).num_cached_tokens, 0);
  };
  expect_refusal("models/llama", [](auto&) {}, "another model");
  expect_refusal(kModel, [](auto& options) { options.cache.block_size = 8; }, "--block-size");
  expect_refusal(kModel, [](auto& options) { options.cache.kv_cache_dtype = "int8"; }, "--kv-cache-dtype");
  expect_refusal(
      kModel, [](auto& options) { options.model.quantization = "w8a8-dynamic"; }, "--quantization");

  EngineOptions options = exchanging();
  options.model.lora_modules = {{"tuned", fixture("lora/qwen3")}};
  Peer consumer(kModel, options);
  Request tuned = request;
  tuned.lora_id = 1;
  for (const Request& other : {request_of(42, 4), request_of(40), tuned}) {
    EXPECT_THAT([&] { consumer.decode(ticket, other); }, fails_with("another prompt"));
  }
  EXPECT_EQ(consumer.consumer.num_received_bytes(), 0);
  EXPECT_EQ(consumer.consumer.num_failures(), 3);
}

TEST(Transfer, TellsWeightsApartThatHaveTheSameConfig) {
  const TempDir folder;
  std::filesystem::copy(fixture(kModel), folder.path());
  std::string weights = read_text(folder.path() / "model.safetensors");
  weights[weights.size() - 2] ^= 1;
  folder.write("model.safetensors", weights);
  Engine tuned(open_checkpoint(folder.path()), exchanging());
  transfer::Consumer consumer(tuned, {});
  Request request = request_of(42);
  Peer producer(kModel, exchanging());
  EXPECT_THAT([&] { consumer.fetch(producer.prefill(request), 0, {&request, 1}); },
              fails_with("another model"));
}

TEST(Transfer, LetsGoOfWhatNobodyFetches) {
  EngineOptions small = exchanging();
  small.cache = {.block_size = 4, .num_blocks = 16, .enable_kv_transfer = true};
  Peer producer(kModel, small);
  Peer consumer(kModel, exchanging());
  const Ticket first = producer.prefill(request_of(42));
  for (int token = 4; token < 10; ++token) producer.prefill(request_of(42, token));
  EXPECT_EQ(producer.engine.stats().num_used_blocks, 0);
  EXPECT_THAT([&] { consumer.decode(first, request_of(42)); }, fails_with("evicted"));

  Peer hasty(kModel, exchanging(), {.offer_lifetime = 0ms});
  EXPECT_THAT([&] { consumer.decode(hasty.prefill(request_of(42)), request_of(42)); },
              fails_with("does not know"));
  Ticket guessed = producer.prefill(request_of(42));
  guessed.number[0] ^= 1;
  EXPECT_THAT([&] { consumer.decode(guessed, request_of(42)); }, fails_with("does not know"));
}

TEST(Transfer, WaitsOutAStepThatIsLongerThanTheLongestSilence) {
  const transfer::Options settings{.longest_silence = 1s};
  Peer producer(kModel, exchanging(), settings);
  Peer consumer(kModel, exchanging(), settings);
  const Ticket ticket = producer.prefill(request_of(42));
  std::promise<void> is_held;
  producer.engine.submit({.prompt = {1}, .max_tokens = 1}, [&](const Output&) {
    is_held.set_value();
    std::this_thread::sleep_for(2 * settings.longest_silence);
    return true;
  });
  is_held.get_future().wait();
  EXPECT_EQ(consumer.decode(ticket, request_of(42)).num_cached_tokens, 40);
}

TEST(Transfer, GivesUpOnAProducerThatIsGoneOrSilent) {
  Peer consumer(kModel, exchanging(), {.longest_silence = 200ms});
  const TcpListener silent("127.0.0.1", 0, "the test");
  const Ticket ticket{"127.0.0.1", silent.port()};
  EXPECT_THAT([&] { consumer.decode(ticket, request_of(42)); }, fails_with("silent for 0.2 s"));
  EXPECT_THAT([&] { consumer.decode(ticket, request_of(42)); }, fails_with("a moment ago"));

  Peer impatient(kModel, exchanging(), {.longest_silence = 200ms, .rest_after_silence = 0ms});
  EXPECT_THAT([&] { impatient.decode(ticket, request_of(42)); }, fails_with("silent for"));
  silent.close();
  EXPECT_THAT([&] { impatient.decode(ticket, request_of(42)); }, fails_with("refused"));
}

// What a producer would say, broken off anywhere, or with a wrong byte before the blocks.
TEST(Transfer, TakesNothingInFromAnAnswerThatIsCutOrGarbled) {
  const Request request = request_of(42);
  Peer real(kModel, exchanging());
  const Output expected = generate(real.engine, request);
  const Prefix prefix = real.engine.find_prefix(request);
  std::vector<std::byte> answer;
  archive::write_all(answer, transfer::kHello, real.engine.cache_format(), transfer::Tag::prefix,
                     transfer::PrefixHeader{prefix.num_tokens, prefix.content}, transfer::Tag::piece);
  const size_t num_head_bytes = answer.size();
  for (const WholeBlock& block : real.engine.export_blocks(0, prefix.blocks)) {
    answer.insert(answer.end(), block.begin(), block.end());
  }

  Peer consumer(kModel, exchanging());
  const TcpListener listener("127.0.0.1", 0, "the test");
  const auto fetch = [&](std::span<const std::byte> bytes) {
    const std::jthread producer([&] {
      const Descriptor socket = *listener.accept();
      send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      shutdown(socket.get(), SHUT_WR);
      for (char byte = 0; recv(socket.get(), &byte, 1, 0) == 1;) continue;
    });
    return consumer.decode({"127.0.0.1", listener.port()}, request);
  };
  std::mt19937 random(1);
  const size_t arithmetic = sizeof(transfer::Hello) + offsetof(CacheFormat, arithmetic);
  for (size_t at = 0; at < num_head_bytes; ++at) {
    EXPECT_THROW(fetch(std::span(answer).first(at % 2 == 0 ? at : random() % answer.size())), Error);
    if (at >= arithmetic && at < arithmetic + sizeof(Digest)) continue;
    std::vector garbled = answer;
    garbled[at] ^= std::byte{0x80};
    EXPECT_THROW(fetch(garbled), Error) << at;
  }
  EXPECT_EQ(consumer.engine.find_prefix(request).num_tokens, 0);
  const Output output = fetch(answer);
  EXPECT_EQ(output.num_cached_tokens, 40);
  EXPECT_TRUE(output.logprobs == expected.logprobs);
}

}  // namespace
}  // namespace moraine::testing
