#include "engine/stepper.h"

#include <algorithm>
#include <utility>

#include "engine/chunk_outputs.h"

namespace moraine {

Stepper::Stepper(Crew& crew, const EngineOptions& options)
    : crew_(crew),
      groups_(options.layout.data, {.capacity = crew.deployment().capacity,
                                    .max_num_seqs = options.max_num_seqs,
                                    .share_prefixes = options.enable_prefix_caching,
                                    .reads_next_token = options.has_draft_head(),
                                    .long_prefill_token_threshold = options.long_prefill_token_threshold}),
      overlaps_(options.async_scheduling.value_or(options.on_gpu) && !options.speculation) {
  if (!options.speculation) return;
  drafter_ = options.has_draft_head()
                 ? make_mtp_drafter(*options.speculation, crew)
                 : make_ngram_drafter(*options.speculation, crew.deployment().max_model_len);
  totals_.speculation.num_accepted.resize(options.speculation->num_tokens);
}

void Stepper::remove(RequestId id) {
  for (std::vector<Chunk>& chunks : running_) {
    for (Chunk& chunk : chunks) {
      if (chunk.sequence != nullptr && chunk.sequence->id == id) chunk.sequence = nullptr;
    }
  }
  groups_.remove(id);
}

void Stepper::step(const std::function<void()>& on_change) {
  if (running_.empty()) {
    for (Scheduler& scheduler : groups_.schedulers()) scheduler.schedule();
    start_scheduled(on_change);
  }
  const bool is_ahead = can_schedule_ahead();
  if (is_ahead) std::ranges::for_each(groups_.schedulers(), &Scheduler::schedule_ahead);

  const std::vector<std::vector<Chunk>> ran = std::exchange(running_, {});
  std::vector<std::vector<Answer>> answers = crew_.finish();
  std::vector<Delivery> deliveries;
  for (size_t group = 0; group < ran.size(); ++group) {
    accept(ran[group], answers[group], is_ahead, deliveries);
  }
  if (!is_ahead) settle_and_draft();
  deliver(deliveries, is_ahead, on_change);
}

void Stepper::start_scheduled(const std::function<void()>& on_change) {
  std::vector<std::vector<Chunk>> chunks;
  std::vector<Batch> batches;
  for (const Scheduler& scheduler : groups_.schedulers()) {
    chunks.emplace_back(scheduler.chunks().begin(), scheduler.chunks().end());
    batches.push_back(batch_of(scheduler.chunks()));
    totals_.num_step_tokens += batches.back().num_tokens();
  }
  ++totals_.num_steps;
  on_change();
  crew_.start(Pass::target, std::move(batches));
  running_ = std::move(chunks);
}

// How far a prompt has been scored shows only in the answers.
bool Stepper::can_schedule_ahead() const {
  const auto is_scoring = [](const Chunk& chunk) {
    if (chunk.sequence == nullptr || chunk.sequence->num_generated() > 0) return false;
    return chunk.sequence->request.prompt_logprobs || chunk.sequence->request.max_tokens == 0;
  };
  return overlaps_ && std::ranges::none_of(running_, [&](const auto& chunks) {
           return std::ranges::any_of(chunks, is_scoring);
         });
}

void Stepper::settle_and_draft() {
  std::vector<GroupStep> steps;
  for (Scheduler& scheduler : groups_.schedulers()) {
    scheduler.settle();
    steps.push_back({scheduler, scheduler.chunks()});
  }
  if (drafter_) drafter_->draft(steps);
  for (const GroupStep& step : steps) {
    for (const Chunk& chunk : step.chunks) drop_forbidden_drafts(*chunk.sequence);
  }
}

void Stepper::accept(std::span<const Chunk> chunks, std::span<Answer> answers, bool is_ahead,
                     std::vector<Delivery>& deliveries) {
  for (const Chunk& chunk : chunks) {
    const std::span own = answers.first(chunk.output_positions.size());
    answers = answers.subspan(own.size());
    if (chunk.sequence == nullptr) continue;
    const std::vector<Token> drafts = chunk.sequence->drafts;
    const int num_scheduled = chunk.sequence->num_computed;
    std::optional<Output> output = advance(chunk, own, crew_.deployment().max_model_len);
    if (is_ahead) chunk.sequence->num_computed = num_scheduled;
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
void Stepper::deliver(std::vector<Delivery>& deliveries, bool is_ahead,
                      const std::function<void()>& on_change) {
  std::vector<std::pair<OutputSink, Output>> last_words;
  for (auto& [sequence, output] : deliveries) {
    if (!output.finish) continue;
    last_words.emplace_back(std::move(sequence->sink), std::move(output));
    groups_.remove(std::exchange(sequence, nullptr)->id);
  }
  // Those have left the scheduler, so nobody else would tell them if the next step fails to start.
  std::exception_ptr failure;
  try {
    const auto has_chunks = [](const Scheduler& scheduler) { return !scheduler.chunks().empty(); };
    if (is_ahead && std::ranges::any_of(groups_.schedulers(), has_chunks)) start_scheduled(on_change);
  } catch (...) {
    failure = std::current_exception();
  }
  if (running_.empty()) on_change();
  for (auto& [sequence, output] : deliveries) {
    if (sequence != nullptr && !sequence->sink(std::move(output))) remove(sequence->id);
  }
  for (auto& [sink, output] : last_words) sink(std::move(output));
  if (failure) std::rethrow_exception(failure);
}

void Stepper::fail_all(const std::string& reason) {
  // A step that is running is left to end, with nobody to hear of it.
  for (std::vector<Chunk>& chunks : running_) {
    for (Chunk& chunk : chunks) chunk.sequence = nullptr;
  }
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
