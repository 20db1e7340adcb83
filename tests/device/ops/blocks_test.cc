#include "base/floats.h"
#include "base/vectors.h"
#include "device/cpu/cpu_device.h"
#include "device/ops/published_sizes.h"
#include "device/ops/suite.h"
#include "support/errors.h"

// Program::export_block() and import_block().
namespace moraine::testing {
namespace {

using Block = std::vector<std::byte>;

constexpr int kPrefixBlocks = 2;

// A layer of every kind, and two of the first. Keys are neither normed nor rotated, so that every device
// rounds the same ones. Both sequences have the same inputs, and different blocks.
Trial trial_of_every_cache(Element element, int block_size, Random& random) {
  GraphBuilder builder;
  std::vector<Value> layers = {random.gated_delta(builder, {2, 12, 40, 3}, 1)};
  const Value x = builder.graph().nodes[0].outputs[0];
  layers.push_back(random.gated_delta(builder, {2, 12, 40, 2}, 1));
  const Value angles = builder.apply(op::RopeAngles{std::vector<float>(4)});
  const auto scales = [&] {
    return CacheQuantization{random.vector(48, 0.002F, 0.02F), random.vector(48, 9, 0)};
  };
  for (const CacheSpec& spec : {CacheSpec{2, 24},
                                {1, 10},
                                {.num_heads = 2, .head_dim = 24, .int8 = {{scales(), scales()}}},
                                {.num_heads = 1, .head_dim = 16, .window = 2 * block_size}}) {
    const CacheId cache = builder.add_cache(spec);
    const Value qkv = pick(builder, x, {Range{0, 3 * spec.width()} + cache});
    layers.push_back(
        builder.apply(op::Attention{cache, 0.2F}, builder.apply(op::RopeCache{cache}, qkv, angles)));
  }
  const CacheId latents = builder.add_cache({.num_heads = 1, .head_dim = 32, .latent_rank = 24});
  const Norm unchanged{{"gain", 24, [] { return std::vector(24, 0x1p30F); }}, std::nullopt, 0x1p60F};
  const Value queries = pick(builder, x, {{50, 98}});
  const Value rotary =
      builder.apply(op::LatentCache{latents, 2, unchanged}, queries, pick(builder, x, {{7, 39}}), angles);
  layers.push_back(builder.apply(op::LatentAttention{latents, 0.2F}, queries, rotary));

  const int length = kPrefixBlocks * block_size + 3;
  Trial trial(builder, builder.concat(layers), {length, length}, random);
  std::copy_n(trial.input.begin(), trial.input.size() / 2, trial.input.begin() + std::ssize(trial.input) / 2);
  trial.block_size = block_size;
  trial.cache_element = element;
  return trial;
}

// Calls `use` with each group and block that hold the prefix of a sequence.
void for_prefix(const Trial& trial, int sequence, const std::function<void(int, int)>& use) {
  for (int group = 0; const Retention retention : retentions_of(trial.graph)) {
    const std::vector<int> table = trial.block_table(group, sequence);
    for (int i = 0; i < (retention.is_paged() ? kPrefixBlocks : 1); ++i) use(group, table[i]);
    ++group;
  }
}

std::vector<Block> export_prefix(Runner& runner, const Trial& trial, int sequence) {
  std::vector<Block> blocks;
  for_prefix(trial, sequence, [&](int group, int block) {
    const Retention retention = retentions_of(trial.graph)[group];
    blocks.emplace_back(block_bytes(trial.graph, retention, trial.block_size, trial.cache_element));
    runner.program().export_block(group, block, blocks.back());
  });
  return blocks;
}

// `from` computes the prefix of the first sequence, and `to` the rest of the second. Returns the rest of
// both.
std::pair<Table, Table> hand_over(const Trial& trial, const Target& from, const Target& to) {
  const Range rest{kPrefixBlocks * trial.block_size, trial.lengths[0]};
  Runner source(from, trial.graph, trial.capacity(rest.end));
  Runner sink(to, trial.graph, trial.capacity(rest.end));
  Table rows(trial.num_tokens());
  trial.run_step(source, {{0, {0, rest.begin}}}, rows);
  const std::vector<Block> blocks = export_prefix(source, trial, 0);
  auto next = blocks.begin();
  for_prefix(trial, 1, [&](int group, int block) { sink.program().import_block(group, block, *next++); });
  EXPECT_TRUE(export_prefix(sink, trial, 1) == blocks);

  trial.run_step(source, {{0, rest}}, rows);
  trial.run_step(sink, {{1, rest}}, rows);
  return {{rows.begin() + rest.begin, rows.begin() + rest.end}, {rows.end() - rest.size(), rows.end()}};
}

constexpr std::array<std::pair<Element, int>, 4> kElementsAndBlockSizes = {
    {{Element::f32, 16}, {Element::f32, 3}, {Element::bf16, 32}, {Element::f16, 20}}};

TEST_P(Ops, ASequenceGoesOnFromImportedBlocks) {
  for (const auto& [element, block_size] : kElementsAndBlockSizes) {
    SCOPED_TRACE(block_size);
    const Trial trial = trial_of_every_cache(element, block_size, random);
    if (!can_run(trial.graph)) return;
    const auto [stayed, moved] = hand_over(trial, target(), target());
    EXPECT_TRUE(is_within(0, moved, stayed));
  }
}

TEST_P(Ops, ASequenceGoesOnFromImportedIntegers) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it has no cache of integers";
  for (const auto& [element, block_size] :
       {std::pair(Element::int16, 16), {Element::int16, 3}, {Element::int8, 20}}) {
    SCOPED_TRACE(block_size);
    const auto [stayed, moved] =
        hand_over(trial_of_every_cache(element, block_size, random), target(), target());
    EXPECT_TRUE(is_within(0, moved, stayed));
  }
}

TEST_P(Ops, BlocksOfPublishedSizesMeanTheSameOnTheCpu) {
  ThreadPool pool(1);
  const auto device = cpu::open_device({pool}, cpu::kernels_named("portable"));
  const Target host{device.get()};
  constexpr int kLength = kPrefixBlocks * 16 + 3;
  for (const auto make : {published_attention, published_latent_attention}) {
    Trial trial = narrowed(make({kLength, kLength}, random));
    if (!can_run(trial.graph)) continue;
    std::copy_n(trial.input.begin(), trial.input.size() / 2,
                trial.input.begin() + std::ssize(trial.input) / 2);
    const Table all = trial.run({});
    const Table expected(all.end() - 3, all.end());
    const double allowed =
        tolerance(expected, {1200, 2}) + narrowing_error(trial.graph) * largest_magnitude(expected);
    EXPECT_TRUE(is_within(allowed, hand_over(trial, host, target()).second, expected));
    EXPECT_TRUE(is_within(allowed, hand_over(trial, target(), host).second, expected));
  }
}

TEST_P(Ops, BlocksMeanTheSameOnTheCpu) {
  ThreadPool pool(1);
  const auto device = cpu::open_device({pool}, cpu::kernels_named("portable"));
  const Target host{device.get()};
  for (const auto& [element, block_size] : kElementsAndBlockSizes) {
    SCOPED_TRACE(block_size);
    const Trial trial = trial_of_every_cache(element, block_size, random);
    if (!can_run(trial.graph)) return;
    const Table all = trial.run({});
    const Table expected(all.end() - 3, all.end());
    const double allowed = tolerance(expected, {30 * 12, 1});
    EXPECT_TRUE(is_within(allowed, hand_over(trial, host, target()).second, expected));
    EXPECT_TRUE(is_within(allowed, hand_over(trial, target(), host).second, expected));
  }
}

// Two heads of 20, and a block of 4 positions.
Trial trial_of_one_block(Random& random) {
  GraphBuilder builder;
  const Value angles = builder.apply(op::RopeAngles{{0}});
  const Value y =
      builder.apply(op::RopeCache{builder.add_cache({2, 20})}, builder.input(kInput, 120), angles);
  Trial trial(builder, y, {4}, random);
  trial.block_size = 4;
  trial.cache_element = Element::bf16;
  return trial;
}

TEST_P(Ops, ABlockIsItsKeysAndThenItsValuesByPosition) {
  const Trial trial = trial_of_one_block(random);
  if (!can_run(trial.graph)) return;
  std::vector<BFloat16> expected;
  for (const int first : {40, 80}) {
    for (int i = 0; i < 4 * 40; ++i) expected.emplace_back(trial.input[i / 40 * 120 + first + i % 40]);
  }
  Runner runner(target(), trial.graph, trial.capacity(4));
  Table queries(4);
  trial.run_step(runner, {{0, {0, 4}}}, queries);
  Block block(expected.size() * 2);
  runner.program().export_block(0, 0, block);
  EXPECT_TRUE(block == to_bytes(expected));
}

TEST_P(Ops, ABlockThatDoesNotFitIsRefused) {
  const Trial trial = trial_of_one_block(random);
  if (!can_run(trial.graph)) return;
  Runner runner(target(), trial.graph, trial.capacity(4));
  Program& program = runner.program();
  Block right(640);
  Block wrong(639);
  EXPECT_THAT([&] { program.import_block(0, 0, wrong); }, fails_with("640 bytes, not 639"));
  EXPECT_THAT([&] { program.export_block(0, 0, wrong); }, fails_with("640 bytes, not 639"));
  EXPECT_THAT([&] { program.import_block(0, 1, right); }, fails_with("no block 1 in group 0"));
  EXPECT_THAT([&] { program.import_block(1, 0, right); }, fails_with("no block 0 in group 1"));
  EXPECT_THAT([&] { program.export_block(0, BlockTables::kNone, right); }, fails_with("no block -1"));
}

}  // namespace
}  // namespace moraine::testing
