#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "base/disk.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "engine/weights/cache_folder.h"
#include "image/decode.h"
#include "image/settings.h"
#include "support/errors.h"
#include "support/oracle.h"

// Weights that run from mapped files, and the cache of those.
namespace moraine::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::SizeIs;

Request scored_request() {
  return {.prompt = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8},
          .sampling = {.temperature = 0},
          .max_tokens = 3,
          .logprobs = 3,
          .prompt_logprobs = 1};
}

auto bits_of(const Checkpoint& checkpoint, EngineOptions options, const Request& request = scored_request()) {
  options.device.threads = options.device.threads.value_or(1);
  options.model.max_model_len = 128;
  options.graphs.capture_sizes = {4};
  Engine engine = engine_on_threads(checkpoint, options);
  const Output output = generate(engine, request);
  EXPECT_THAT(output.logprobs, SizeIs(request.max_tokens)) << output.error;
  return std::tuple(output.tokens, output.logprobs, output.prompt_logprobs);
}

// By name, with their inodes.
std::map<std::string, uint64_t> files_in(const fs::path& folder, std::string_view ending) {
  std::map<std::string, uint64_t> files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() == ending) files[file] = File(file).stamp().inode;
  }
  return files;
}

void flip_unseen(const fs::path& path, int64_t offset) {
  const fs::file_time_type time = last_write_time(path);
  {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(offset).get();
    file.seekp(offset).put(static_cast<char>(byte ^ 0x10));
  }
  last_write_time(path, time);
}

class MappedModels : public ::testing::TestWithParam<std::string> {};

TEST_P(MappedModels, GiveTheBitsOfMemory) {
  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const TempDir folder;
  const auto in_memory = bits_of(checkpoint, {});
  EXPECT_TRUE(bits_of(checkpoint, {.weights = {.memory_bytes = 0, .cache_dir = folder.path()}}) == in_memory);
  EXPECT_TRUE(bits_of(checkpoint, {.weights = {.cache_dir = folder.path()}}) == in_memory);
  EXPECT_THAT(files_in(folder.path(), ".moraine-weights"), SizeIs(1));
}

INSTANTIATE_TEST_SUITE_P(Kinds, MappedModels,
                         ::testing::Values("models/qwen2", "models/deepseek-v4", "models/gemma4-per-layer",
                                           "models/qwen4-exp", "quantized/gpt-oss-mxfp4",
                                           "quantized/fp8-deepseek", "quantized/modelslim",
                                           "quantized/modelslim-c8", "quantized/modelslim-moe",
                                           "quantized/kimi-k25-int4"),
                         fixture_name);

class CachedWeights : public ::testing::Test {
 protected:
  CachedWeights() { model.copy_fixture("models/qwen3-moe"); }

  auto run(EngineOptions options = {}, const fs::path& folder = {}) const {
    options.weights.cache_dir = cache;
    return bits_of(open_checkpoint(folder.empty() ? model.path() : folder), options);
  }
  auto run_uncached(const EngineOptions& options = {}) const {
    return bits_of(open_checkpoint(model.path()), options);
  }

  std::map<std::string, uint64_t> entries() const { return files_in(cache, ".moraine-weights"); }
  fs::path only_entry() const { return entries().begin()->first; }

  const TempDir model;
  const TempDir parent;
  const fs::path cache = parent.path() / "cache";
};

TEST_F(CachedWeights, AreUsedAgainAlsoByACopyAndArePrivate) {
  const auto first = run();
  const File kept(only_entry());  // so that no new file gets its inode
  const auto written = entries();
  const TempDir copy;
  copy.copy_fixture("models/qwen3-moe");
  EXPECT_TRUE(run() == first);
  EXPECT_TRUE(run({}, copy.path()) == first);
  EXPECT_EQ(entries(), written);

  EXPECT_EQ(fs::status(cache).permissions(), fs::perms::owner_all);
  for (const fs::directory_entry& file : fs::directory_iterator(cache)) {
    EXPECT_EQ(file.status().permissions(), fs::perms::owner_read | fs::perms::owner_write) << file;
  }
}

TEST_F(CachedWeights, FollowASourceThatChangesWhateverItsTime) {
  const auto before = run();
  const fs::path shard = model.path() / "model-00003-of-00003.safetensors";
  for (int64_t back = 1001; back < 50'000; back += 1000) flip_unseen(shard, file_size(shard) - back - 3);
  const auto after = run();
  EXPECT_FALSE(after == before);
  EXPECT_TRUE(after == run_uncached());
  EXPECT_THAT(entries(), SizeIs(1));
}

TEST_F(CachedWeights, FollowEachPartOfAGgufModel) {
  const TempDir parts;
  parts.copy_fixture("gguf/blocks-mixture");
  const fs::path first = parts.path() / "model-00001-of-00003.gguf";
  EXPECT_TRUE(run({}, first) == bits_of(open_checkpoint(first), {}));
  const fs::path before = only_entry();
  const fs::path last = parts.path() / "model-00003-of-00003.gguf";
  flip_unseen(last, file_size(last) - 100);
  EXPECT_TRUE(run({}, first) == bits_of(open_checkpoint(first), {}));
  EXPECT_NE(only_entry(), before);
  EXPECT_THAT(entries(), SizeIs(1));
}

TEST_F(CachedWeights, AreApartForEachRecipeAndLayoutOfWords) {
  const std::vector<EngineOptions> variants = {
      {},
      {.model = {.quantization = "w8a8-dynamic"}},
      {.model = {.quantization = "w4a8"}},
      {.device = {.instruction_set = "portable"}, .model = {.quantization = "w4a8"}},
      {.model = {.dummy_weights = true}}};
  for (const EngineOptions& options : variants) EXPECT_TRUE(run(options) == run_uncached(options));
  EXPECT_GE(entries().size(), 4);
}

TEST_F(CachedWeights, AreApartForEachShard) {
  for (const auto& [layout, num_files] : {std::pair{Layout{2, 1}, 2}, {{1, 2}, 3}, {{1, 2, true}, 5}}) {
    const EngineOptions options{.parallel = {.layout = layout}};
    const auto in_memory = run_uncached(options);
    EXPECT_TRUE(run(options) == in_memory);
    EXPECT_TRUE(run(options) == in_memory);
    EXPECT_THAT(entries(), SizeIs(num_files));
  }
}

TEST_F(CachedWeights, AreWrittenAgainAfterAnyDamage) {
  const auto good = run();
  const fs::path path = only_entry();
  const fs::path note = fs::path(path).replace_extension(".moraine-note");
  const auto read_all = [&] {
    std::vector<std::byte> bytes(file_size(path));
    File(path).read(0, bytes);
    return bytes;
  };
  const std::vector<std::byte> whole = read_all();
  const int64_t size = std::ssize(whole);
  const std::vector<std::function<void()>> damages = {
      [&] { flip_unseen(path, 0); },        [&] { flip_unseen(path, size / 2); },
      [&] { flip_unseen(path, size - 1); }, [&] { resize_file(path, size - 1); },
      [&] { resize_file(path, 0); },        [&] { resize_file(path, size + 1); },
      [&] { resize_file(note, 100); },      [&] { fs::remove(note); }};
  for (const std::function<void()>& damage : damages) {
    damage();
    EXPECT_TRUE(run() == good);
    EXPECT_TRUE(read_all() == whole);
  }
}

TEST_F(CachedWeights, FailRequestsIfTheyAreCutShortInUse) {
  Engine engine(open_checkpoint(model.path()), {.device = {.threads = 1}, .weights = {.cache_dir = cache}});
  resize_file(only_entry(), 0);
  EXPECT_THAT(generate(engine, scored_request()).error, says("was written to", "start again"));
}

TEST_F(CachedWeights, LeaveNothingIfTheDiskIsFull) {
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{100'000, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THAT([&] { run(); }, fails_with("cannot write", cache.string(), "--weight-cache-dir"));
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(fs::is_empty(cache));
}

TEST_F(CachedWeights, SweepAwayWhatIsAbandonedAndNothingElse) {
  const TempDir other;
  other.copy_fixture("models/qwen2");
  run({}, other.path());
  const fs::path old = only_entry();
  last_write_time(fs::path(old).replace_extension(".moraine-note"),
                  fs::file_time_type::clock::now() - std::chrono::days(31));
  const std::array abandoned = {old, parent.write("cache/killed.moraine-partial", "half"),
                                parent.write("cache/lone.moraine-weights", "no note")};
  const fs::path foreign = parent.write("cache/notes.json", "the user's");
  const CacheFolder::Claim in_progress = CacheFolder(cache).claim("busy");
  run();
  for (const fs::path& file : abandoned) EXPECT_FALSE(exists(file)) << file;
  EXPECT_TRUE(exists(foreign) && exists(in_progress.file().path()));

  const fs::path of_removed_model = only_entry();
  remove_all(model.path());
  run({}, other.path());
  EXPECT_FALSE(exists(of_removed_model));
}

TEST_F(CachedWeights, HoldDraftHeadsAndEncoders) {
  const Checkpoint checkpoint = open_checkpoint(fixture("vision/qwen3.5-moe"));
  const auto image = std::make_shared<Image>(
      make_image(decode_image(read_text(fixture("images/rgb.png"))), read_image_settings(checkpoint)));
  Request request = scored_request();
  request.prompt.insert(request.prompt.begin() + 1, image->num_tokens,
                        checkpoint.config.get<int>("image_token_id"));
  request.images = {{1, image}};
  EngineOptions options{.speculation = Speculation{Speculation::Method::mtp, 2}};
  const auto in_memory = bits_of(checkpoint, options, request);
  options.weights = {.memory_bytes = 1, .cache_dir = cache};
  EXPECT_TRUE(bits_of(checkpoint, options, request) == in_memory);
  EXPECT_TRUE(bits_of(checkpoint, options, request) == in_memory);
  EXPECT_THAT(entries(), SizeIs(3));
}

TEST_F(CachedWeights, MaySpanManyWindowsOfSeveralThreads) {
  model.write("config.json", R"({"model_type": "qwen2", "num_hidden_layers": 2, "hidden_size": 600,
      "num_attention_heads": 6, "num_key_value_heads": 3, "intermediate_size": 1001, "vocab_size": 999,
      "max_position_embeddings": 128})");
  const EngineOptions options{.device = {.threads = 3}, .model = {.dummy_weights = true}};
  EXPECT_TRUE(run(options) == run_uncached(options));
  EXPECT_GT(file_size(only_entry()), 2 * PackedWeights::kWindowBytes);
}

TEST(ScratchFolder, IsOnADiskWithRoom) {
  EXPECT_EQ(find_scratch_folder(int64_t{1} << 60), std::nullopt);
  if (!is_in_memory("/dev/shm")) GTEST_SKIP() << "there is no tmpfs";
  setenv("TMPDIR", "/dev/shm", 1);
  EXPECT_NE(find_scratch_folder(1), "/dev/shm");
  unsetenv("TMPDIR");
}

TEST(WeightPlacement, GivesTheDenseWeightsAndTheCacheTheirShareFirst) {
  const WeightSizes sizes{.dense = 100, .experts = 1000, .tables = 900};
  const CacheNeeds cache{.least_bytes = 10};
  EXPECT_TRUE(place_weights(sizes, {}, 2010, cache).fits);

  const WeightPlacement without_tables = place_weights(sizes, {.memory_bytes = 550}, 2009, cache);
  EXPECT_FALSE(without_tables.fits);
  EXPECT_TRUE(without_tables.residency.is_whole);
  EXPECT_EQ(without_tables.resident_bytes, 1100);
  EXPECT_EQ(without_tables.residency.own_share, 0.5);

  const WeightPlacement half = place_weights(sizes, {}, 800, cache);
  EXPECT_FALSE(half.residency.is_whole);
  EXPECT_EQ(half.resident_bytes, 600);
  EXPECT_EQ(half.residency.own_share, 1);
  EXPECT_EQ(half.residency.expert_share, 0.5);
  EXPECT_THAT(describe_paging(half, {.num_experts = 10, .top_k = 1}),
              says("50% of the experts", "about 50 B"));

  EXPECT_EQ(place_weights(sizes, {.memory_bytes = 25}, 800, cache).residency.own_share, 0.25);
  EXPECT_EQ(place_weights(sizes, {}, 800, {.asked_bytes = 400}).resident_bytes, 350);
}

TEST(WeightPlacement, CountsUntiedEmbeddingsAndNgramsAsTables) {
  const Model model = open_model(open_checkpoint(fixture("models/qwen4-exp")), {});
  const std::vector<WeightUse> uses = weight_uses(model.graph);
  for (size_t id = 0; id < uses.size(); ++id) {
    const std::string& name = model.graph.matrices[id].name;
    EXPECT_EQ(uses[id] == WeightUse::table,
              name.find("embed") != std::string::npos && name.find("_proj") == std::string::npos)
        << name;
    EXPECT_EQ(uses[id] == WeightUse::expert, name.find(".experts.") != std::string::npos) << name;
  }
  EXPECT_GE(std::ranges::count(uses, WeightUse::table), 2);
  EXPECT_EQ(weight_sizes(model).total(), weight_bytes(model));
}

}  // namespace
}  // namespace moraine::testing
