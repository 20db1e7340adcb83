#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace moraine {
namespace {

// A prompt overtakes one that is this many times as long, which bounds its wait by a multiple of its own
// time.
constexpr int kLengthRatioToOvertake = 8;

// A prompt up to this long stalls other replicas only once, for about a second.
constexpr int kLongestShortPrompt = 512;

// Each waiting sequence that is looked at costs a prefix cache lookup in each step.
constexpr int kMaxWaitingToLookUp = 64;

std::span<const Token> drafts_of(const Sequence& sequence, const Drafts& drafts) {
  const auto found = drafts.find(sequence.id);
  return found == drafts.end() ? std::span<const Token>() : found->second;
}

}  // namespace

Scheduler::Scheduler(Settings settings)
    : settings_(std::move(settings)), cache_(settings_.capacity, settings_.store) {
  totals_.speculation.num_accepted.resize(settings_.max_drafts);
}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  Entry entry{std::move(sequence)};
  const auto behind = end_of_priority(waiting_, entry);
  const auto place = waiting_.insert(behind, std::move(entry));
  by_id_[place->sequence->id] = place;
}

std::list<Scheduler::Entry>::iterator Scheduler::end_of_priority(std::list<Entry>& entries,
                                                                 const Entry& entry) {
  const auto is_ahead = [&](const Entry& other) { return priority_of(other) <= priority_of(entry); };
  return std::find_if(entries.rbegin(), entries.rend(), is_ahead).base();
}

void Scheduler::remove(RequestId id) {
  const auto found = by_id_.extract(id);
  if (found.empty()) return;
  const Entry& entry = *found.mapped();
  if (entry.is_running) cache_.release(*entry.sequence);
  (entry.is_running ? running_ : waiting_).erase(found.mapped());
}

std::vector<std::shared_ptr<const Sequence>> Scheduler::clear() {
  cache_ = CacheManager(settings_.capacity, settings_.store);
  by_id_.clear();
  running_.splice(running_.end(), waiting_);
  std::vector<std::shared_ptr<const Sequence>> sequences;
  for (const Entry& entry : std::exchange(running_, {})) sequences.push_back(entry.sequence);
  return sequences;
}

Scheduler::Entry* Scheduler::find(RequestId id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &*found->second;
}

bool Scheduler::is_decoding(const Entry& entry) {
  return entry.awaits_output || entry.num_computed == entry.sequence->num_tokens() - 1;
}

bool Scheduler::has_decodes() const { return std::ranges::any_of(running_, is_decoding); }

bool Scheduler::has_multi_step_prefill() const {
  return std::ranges::any_of(running_, [this](const Entry& entry) {
    return entry.sequence->num_tokens() - entry.num_computed > settings_.capacity.num_tokens;
  });
}

bool Scheduler::has_long_prefill() const {
  const auto is_long = [this](const Entry& entry) {
    const int length = entry.sequence->num_tokens();
    const int num_cached =
        entry.is_running ? entry.num_cached_tokens : cache_.look_up(*entry.sequence).num_cached_tokens;
    return length - num_cached > kLongestShortPrompt && !(entry.is_running && is_decoding(entry));
  };
  return std::ranges::any_of(running_, is_long) ||
         (has_waiting() && has_free_slot() && is_long(waiting_.front()));
}

bool Scheduler::is_restoring() const {
  return std::ranges::any_of(waiting_ | std::views::take(kMaxWaitingToLookUp),
                             [](const Entry& entry) { return entry.restore_state.is_under_way; });
}

bool Scheduler::can_start(const Entry& entry) const {
  return has_free_slot() && cache_.can_admit(*entry.sequence);
}

int Scheduler::max_chunk_tokens() const {
  const int threshold = settings_.options.long_prefill_token_threshold;
  return threshold > 0 ? std::min(threshold, token_budget_) : token_budget_;
}

ScheduledStep Scheduler::schedule(const Drafts& drafts, int max_prompt_rows, bool may_restore) {
  ScheduledStep step;
  token_budget_ = settings_.capacity.num_tokens;
  output_budget_ = settings_.capacity.num_outputs;
  may_restore_ = may_restore;
  preempt_for_priority();
  const int64_t preemptions_before = totals_.num_preemptions;

  std::vector<Entry*> ready = reserve_for_running();
  const auto prompts =
      std::ranges::stable_partition(ready, [](const Entry* entry) { return is_decoding(*entry); });
  schedule_decodes({ready.begin(), prompts.begin()}, drafts, step);
  const bool is_cache_tight = totals_.num_preemptions > preemptions_before;
  const std::vector<Entry*> queue = prefill_queue(prompts, /*may_admit=*/!is_cache_tight);
  if (!queue.empty() && queue[0]->sequence->is_taken_whole()) {
    schedule_whole_prompts(queue, step);
  } else if (!has_just_overtaken_ && schedule_overtaking_prefills(queue, step)) {
    has_just_overtaken_ = true;
  } else if (max_prompt_rows > 0) {
    has_just_overtaken_ = false;
    token_budget_ = std::min(token_budget_, max_prompt_rows);
    schedule_prefills_in_order(queue, step);
  }
  return step;
}

void Scheduler::preempt_for_priority() {
  while (has_waiting() && !running_.empty() && priority_of(waiting_.front()) < priority_of(running_.back()) &&
         !can_start(waiting_.front())) {
    preempt_last();
  }
}

std::vector<Scheduler::Entry*> Scheduler::prefill_queue(std::span<Entry* const> running, bool may_admit) {
  std::vector<Entry*> queue(running.begin(), running.end());
  const size_t most =
      may_admit && has_free_slot() ? std::max(settings_.options.max_num_seqs, kMaxWaitingToLookUp) : 0;
  for (Entry& entry : waiting_ | std::views::take(most)) queue.push_back(&entry);
  std::ranges::inplace_merge(queue, queue.begin() + running.size(), {},
                             [](const Entry* entry) { return priority_of(*entry); });
  return queue;
}

// The first in the queue always fits, in a step of its own if need be, so that none starves.
void Scheduler::schedule_whole_prompts(std::span<Entry* const> queue, ScheduledStep& step) {
  token_budget_ = std::max(settings_.options.max_num_batched_tokens, queue[0]->sequence->num_tokens());
  for (Entry* entry : queue) {
    const int length = entry->sequence->num_tokens();
    if (length > token_budget_) continue;
    if (output_budget_ == 0 || !admit(*entry)) return;
    step.items.push_back({entry->sequence->id, length});
    token_budget_ -= length;
    --output_budget_;
  }
}

// Schedules the short prompts that would get no tokens in order, and returns whether there were any. A prompt
// that waits for blocks or for a slot is never overtaken, or it might starve.
bool Scheduler::schedule_overtaking_prefills(std::span<Entry* const> queue, ScheduledStep& step) {
  if (queue.size() < 2) return false;
  const size_t num_items = step.items.size();
  int64_t budget_in_order = token_budget_;
  int longest_ahead = 0;
  for (Entry* entry : queue | std::views::take(kMaxWaitingToLookUp)) {
    if (!has_budget() || priority_of(*entry) > priority_of(*queue[0])) break;
    const auto [has_room, num_done] = entry->is_running ? CacheManager::Lookup{true, entry->num_computed}
                                                        : cache_.look_up(*entry->sequence);
    if (budget_in_order > 0 && !entry->is_running && !(has_free_slot() && has_room)) break;
    const int length = entry->sequence->num_tokens() - num_done;
    if (budget_in_order > 0 || length > longest_ahead / kLengthRatioToOvertake) {
      budget_in_order -= std::min(length, max_chunk_tokens());
      longest_ahead = std::max(longest_ahead, length);
    } else if (entry->is_running || admit(*entry)) {
      schedule_chunk(*entry, step);
    }
  }
  return step.items.size() > num_items;
}

void Scheduler::schedule_prefills_in_order(std::span<Entry* const> queue, ScheduledStep& step) {
  for (bool may_admit = true; Entry * entry : queue) {
    if (!has_budget()) return;
    if (!entry->is_running) may_admit = may_admit && (admit(*entry) || entry->restore_state.is_under_way);
    if (entry->is_running) schedule_chunk(*entry, step);
  }
}

void Scheduler::commit(Entry& entry) {
  if (!std::exchange(entry.is_committed, true) && entry.is_running) {
    cache_.commit(*entry.sequence, entry.num_computed);
  }
}

// Reserves a slot for one more token of each running sequence, and preempts others if it must. Returns those
// that can be scheduled. Drafts get only the blocks that are free at launch, and give them back here.
std::vector<Scheduler::Entry*> Scheduler::reserve_for_running() {
  const bool is_pipelined = settings_.num_stages > 1;
  for (Entry& entry : running_) {
    if (is_pipelined && !entry.awaits_output) {
      commit(entry);  // a chunk without logits has no drafts to reject
    }
    const int num_tokens = entry.sequence->num_tokens();
    cache_.trim(*entry.sequence,
                {std::min(entry.num_computed, num_tokens), std::max(entry.num_computed + 1, num_tokens)});
  }
  std::vector<Entry*> ready;
  for (Entry& entry : running_) {
    const Sequence& sequence = *entry.sequence;
    // These must wait for their output. It may end them, and only it shows how far a prompt has been scored.
    if (entry.awaits_output && (is_pipelined || sequence.is_scoring() || sequence.num_tokens_left() <= 1)) {
      continue;
    }
    const auto has_room = [&](int position) { return cache_.reserve(sequence, position + 1) > position; };
    const int certain_position = std::min(entry.num_computed, sequence.num_tokens());
    while (!has_room(certain_position) && &entry != &running_.back()) preempt_last();
    if (has_room(entry.num_computed)) {
      ready.push_back(&entry);
    } else if (!entry.awaits_output) {  // otherwise the step in flight may yet free its blocks
      preempt_last();
      break;
    }
  }
  return ready;
}

void Scheduler::preempt_last() {
  Entry& entry = running_.back();
  cache_.release(*entry.sequence);
  entry.is_running = false;
  const auto first_of_priority = std::ranges::lower_bound(waiting_, priority_of(entry), {}, priority_of);
  waiting_.splice(first_of_priority, running_, std::prev(running_.end()));
  ++totals_.num_preemptions;
}

// Drafts get the tokens that are left, or half of them if prompts wait too.
void Scheduler::schedule_decodes(std::span<Entry* const> entries, const Drafts& drafts, ScheduledStep& step) {
  const int decodes_per_stage =
      ceil_div<int>(std::ranges::count_if(running_, is_decoding), settings_.num_stages);
  const int count =
      std::min({static_cast<int>(entries.size()), decodes_per_stage, token_budget_, output_budget_});
  const bool has_prompts = count < std::min<int64_t>(std::ssize(by_id_), settings_.options.max_num_seqs);
  int spare_rows = std::min((token_budget_ - count) / (has_prompts ? 2 : 1), output_budget_ - count);
  for (const Entry* entry : entries.first(count)) {
    const Sequence& sequence = *entry->sequence;
    const int wanted =
        entry->awaits_output ? settings_.max_drafts : static_cast<int>(drafts_of(sequence, drafts).size());
    const int num_tokens = 1 + std::min(wanted, spare_rows);
    step.items.push_back({sequence.id, num_tokens});
    spare_rows -= num_tokens - 1;
    token_budget_ -= num_tokens;
    output_budget_ -= num_tokens;
  }
}

void Scheduler::schedule_chunk(const Entry& entry, ScheduledStep& step) {
  const Sequence& sequence = *entry.sequence;
  const int first_output = sequence.first_output_position();
  int end = std::min(
      {sequence.num_tokens(), first_output + output_budget_, entry.num_computed + max_chunk_tokens()});
  end = std::min(end, cache_.reserve(sequence, end));
  cache_.publish(sequence, end);
  step.items.push_back({sequence.id, end - entry.num_computed});
  token_budget_ -= end - entry.num_computed;
  output_budget_ -= std::max(end - first_output, 0);
}

bool Scheduler::admit(Entry& entry) {
  if (entry.num_chunks_in_flight > 0 || !has_free_slot()) return false;
  const auto admission = cache_.admit(*entry.sequence, entry.restore_state, may_restore_);
  may_restore_ = may_restore_ && !entry.restore_state.is_under_way;
  if (!admission) return false;
  running_.splice(end_of_priority(running_, entry), waiting_, by_id_.at(entry.sequence->id));
  entry.is_running = true;
  entry.num_computed = admission->num_cached_tokens;
  if (entry.first_scheduled_at) return true;
  entry.first_scheduled_at = std::chrono::steady_clock::now();
  entry.num_cached_tokens = admission->num_cached_tokens;
  totals_.num_prefix_queries += entry.sequence->has_digests() ? entry.sequence->num_tokens() : 0;
  totals_.num_prefix_hits += admission->num_cached_tokens;
  totals_.num_restored_tokens += admission->num_restored_tokens;
  return true;
}

Batch Scheduler::launch(const ScheduledStep& step, const Drafts& drafts) {
  Batch batch;
  batch.reserve(step.items.size());
  for (const auto [id, num_tokens] : step.items) {
    Entry* entry = find(id);
    if (entry == nullptr) continue;
    const Sequence& sequence = *entry->sequence;
    const int begin = entry->num_computed;
    const std::span allowed = sequence.allowed_drafts(drafts_of(sequence, drafts));
    const int most_drafts = std::min(static_cast<int>(allowed.size()), cache_.max_drafts());
    const int wanted_end = std::min(begin + num_tokens, sequence.num_tokens() + most_drafts);
    const int room = cache_.reserve(sequence, wanted_end + settings_.num_lookahead_slots);
    const int end = std::min(wanted_end, room);
    const Range outputs{std::min(sequence.first_output_position(), end), end};
    batch.push_back({entry->sequence,
                     {begin, end},
                     outputs,
                     {allowed.begin(), allowed.begin() + std::max(end - sequence.num_tokens(), 0)},
                     cache_.launch(sequence, {begin, end}),
                     room});
    entry->num_computed = end;
    ++entry->num_chunks_in_flight;
    entry->is_committed = false;
    entry->awaits_output = outputs.size() > 0;
    totals_.num_step_tokens += end - begin;
  }
  return batch;
}

void Scheduler::update(const Batch& batch, std::span<SampleResult> results,
                       std::vector<Delivery>& deliveries) {
  for (const Chunk& chunk : batch) {
    const std::span own = results.first(chunk.output_positions.size());
    results = results.subspan(own.size());
    Entry* entry = find(chunk.sequence->id);
    if (entry == nullptr) continue;
    Sequence& sequence = *entry->sequence;
    if (sequence.request.reports_progress && sequence.num_generated() == 0) {
      deliveries.push_back({chunk.sequence, {.progress = progress_of(*entry, chunk)}});
    }
    if (--entry->num_chunks_in_flight > 0) continue;  // only the last chunk in flight can have logits
    std::optional<Output> output = sequence.advance(chunk.output_positions.begin, chunk.drafts, own);
    entry->awaits_output = false;
    // What rejected drafts wrote will be overwritten.
    entry->num_computed = std::min(chunk.positions.end, sequence.num_tokens() - 1);
    commit(*entry);
    if (!output) continue;

    count_drafts(chunk.drafts, output->tokens);
    output->num_cached_tokens = entry->num_cached_tokens;
    output->scheduled_at = *entry->first_scheduled_at;
    if (output->finish) remove(sequence.id);
    deliveries.push_back({chunk.sequence, *std::move(output)});
  }
}

PromptProgress Scheduler::progress_of(const Entry& entry, const Chunk& chunk) {
  return {.num_tokens = chunk.sequence->num_tokens(),
          .num_cached = entry.num_cached_tokens,
          .num_done = chunk.positions.end,
          .taken = std::chrono::steady_clock::now() - *entry.first_scheduled_at};
}

void Scheduler::count_drafts(std::span<const Token> drafts, std::span<const Token> drawn) {
  SpeculationStats& speculation = totals_.speculation;
  speculation.num_drafts += drafts.empty() ? 0 : 1;
  speculation.num_draft_tokens += std::ssize(drafts);
  const auto num_accepted = std::ranges::mismatch(drafts, drawn).in1 - drafts.begin();
  for (int place = 0; place < num_accepted; ++place) ++speculation.num_accepted[place];
}

int64_t Scheduler::backlog_for(const Sequence& sequence) const {
  constexpr int kTokensPerOutput = 64;  // a guess at what each has yet to generate
  int64_t cost = kTokensPerOutput * std::ssize(by_id_);
  for (const Entry& entry : running_) cost += std::max(entry.sequence->num_tokens() - entry.num_computed, 0);
  for (const Entry& entry : waiting_) cost += entry.sequence->num_tokens();
  return cost - int64_t{cache_.find_prefix(sequence).num_blocks} * settings_.capacity.block_size;
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = totals_;
  stats.num_running = static_cast<int>(running_.size());
  stats.num_waiting = static_cast<int>(waiting_.size());
  stats.num_used_blocks = cache_.occupancy();
  return stats;
}

}  // namespace moraine
