#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace moraine {
namespace {

// So a prompt waits for another at most so many times as long as its own takes.
constexpr int kLengthRatioToPass = 8;

// It holds other replicas up only once, and for about a second.
constexpr int kLongestShortPrompt = 512;

// Each of those that wait costs a search of the cache in each step.
constexpr int kMostWaitingToSearch = 64;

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
  const auto behind = end_of_peers(waiting_, entry);
  const auto place = waiting_.insert(behind, std::move(entry));
  by_id_[place->sequence->id] = place;
}

std::list<Scheduler::Entry>::iterator Scheduler::end_of_peers(std::list<Entry>& entries, const Entry& entry) {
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
  return entry.is_awaited || entry.num_computed == entry.sequence->num_tokens() - 1;
}

bool Scheduler::has_streams() const { return std::ranges::any_of(running_, is_decoding); }

bool Scheduler::has_long_prompt() const {
  return std::ranges::any_of(running_, [this](const Entry& entry) {
    return entry.sequence->num_tokens() - entry.num_computed > settings_.capacity.num_tokens;
  });
}

bool Scheduler::has_any_of_a_long_prompt() const {
  const auto is_long = [this](const Entry& entry) {
    const int length = entry.sequence->num_tokens();
    const int num_cached =
        entry.is_running ? entry.num_cached_tokens : cache_.prospect_of(*entry.sequence).num_cached_tokens;
    return length - num_cached > kLongestShortPrompt && !(entry.is_running && is_decoding(entry));
  };
  return std::ranges::any_of(running_, is_long) || (has_waiting() && has_seat() && is_long(waiting_.front()));
}

bool Scheduler::is_restoring() const {
  return std::ranges::any_of(waiting_ | std::views::take(kMostWaitingToSearch),
                             [](const Entry& entry) { return entry.restoration.is_under_way; });
}

bool Scheduler::can_start(const Entry& entry) const {
  return has_seat() && cache_.can_admit(*entry.sequence);
}

int Scheduler::most_rows_of_a_prompt() const {
  const int threshold = settings_.options.long_prefill_token_threshold;
  return threshold > 0 ? std::min(threshold, tokens_left_) : tokens_left_;
}

ScheduledStep Scheduler::schedule(const Drafts& drafts, int max_prompt_rows, bool may_restore) {
  ScheduledStep step;
  tokens_left_ = settings_.capacity.num_tokens;
  outputs_left_ = settings_.capacity.num_outputs;
  may_restore_ = may_restore;
  make_way_for_priority();
  const int64_t preemptions_before = totals_.num_preemptions;

  std::vector<Entry*> ready = make_room_for_running();
  const auto prompts =
      std::ranges::stable_partition(ready, [](const Entry* entry) { return is_decoding(*entry); });
  add_decoding_shares({ready.begin(), prompts.begin()}, drafts, step);
  const bool is_cache_tight = totals_.num_preemptions > preemptions_before;
  const std::vector<Entry*> line = line_of_prompts(prompts, /*may_admit=*/!is_cache_tight);
  if (!line.empty() && line[0]->sequence->is_taken_whole()) {
    add_whole_prompts(line, step);
  } else if (!were_passed_ && add_passing_shares(line, step)) {
    were_passed_ = true;
  } else if (max_prompt_rows > 0) {
    were_passed_ = false;
    tokens_left_ = std::min(tokens_left_, max_prompt_rows);
    add_shares_in_turn(line, step);
  }
  return step;
}

void Scheduler::make_way_for_priority() {
  while (has_waiting() && !running_.empty() && priority_of(waiting_.front()) < priority_of(running_.back()) &&
         !can_start(waiting_.front())) {
    preempt_last();
  }
}

std::vector<Scheduler::Entry*> Scheduler::line_of_prompts(std::span<Entry* const> running, bool may_admit) {
  std::vector<Entry*> line(running.begin(), running.end());
  const size_t most =
      may_admit && has_seat() ? std::max(settings_.options.max_num_seqs, kMostWaitingToSearch) : 0;
  for (Entry& entry : waiting_ | std::views::take(most)) line.push_back(&entry);
  std::ranges::inplace_merge(line, line.begin() + running.size(), {},
                             [](const Entry* entry) { return priority_of(*entry); });
  return line;
}

// The first in line always has room, in a step of its own if need be, so that none is passed for ever.
void Scheduler::add_whole_prompts(std::span<Entry* const> line, ScheduledStep& step) {
  tokens_left_ = std::max(settings_.options.max_num_batched_tokens, line[0]->sequence->num_tokens());
  for (Entry* entry : line) {
    const int length = entry->sequence->num_tokens();
    if (length > tokens_left_) continue;
    if (outputs_left_ == 0 || !admit(*entry)) return;
    step.shares.push_back({entry->sequence->id, length});
    tokens_left_ -= length;
    --outputs_left_;
  }
}

// Of the short prompts that would get no row in turn. Nobody passes one that waits for room rather than for
// rows, or it might never get any.
bool Scheduler::add_passing_shares(std::span<Entry* const> line, ScheduledStep& step) {
  if (line.size() < 2) return false;
  const size_t num_shares = step.shares.size();
  int64_t rows_left_in_turn = tokens_left_;
  int longest_ahead = 0;
  for (Entry* entry : line | std::views::take(kMostWaitingToSearch)) {
    if (!has_rows() || priority_of(*entry) > priority_of(*line[0])) break;
    const auto [has_room, num_done] = entry->is_running ? CacheManager::Prospect{true, entry->num_computed}
                                                        : cache_.prospect_of(*entry->sequence);
    if (rows_left_in_turn > 0 && !entry->is_running && !(has_seat() && has_room)) break;
    const int length = entry->sequence->num_tokens() - num_done;
    if (rows_left_in_turn > 0 || length > longest_ahead / kLengthRatioToPass) {
      rows_left_in_turn -= std::min(length, most_rows_of_a_prompt());
      longest_ahead = std::max(longest_ahead, length);
    } else if (entry->is_running || admit(*entry)) {
      add_prompt_share(*entry, step);
    }
  }
  return step.shares.size() > num_shares;
}

void Scheduler::add_shares_in_turn(std::span<Entry* const> line, ScheduledStep& step) {
  for (bool may_admit = true; Entry * entry : line) {
    if (!has_rows()) return;
    if (!entry->is_running) may_admit = may_admit && (admit(*entry) || entry->restoration.is_under_way);
    if (entry->is_running) add_prompt_share(*entry, step);
  }
}

void Scheduler::settle(Entry& entry) {
  if (!std::exchange(entry.is_settled, true) && entry.is_running) {
    cache_.settle(*entry.sequence, entry.num_computed);
  }
}

// Returns those that can go on, with a place for one more token each. Drafts get only the blocks that are
// free at launch, and give them back here.
std::vector<Scheduler::Entry*> Scheduler::make_room_for_running() {
  const bool is_pipelined = settings_.num_stages > 1;
  for (Entry& entry : running_) {
    if (is_pipelined && !entry.is_awaited) settle(entry);  // a piece without outputs can end in one way only
    const int num_tokens = entry.sequence->num_tokens();
    cache_.trim(*entry.sequence,
                {std::min(entry.num_computed, num_tokens), std::max(entry.num_computed + 1, num_tokens)});
  }
  std::vector<Entry*> ready;
  for (Entry& entry : running_) {
    const Sequence& sequence = *entry.sequence;
    // How far a prompt has been scored shows only in the results.
    if (entry.is_awaited && (is_pipelined || sequence.is_scoring() || sequence.num_tokens_left() <= 1)) {
      continue;
    }
    const auto has_room = [&](int position) { return cache_.reserve(sequence, position + 1) > position; };
    const int certain_position = std::min(entry.num_computed, sequence.num_tokens());
    while (!has_room(certain_position) && &entry != &running_.back()) preempt_last();
    if (has_room(entry.num_computed)) {
      ready.push_back(&entry);
    } else if (!entry.is_awaited) {  // or else its running step may yet reject drafts, or end it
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
  const auto first_peer = std::ranges::lower_bound(waiting_, priority_of(entry), {}, priority_of);
  waiting_.splice(first_peer, running_, std::prev(running_.end()));
  ++totals_.num_preemptions;
}

// Drafts share the spare rows with prompts.
void Scheduler::add_decoding_shares(std::span<Entry* const> entries, const Drafts& drafts,
                                    ScheduledStep& step) {
  const int even_share = ceil_div<int>(std::ranges::count_if(running_, is_decoding), settings_.num_stages);
  const int count = std::min({static_cast<int>(entries.size()), even_share, tokens_left_, outputs_left_});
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
  const int first_output = sequence.first_output_position();
  int end = std::min(
      {sequence.num_tokens(), first_output + outputs_left_, entry.num_computed + most_rows_of_a_prompt()});
  end = std::min(end, cache_.reserve(sequence, end));
  cache_.publish(sequence, end);
  step.shares.push_back({sequence.id, end - entry.num_computed});
  tokens_left_ -= end - entry.num_computed;
  outputs_left_ -= std::max(end - first_output, 0);
}

bool Scheduler::admit(Entry& entry) {
  if (entry.num_launched > 0 || !has_seat()) return false;
  const auto admission = cache_.admit(*entry.sequence, entry.restoration, may_restore_);
  may_restore_ = may_restore_ && !entry.restoration.is_under_way;
  if (!admission) return false;
  running_.splice(end_of_peers(running_, entry), waiting_, by_id_.at(entry.sequence->id));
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
    ++entry->num_launched;
    entry->is_settled = false;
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
    if (sequence.request.reports_progress && sequence.num_generated() == 0) {
      deliveries.push_back({chunk.sequence, {.progress = progress_of(*entry, chunk)}});
    }
    if (--entry->num_launched > 0) continue;  // it has no outputs, or no piece could have followed
    std::optional<Output> output = sequence.advance(chunk.output_positions.begin, chunk.drafts, own);
    entry->is_awaited = false;
    // What rejected drafts wrote will be overwritten.
    entry->num_computed = std::min(chunk.positions.end, sequence.num_tokens() - 1);
    settle(*entry);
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
