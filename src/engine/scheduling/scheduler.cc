#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

namespace moraine {
namespace {

std::span<const Token> drafts_of(const Sequence& sequence, const Drafts& drafts) {
  const auto found = drafts.find(sequence.id);
  return found == drafts.end() ? std::span<const Token>() : found->second;
}

}  // namespace

Scheduler::Scheduler(Settings settings) : settings_(std::move(settings)), cache_(settings_.capacity) {
  totals_.speculation.num_accepted.resize(settings_.max_drafts);
}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  const auto place = waiting_.insert(waiting_.end(), {std::move(sequence)});
  by_id_[place->sequence->id] = place;
}

void Scheduler::remove(RequestId id) {
  const auto found = by_id_.extract(id);
  if (found.empty()) return;
  const Entry& entry = *found.mapped();
  if (entry.is_running) cache_.release(*entry.sequence);
  (entry.is_running ? running_ : waiting_).erase(found.mapped());
}

std::vector<std::shared_ptr<const Sequence>> Scheduler::clear() {
  cache_ = CacheManager(settings_.capacity);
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
  return entry.is_awaited || entry.num_computed == entry.sequence->num_tokens() - 1;
}

ScheduledStep Scheduler::schedule(const Drafts& drafts) {
  ScheduledStep step;
  tokens_left_ = settings_.capacity.num_tokens;
  outputs_left_ = settings_.capacity.num_outputs;
  const int64_t preemptions_before = totals_.num_preemptions;

  std::vector<Entry*> ready = make_room_for_running();
  const auto prompts =
      std::ranges::stable_partition(ready, [](const Entry* entry) { return is_decoding(*entry); });
  add_decoding_shares({ready.begin(), prompts.begin()}, drafts, step);
  for (const Entry* entry : prompts) {
    if (has_rows()) add_prompt_share(*entry, step);
  }
  const bool is_cache_tight = totals_.num_preemptions > preemptions_before;
  while (!is_cache_tight && has_rows() && !waiting_.empty() &&
         std::ssize(running_) < settings_.options.max_num_seqs && admit(waiting_.front())) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
    add_prompt_share(running_.back(), step);
  }
  return step;
}

// Returns those that can go on, with a place for one more token each. Drafts get only the blocks that are
// free at launch, and give them back here.
std::vector<Scheduler::Entry*> Scheduler::make_room_for_running() {
  for (const Entry& entry : running_) {
    const int num_tokens = entry.sequence->num_tokens();
    cache_.trim(*entry.sequence,
                {std::min(entry.num_computed, num_tokens), std::max(entry.num_computed + 1, num_tokens)});
  }
  std::vector<Entry*> ready;
  for (Entry& entry : running_) {
    const Sequence& sequence = *entry.sequence;
    // How far a prompt has been scored shows only in the results.
    if (entry.is_awaited && (sequence.is_scoring() || sequence.num_tokens_left() <= 1)) continue;
    const auto has_room = [&](int position) { return cache_.reserve(sequence, position + 1) > position; };
    const int certain_position = std::min(entry.num_computed, sequence.num_tokens());
    while (!has_room(certain_position) && &entry != &running_.back()) preempt_newest();
    if (has_room(entry.num_computed)) {
      ready.push_back(&entry);
    } else if (!entry.is_awaited) {  // or else its running step may yet reject drafts, or end it
      preempt_newest();
      break;
    }
  }
  return ready;
}

void Scheduler::preempt_newest() {
  Entry& entry = running_.back();
  cache_.release(*entry.sequence);
  entry.is_running = false;
  waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  ++totals_.num_preemptions;
}

// Drafts share the spare rows with prompts.
void Scheduler::add_decoding_shares(std::span<Entry* const> entries, const Drafts& drafts,
                                    ScheduledStep& step) {
  const int count = std::min({static_cast<int>(entries.size()), tokens_left_, outputs_left_});
  const bool has_prompts = count < std::min<int64_t>(std::ssize(by_id_), settings_.options.max_num_seqs);
  int spare_rows = std::min((tokens_left_ - count) / (has_prompts ? 2 : 1), outputs_left_ - count);
  for (const Entry* entry : entries.first(count)) {
    const Sequence& sequence = *entry->sequence;
    const int wanted =
        entry->is_awaited ? settings_.max_drafts : static_cast<int>(drafts_of(sequence, drafts).size());
    const int num_tokens = 1 + std::min(wanted, spare_rows);
    step.shares.push_back({sequence.id, num_tokens});
    spare_rows -= num_tokens - 1;
    tokens_left_ -= num_tokens;
    outputs_left_ -= num_tokens;
  }
}

void Scheduler::add_prompt_share(const Entry& entry, ScheduledStep& step) {
  const Sequence& sequence = *entry.sequence;
  const int threshold = settings_.options.long_prefill_token_threshold;
  const int first_output = sequence.first_output_position();
  int end =
      std::min({sequence.num_tokens(), first_output + outputs_left_,
                entry.num_computed + (threshold > 0 ? std::min(threshold, tokens_left_) : tokens_left_)});
  end = std::min(end, cache_.reserve(sequence, end));
  cache_.publish(sequence, end);
  step.shares.push_back({sequence.id, end - entry.num_computed});
  tokens_left_ -= end - entry.num_computed;
  outputs_left_ -= std::max(end - first_output, 0);
}

bool Scheduler::admit(Entry& entry) {
  const std::optional<int> num_cached = entry.is_awaited ? std::nullopt : cache_.admit(*entry.sequence);
  if (!num_cached) return false;
  entry.is_running = true;
  entry.num_computed = *num_cached;
  if (entry.first_scheduled_at) return true;
  entry.first_scheduled_at = std::chrono::steady_clock::now();
  entry.num_cached_tokens = *num_cached;
  totals_.num_prefix_queries += entry.sequence->has_digests() ? entry.sequence->num_tokens() : 0;
  totals_.num_prefix_hits += *num_cached;
  return true;
}

Batch Scheduler::launch(const ScheduledStep& step, const Drafts& drafts) {
  Batch batch;
  batch.reserve(step.shares.size());
  for (const auto [id, num_tokens] : step.shares) {
    Entry* entry = find(id);
    if (entry == nullptr) continue;
    const Sequence& sequence = *entry->sequence;
    const int begin = entry->num_computed;
    const std::span guessed = sequence.allowed_drafts(drafts_of(sequence, drafts));
    const int most_drafts = std::min(static_cast<int>(guessed.size()), cache_.max_drafts());
    const int wanted_end = std::min(begin + num_tokens, sequence.num_tokens() + most_drafts);
    const int room = cache_.reserve(sequence, wanted_end + settings_.num_lookahead_slots);
    const int end = std::min(wanted_end, room);
    const Range outputs{std::min(sequence.first_output_position(), end), end};
    batch.push_back({entry->sequence,
                     {begin, end},
                     outputs,
                     {guessed.begin(), guessed.begin() + std::max(end - sequence.num_tokens(), 0)},
                     cache_.launch(sequence, {begin, end}),
                     room});
    entry->num_computed = end;
    entry->is_awaited = outputs.size() > 0;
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
    std::optional<Output> output = sequence.advance(chunk.output_positions.begin, chunk.drafts, own);
    entry->is_awaited = false;
    // What rejected drafts wrote will be overwritten.
    entry->num_computed = std::min(chunk.positions.end, sequence.num_tokens() - 1);
    if (entry->is_running) cache_.settle(sequence, entry->num_computed);
    if (!output) continue;

    count_drafts(chunk.drafts, output->tokens);
    output->num_cached_tokens = entry->num_cached_tokens;
    output->scheduled_at = *entry->first_scheduled_at;
    if (output->finish) remove(sequence.id);
    deliveries.push_back({chunk.sequence, *std::move(output)});
  }
}

void Scheduler::count_drafts(std::span<const Token> drafts, std::span<const Token> drawn) {
  SpeculationStats& speculation = totals_.speculation;
  speculation.num_drafts += drafts.empty() ? 0 : 1;
  speculation.num_draft_tokens += std::ssize(drafts);
  const auto num_accepted = std::ranges::mismatch(drafts, drawn).in1 - drafts.begin();
  for (int place = 0; place < num_accepted; ++place) ++speculation.num_accepted[place];
}

int64_t Scheduler::cost_of(const Sequence& sequence) const {
  constexpr int kTokensPerOutput = 64;  // which is not known yet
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
