#include "device/ops/suite.h"

namespace moraine::testing {
namespace {

// A sequence of a step: its tokens, the block that it starts from, and the one that each token saves into.
struct StateRun {
  std::vector<Token> tokens;
  int start = BlockTables::kNone;
  std::vector<int> saves;  // the rest save nothing
};

// Token t has row t of the trial's input.
Table run_states(Runner& runner, const Trial& trial, const std::vector<StateRun>& sequences) {
  Step step{.caches = {{}}};
  for (auto [tokens, start, saves] : sequences) {
    saves.resize(tokens.size(), BlockTables::kNone);
    step.add_sequence(tokens, 0, 0);
    step.caches[0].add_recurrent(start, saves);
  }
  const Binding input{kInput, RowsView::of(trial.input, trial.input_width), step.tokens};
  return runner.run(step, {&input, 1});
}

Capacity three_states() { return {.num_tokens = 8, .cache_groups = {{kRecurrent, 3}}}; }

OP_CASE(GatedDelta) {
  for (const auto& [spec, lengths] : {std::pair(StateSpec{2, 1, 1, 1}, std::vector{30}),
                                      {{6, 12, 10, 4}, {30}},
                                      {{2, 33, 83, 2}, {30}},
                                      {{4, 64, 64, 4}, {30}},
                                      {{2, 1, 1, 1}, {8, 2}},
                                      {{4, 20, 45, 4}, {8, 2}},
                                      {{2, 128, 128, 4}, {8, 2}}}) {
    SCOPED_TRACE(::testing::Message() << spec.key_dim << " x " << spec.value_dim);
    GraphBuilder builder;
    check({builder, random.gated_delta(builder, spec, 2), lengths, random}, {30 * spec.key_dim});
  }
}

OP_CASE(GatedDeltaWithADecayForEachChannel) {
  for (const std::optional<float> least_log_decay : {std::optional(-5.0F), std::optional<float>()}) {
    GraphBuilder builder;
    const StateSpec spec{3, 19, 21, 4};
    const int num_channels = 3 * spec.channels_per_head();
    const int width = num_channels + 3 * 21;
    const Value x = builder.input(kInput, width + 3 + 3 * 19);
    const op::GatedDelta rule{builder.add_state(spec),
                              3,
                              random.vector(4 * num_channels, 1, 0),
                              random.vector(3, 1, -1),
                              random.vector(3 * 19, 1, -1),
                              {.gain = random.vector(21), .epsilon = 1e-3F},
                              true,
                              least_log_decay};
    const Value projected = pick(builder, x, {{0, width}});
    check({builder,
           builder.apply(rule, projected, pick(builder, x, {{width, builder.width(x)}})),
           {30, 2},
           random},
          {30 * 19});
  }
}

// Three blocks hold the states after tokens 1, 3 and 4 of one text. Then sequences go on from those.
TEST_P(Ops, StatesAreSavedAndSharedBetweenSequences) {
  GraphBuilder builder;
  const Trial trial(builder, random.gated_delta(builder, {4, 12, 20, 4}, 2), {8}, random);
  if (!can_run(trial.graph)) return;
  for (const Target& on : {target(), Target()}) {
    const Table text = trial.run(on);
    const double allowed = on.device == nullptr || GetParam().keeps_its_bits ? 0 : tolerance(text, {30 * 12});
    Runner runner(on, trial.graph, three_states());
    const auto run = [&](const std::vector<StateRun>& sequences) {
      Table expected;
      for (const StateRun& sequence : sequences) {
        for (const Token token : sequence.tokens) expected.push_back(text[token]);
      }
      EXPECT_TRUE(is_within(allowed, run_states(runner, trial, sequences), expected));
    };
    run({{{0, 1, 2, 3, 4, 5}, -1, {-1, 0, -1, 1, 2}}});
    run({{{2, 3}, 0}, {{2}, 0}, {{4}, 1}, {{0}}});
    // The first two swap their blocks, and the last starts from one that the third overwrites.
    run({{{2}, 0, {1}}, {{4}, 1, {0}}, {{5, 6}, 2, {2, 2}}, {{5}, 2}});
    run({{{5}, 0}, {{3}, 1}, {{7}, 2}});
  }
}

TEST_P(Ops, SequencesStartFromWhatBlocksHeldBeforeTheStep) {
  GraphBuilder builder;
  const Trial trial(builder, random.gated_delta(builder, {2, 8, 8, 3}, 1), {3}, random);
  if (!can_run(trial.graph)) return;
  const auto third_step = [&](const Target& on) {
    Runner runner(on, trial.graph, three_states());
    run_states(runner, trial, {{{0, 1, 2}, -1, {0, 1, 2}}});
    run_states(runner, trial, {{{0}, 0, {1}}, {{1}, 1, {2}}, {{2}, 2, {0}}});
    return run_states(runner, trial, {{{0}, 0}, {{1}, 1}, {{2}, 2}});
  };
  EXPECT_TRUE(is_within(1e-4, third_step(target()), third_step({})));
}

}  // namespace
}  // namespace moraine::testing
