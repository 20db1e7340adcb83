// Compares slices of sparse and sliding models with dense twins, in decode after a long context, and prints a
// table:  sparsity_bench bench/slices [DEPTH [THREADS]]
//
// The caches are filled with noise instead of a prompt, which would take a twin a quarter of an hour. So the
// selected keys are scattered evenly, which is the worst case.
#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "device/table/devices.h"
#include "engine/dtypes.h"
#include "engine/open_model.h"

namespace moraine {
namespace {

constexpr int kBlockSize = 16;
constexpr int kRounds = 15;

// A twin has the same heads, and attends to every token.
struct Slice {
  const char* name;
  const char* twin;  // a patch for the config
};

constexpr std::array kSlices = {
    Slice{"qwen4", R"({"model_type": "qwen3_5_moe_text"})"},
    Slice{"deepseek-v3.2", R"({"model_type": "deepseek_v3", "index_topk": null})"},
    Slice{"glm-5", R"({"model_type": "deepseek_v3", "index_topk": null})"},
    Slice{"glm-5.3-flash", R"({"index_topk": 131072})"},
    Slice{"deepseek-v4-flash", R"({"compress_ratios": [0, 0], "sliding_window": 131072})"},
    Slice{"gpt-oss", R"({"sliding_window": 131072})"},
    Slice{"gemma-4", R"({"sliding_window": 131072})"},
};

// One sequence in a cache that has just the blocks that it holds.
class LongSequence {
 public:
  LongSequence(const Checkpoint& checkpoint, const EngineOptions& options, Device& device, int depth)
      : model_(runnable_model(checkpoint, options)), tokens_(depth + kRounds, 7), position_(depth) {
    capacity_ = {.num_tokens = 1,
                 .num_outputs = 1,
                 .block_size = kBlockSize,
                 .cache_element = cache_element(model_, options)};
    for (const Retention group : retentions_of(model_.graph)) {
      int num_blocks = group.count_blocks(ceil_div(depth + kRounds, kBlockSize), kBlockSize);
      if (group.window > 0) num_blocks = std::min(num_blocks, group.blocks_in_window(kBlockSize));
      capacity_.cache_groups.push_back({group, group.is_paged() ? num_blocks : 1});
    }
    program_ = device.load(model_.graph, capacity_, nullptr);
    fill_with_noise();
  }

  int64_t cache_bytes() const { return cache_bytes_; }

  // Of one more token: the time of all that mixes tokens by attention, indexers included.
  double attention_seconds() {
    const double before = total_attention_seconds();
    program_->eager().run(lone_step(capacity_, tokens_, {position_, position_ + 1}));
    ++position_;
    return total_attention_seconds() - before;
  }

 private:
  // Each pair of bytes is an ordinary fp16, and each four an ordinary float. As int16, their lowest bits give
  // ordinary steps.
  void fill_with_noise() {
    std::mt19937 random(0);
    for (int group = 0; const auto [retention, num_blocks] : capacity_.cache_groups) {
      std::vector<uint16_t> halves(block_bytes(model_.graph, retention, kBlockSize, capacity_.cache_element) /
                                   2);
      for (int block = 0; block < num_blocks; ++block) {
        for (size_t i = 0; i < halves.size(); ++i) {
          halves[i] = 0x3800 | (random() & 0x87fe) | (112 >> i % 16 / 2 & 1);
        }
        program_->import_block(group, block, std::as_bytes(std::span(halves)));
      }
      if (retention.is_paged()) cache_bytes_ += 2 * std::ssize(halves) * num_blocks;
      ++group;
    }
  }

  double total_attention_seconds() const {
    double total = 0;
    for (const auto& [stage, seconds] : program_->counters().op_seconds) {
      if (stage.ends_with("attention") || stage == "select_keys" || stage.starts_with("pool_rows")) {
        total += seconds;
      }
    }
    return total;
  }

  Model model_;
  Capacity capacity_;
  std::unique_ptr<Program> program_;
  std::vector<Token> tokens_;
  int position_;
  int64_t cache_bytes_ = 0;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void run(const std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments.size() > 3) {
    throw Error("usage: sparsity_bench bench/slices [DEPTH [THREADS]]");
  }
  const int depth = arguments.size() > 1 ? std::stoi(arguments[1]) : 32'000;
  ThreadPool pool(arguments.size() > 2 ? std::stoi(arguments[2]) : 2);
  const EngineOptions options{.device = {.profile = true}, .model = {.dummy_weights = true}};
  const std::unique_ptr<Device> device = find_device(options.device.name).open({pool, options.device});

  fmt::print(
      "| Slice | Attention, ms | Dense, ms | Ratio | Cache | Dense cache "
      "|\n|---|---:|---:|---:|---:|---:|\n");
  for (const auto [name, twin] : kSlices) {
    Checkpoint checkpoint = open_checkpoint(arguments[0] + "/" + name);
    LongSequence sparse(checkpoint, options, *device, depth);
    Json config = checkpoint.config.json();
    config.merge_patch(Json::parse(twin));
    checkpoint.config = Config::parse(config.dump(), name);
    LongSequence dense(checkpoint, options, *device, depth);

    std::vector<double> ours;
    std::vector<double> theirs;
    for (int round = 0; round < kRounds; ++round) {
      ours.push_back(sparse.attention_seconds());
      theirs.push_back(dense.attention_seconds());
    }
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f} | {} | {} |\n", name, 1e3 * median(ours),
               1e3 * median(theirs), median(ours) / median(theirs), format_bytes(sparse.cache_bytes()),
               format_bytes(dense.cache_bytes()));
  }
}

}  // namespace
}  // namespace moraine

int main(int argc, char** argv) {
  try {
    moraine::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
