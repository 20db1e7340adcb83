#include "engine/stepper.h"

#include <algorithm>

#include "engine/chunk_outputs.h"

namespace moraine {

Stepper::Stepper(Crew& crew, const EngineOptions& options)
    : crew_(crew),
      groups_(options.layout.data, {.capacity = crew.deployment().capacity,
                                    .max_num_seqs = options.max_num_seqs,
                                    .share_prefixes = options.enable_prefix_caching,
                                    .reads_next_token = options.has_draft_head()}) {
  if (!options.speculation) return;
  drafter_ = options.has_draft_head()
                 ? make_mtp_drafter(*options.speculation, crew)
                 : make_ngram_drafter(*options.speculation, crew.deployment().max_model_len);
  totals_.speculation.num_accepted.resize(options.speculation->num_tokens);
}

void Stepper::step(const std::function<void()>& on_change) {
  std::vector<GroupStep> steps;
  std::vector<Batch> batches;
  for (Scheduler& scheduler : groups_.schedulers()) {
    steps.push_back({scheduler, scheduler.schedule()});
    batches.push_back(batch_of(steps.back().chunks));
    totals_.num_step_tokens += batches.back().num_tokens();
  }
  ++totals_.num_steps;
  on_change();

  std::vector<std::vector<Answer>> answers = crew_.run(Pass::target, std::move(batches));
  std::vector<Delivery> deliveries;
  for (size_t group = 0; group < steps.size(); ++group) {
    accept(steps[group].chunks, answers[group], deliveries);
    steps[group].scheduler.settle();
  }
  if (drafter_) drafter_->draft(steps);
  for (const GroupStep& step : steps) {
    for (const Chunk& chunk : step.chunks) drop_forbidden_drafts(*chunk.sequence);
  }
  deliver(deliveries, on_change);
}

void Stepper::accept(std::span<const Chunk> chunks, std::span<Answer> answers,
                     std::vector<Delivery>& deliveries) {
  for (const Chunk& chunk : chunks) {
    const std::vector<Token> drafts = chunk.sequence->drafts;
    std::optional<Output> output =
        advance(chunk, answers.first(chunk.output_positions.size()), crew_.deployment().max_model_len);
    answers = answers.subspan(chunk.output_positions.size());
    if (!output) continue;

    SpeculationStats& speculation = totals_.speculation;
    speculation.num_drafts += drafts.empty() ? 0 : 1;
    speculation.num_draft_tokens += std::ssize(drafts);
    const auto num_accepted = std::ranges::mismatch(drafts, output->tokens).in1 - drafts.begin();
    for (int place = 0; place < num_accepted; ++place) ++speculation.num_accepted[place];
    deliveries.push_back({chunk.sequence, *std::move(output)});
  }
}

// What has finished leaves first, so that whoever hears of it finds its blocks free.
void Stepper::deliver(std::vector<Delivery>& deliveries, const std::function<void()>& on_change) {
  std::vector<std::pair<OutputSink, Output>> last_words;
  for (auto& [sequence, output] : deliveries) {
    if (!output.finish) continue;
    last_words.emplace_back(std::move(sequence->sink), std::move(output));
    groups_.remove(std::exchange(sequence, nullptr)->id);
  }
  on_change();
  for (auto& [sequence, output] : deliveries) {
    if (sequence != nullptr && !sequence->sink(std::move(output))) groups_.remove(sequence->id);
  }
  for (auto& [sink, output] : last_words) sink(std::move(output));
}

void Stepper::fail_all(const std::string& reason) {
  for (Scheduler& scheduler : groups_.schedulers()) {
    for (const Sequence& sequence : scheduler.clear()) {
      sequence.sink({.finish = FinishReason::error, .error = reason});
    }
  }
}

EngineStats Stepper::stats() {
  EngineStats stats = totals_;
  for (const Scheduler& scheduler : groups_.schedulers()) {
    stats.num_running += static_cast<int>(scheduler.running().size());
    stats.num_waiting += static_cast<int>(scheduler.waiting().size());
    stats.num_used_blocks += scheduler.num_used_blocks();
    stats.num_prefix_queries += scheduler.counters().num_prefix_queries;
    stats.num_prefix_hits += scheduler.counters().num_prefix_hits;
    stats.num_preemptions += scheduler.counters().num_preemptions;
  }
  return stats;
}

}  // namespace moraine
