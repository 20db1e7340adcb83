#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <random>

#include "engine/cache/block_folder.h"
#include "support/errors.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

namespace fs = std::filesystem;

Request request_of(int length, Token first = 1, int max_tokens = 6) {
  Request request{.prompt = {first}, .sampling = {.temperature = 0}, .max_tokens = max_tokens, .logprobs = 2};
  for (int at = 1; at < length; ++at) request.prompt.push_back(3 + at * at % 37);
  return request;
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  return files;
}

class OnDisk : public ::testing::Test {
 protected:
  // By an engine of its own.
  Output after_restart(const Request& request, const std::string& model = fixture("models/qwen3")) const {
    Engine engine = engine_on_threads(open_checkpoint(model), options);
    return generate(engine, request);
  }

  const TempDir temp;
  const fs::path folder = temp.path() / "prefixes";
  EngineOptions options{.device = {.threads = 1},
                        .scheduler = {.max_num_batched_tokens = 16},
                        .cache = {.block_size = 4, .prefix_cache_dir = folder}};
};

class EveryKindOfCache : public OnDisk, public ::testing::WithParamInterface<std::string> {
 protected:
  EveryKindOfCache() {
    if (GetParam().starts_with("drafting")) options.speculation = fixed({Speculation::Method::mtp, 2});
  }

  Output from_scratch(const Request& request) const {
    EngineOptions plain = options;
    plain.cache.prefix_cache_dir.clear();
    Engine engine = engine_on_threads(open_checkpoint(model), plain);
    return generate(engine, request);
  }

  const std::string model = fixture(GetParam());
};

TEST_P(EveryKindOfCache, APromptComesBackAfterARestartWithTheSameBits) {
  const Request request = request_of(70);
  for (const Layout layout : {Layout{}, {2, 2}}) {
    options.parallel.layout = layout;
    options.scheduler.async_scheduling = layout.data > 1;
    const Output cold = after_restart(request, model);
    const Output warm = after_restart(request, model);
    EXPECT_EQ(cold.num_cached_tokens, 0);
    EXPECT_EQ(warm.num_cached_tokens, 68);
    EXPECT_TRUE(warm.logprobs == cold.logprobs);
  }
}

TEST_P(EveryKindOfCache, ANextTurnGoesOnFromTheOutputOrFromNearThePromptsEnd) {
  const Request first = request_of(70, 1, 20);
  Request next = first;
  std::ranges::copy(after_restart(first, model).tokens, std::back_inserter(next.prompt));
  next.prompt.resize(100, 5);
  Request edited = first;
  edited.prompt[66] = 2;
  for (const auto& [request, num_cached] : {std::pair(next, 88), {edited, 64}}) {
    const Output warm = after_restart(request, model);
    EXPECT_EQ(warm.num_cached_tokens, num_cached);
    EXPECT_TRUE(warm.logprobs == from_scratch(request).logprobs);
  }
}

TEST_P(EveryKindOfCache, DamageCostsOnlyTime) {
  const Request request = request_of(70);
  const Output cold = after_restart(request, model);
  std::mt19937 random(1);
  for (int round = 0; round < 4; ++round) {
    const std::vector<fs::path> files = files_under(folder);
    for (const fs::path& file : files) {
      const auto size = static_cast<int>(std::max<uintmax_t>(file_size(file), 1));
      switch (random() % 16) {
        case 0: resize_file(file, random() % size); break;
        case 1: resize_file(file, size + 1); break;
        case 2: std::fstream(file).seekp(random() % size) << "damage"; break;
        case 3: std::ofstream(file) << std::ifstream(files.front()).rdbuf(); break;
        default: break;
      }
    }
    EXPECT_TRUE(after_restart(request, model).logprobs == cold.logprobs);
  }
  EXPECT_EQ(after_restart(request, model).num_cached_tokens, 68);
}

INSTANTIATE_TEST_SUITE_P(Models, EveryKindOfCache,
                         ::testing::Values("models/qwen2", "models/mixtral", "vision/qwen3.5",
                                           "drafting/deepseek-v3", "models/qwen4-exp",
                                           "models/deepseek-v4-saved"),
                         fixture_name);

TEST_F(OnDisk, ConversationsThatEvictEachOtherComeBack) {
  options.model.max_model_len = 80;
  options.cache.num_blocks = 24;
  Engine engine(open_checkpoint(fixture("models/qwen3")), options);
  std::vector<Output> cold;
  const std::vector requests = {request_of(70, 1), request_of(70, 2), request_of(70, 3)};
  for (auto& output : start_together(engine, requests)) cold.push_back(output.get());
  for (size_t i = 0; auto& output : start_together(engine, requests)) {
    const Output warm = output.get();
    EXPECT_EQ(warm.num_cached_tokens, 68);
    EXPECT_TRUE(warm.logprobs == cold[i++].logprobs);
  }
  EXPECT_GT(engine.stats().num_restored_tokens, 2 * 68);
}

TEST_F(OnDisk, NothingIsSharedAcrossSaltsOptionsOrWeights) {
  const TempDir model;
  model.copy_fixture("models/qwen3");
  Request request = request_of(70);
  const auto is_hit = [&] { return after_restart(request, model.path()).num_cached_tokens > 0; };
  after_restart(request);
  EXPECT_TRUE(is_hit()) << "a copy of the model";

  request.cache_salt = "another team";
  EXPECT_FALSE(is_hit());
  options.model.quantization = "w8a8-dynamic";
  EXPECT_FALSE(is_hit());
  options.cache.kv_cache_dtype = "bfloat16";
  EXPECT_FALSE(is_hit());
  options.device.instruction_set = "portable";
  EXPECT_FALSE(is_hit());

  const fs::path weights = model.path() / "model.safetensors";
  const fs::file_time_type time = last_write_time(weights);
  std::fstream(weights).seekp(-8, std::ios::end) << '\x55';
  last_write_time(weights, time);
  EXPECT_FALSE(is_hit());
  EXPECT_TRUE(is_hit());
}

TEST_F(OnDisk, ABoundKeepsTheStartOfTheLatestPromptAndTouchesNoOtherFile) {
  options.cache.prefix_cache_disk_bytes = 16 * 4096;
  after_restart(request_of(150, 1));
  const fs::path notes = temp.write("prefixes/notes.txt", "mine");
  after_restart(request_of(150, 2));
  int64_t num_bytes = 0;
  for (const fs::path& file : files_under(folder)) num_bytes += file_size(file);
  EXPECT_LE(num_bytes, *options.cache.prefix_cache_disk_bytes);
  EXPECT_TRUE(exists(notes));
  const int num_cached = after_restart(request_of(150, 2)).num_cached_tokens;
  EXPECT_GT(num_cached, 0);
  EXPECT_LT(num_cached, 148);
  EXPECT_EQ(after_restart(request_of(150, 1)).num_cached_tokens, 0);
}

TEST_F(OnDisk, OnlyItsOwnerCanReadIt) {
  after_restart(request_of(70));
  EXPECT_EQ(status(folder).permissions(), fs::perms::owner_all);
  for (const fs::path& file : files_under(folder)) {
    EXPECT_EQ(status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

TEST_F(OnDisk, WritesThatFailLeaveNoFileAndFailNoRequest) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tiny{100, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const Output without_room = after_restart(request_of(70));
  setrlimit(RLIMIT_FSIZE, &usual);
  for (const fs::path& file : files_under(folder)) EXPECT_LT(file_size(file), 100);
  const Output with_room = after_restart(request_of(70));
  EXPECT_EQ(with_room.num_cached_tokens, 0);
  EXPECT_TRUE(with_room.logprobs == without_room.logprobs);
}

// The mount is seen by a thread of its own, and by those that it starts, and it goes with them.
TEST_F(OnDisk, OnAFullDiskOlderPromptsGiveWay) {
  options.cache.prefix_cache_disk_bytes = 1 << 30;
  std::string obstacle;
  std::jthread([&] {
    if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", temp.path().c_str(), "tmpfs", 0, "size=192k") != 0) {
      obstacle = errno_text();
      return;
    }
    temp.write("prefixes/notes.txt", "mine");
    after_restart(request_of(130, 1));
    EXPECT_EQ(after_restart(request_of(130, 1)).num_cached_tokens, 128);
    const Output cold = after_restart(request_of(130, 2));
    EXPECT_EQ(fs::space(folder).available, 0);
    const Output warm = after_restart(request_of(130, 2));
    EXPECT_EQ(warm.num_cached_tokens, 128);
    EXPECT_TRUE(warm.logprobs == cold.logprobs);
    const int num_left = after_restart(request_of(130, 1)).num_cached_tokens;
    EXPECT_GT(num_left, 0);
    EXPECT_LT(num_left, 128);

    // One that the disk cannot hold keeps its start.
    after_restart(request_of(400, 3));
    EXPECT_GT(after_restart(request_of(400, 3)).num_cached_tokens, 128);
    EXPECT_TRUE(exists(folder / "notes.txt"));
  }).join();
  if (!obstacle.empty()) GTEST_SKIP() << "no tmpfs can be mounted here: " << obstacle;
}

TEST_F(OnDisk, AFolderThatCannotBeMadeIsRefused) {
  options.cache.prefix_cache_dir = temp.write("file", "") / "below";
  EXPECT_THAT([&] { after_restart(request_of(8)); }, fails_with("--prefix-cache-dir", "below"));
}

TEST_F(OnDisk, TwoRunsShareAFolderAndItsBound) {
  constexpr int64_t kBound = 64 * 4096;
  BlockFolder first(folder, kBound);
  BlockFolder second(folder, kBound);
  for (int number = 0; number < 200; ++number) {
    BlockFolder& writer = number % 2 == 0 ? first : second;
    writer.write(std::to_string(number), {{std::byte(number)}},
                 BlockFolder::Time(std::chrono::seconds(number)));
    writer.wait_until_written();
    ASSERT_LE(files_under(folder).size(), 64 + 2 * 64 / 16 + 2);
  }
  EXPECT_EQ(second.read("180"), (Shards{{std::byte(180)}}));
  EXPECT_FALSE(second.read("1"));
}

}  // namespace
}  // namespace moraine::testing
