#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

namespace moraine {

void Scheduler::add(Sequence sequence) {
  const auto place = waiting_.insert(waiting_.end(), std::move(sequence));
  by_id_[place->id] = place;
}

void Scheduler::remove(RequestId id) {
  const auto entry = by_id_.extract(id);
  if (entry.empty()) return;
  Sequence& sequence = *entry.mapped();
  std::list<Sequence>& queue = sequence.blocks.empty() ? waiting_ : running_;
  const auto is_own = [&](const Chunk& chunk) { return chunk.sequence == &sequence; };
  if (std::erase_if(chunks_, is_own) > 0 && states_) states_->settle(sequence);
  release_blocks(sequence);
  queue.erase(entry.mapped());
}

std::list<Sequence> Scheduler::clear() {
  pool_ = BlockPool(capacity_.num_blocks);
  states_ = new_states();
  by_id_.clear();
  chunks_.clear();
  running_.splice(running_.end(), waiting_);
  return std::exchange(running_, {});
}

std::span<const Chunk> Scheduler::schedule() {
  chunks_.clear();
  tokens_left_ = capacity_.num_tokens;
  outputs_left_ = capacity_.num_outputs;
  const int64_t preemptions_before = counters_.num_preemptions;

  add_decoding_chunks();
  for (Sequence& sequence : running_) {
    if (has_room() && sequence.num_computed < sequence.num_tokens()) add_chunk(sequence);
  }
  const bool is_cache_tight = counters_.num_preemptions > preemptions_before;
  while (!is_cache_tight && has_room() && !waiting_.empty() && std::ssize(running_) < max_num_seqs_ &&
         admit(waiting_.front())) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
    add_chunk(running_.back());
  }
  return chunks_;
}

void Scheduler::schedule_ahead() {
  settle();
  std::vector<Sequence*> drawing;
  for (const Chunk& chunk : chunks_) {
    if (chunk.output_positions.size() > 0) drawing.push_back(chunk.sequence);
  }
  for (Sequence* sequence : drawing) sequence->tokens.push_back(Sequence::kAwaited);
  schedule();
  for (Sequence* sequence : drawing) sequence->tokens.pop_back();
}

// Drafts get only the blocks that no real token needs, and share the spare rows with prompts.
void Scheduler::add_decoding_chunks() {
  for (Sequence& sequence : running_) {
    for (; blocks_missing(sequence) < 0; sequence.blocks.pop_back()) pool_.release(sequence.blocks.back());
  }
  int num_decoding = 0;
  for (auto sequence = running_.begin();
       sequence != running_.end() && num_decoding < std::min(tokens_left_, outputs_left_); ++sequence) {
    if (!sequence->is_decoding()) continue;
    if (!grow(*sequence)) break;  // victims come from the end, so none has been counted
    ++num_decoding;
  }
  const bool has_prompts = num_decoding < std::min(num_sequences(), max_num_seqs_);
  int spare_rows =
      std::min((tokens_left_ - num_decoding) / (has_prompts ? 2 : 1), outputs_left_ - num_decoding);
  for (Sequence& sequence : running_) {
    if (!has_room() || !sequence.is_decoding()) continue;
    const int most_drafts = states_ ? std::min(spare_rows, states_->num_free()) : spare_rows;
    const int wanted = sequence.num_tokens() + std::min<int>(sequence.drafts.size(), most_drafts);
    sequence.drafts.resize(std::min(wanted, reserve(sequence, wanted)) - sequence.num_tokens());
    spare_rows -= static_cast<int>(sequence.drafts.size());
    add_chunk(sequence);
  }
}

int Scheduler::reserve(Sequence& sequence, int num_positions) {
  const auto room = [&] { return static_cast<int>(sequence.blocks.size()) * capacity_.block_size; };
  while (room() < num_positions && pool_.num_free() > 0) sequence.blocks.push_back(pool_.allocate());
  return room();
}

int Scheduler::num_cached_tokens(const Sequence& sequence) const {
  return static_cast<int>(find_prefix(sequence).blocks.size()) * capacity_.block_size;
}

int64_t Scheduler::backlog_tokens() const {
  int64_t total = 0;
  for (const Sequence& sequence : running_) total += sequence.num_tokens() - sequence.num_computed;
  for (const Sequence& sequence : waiting_) total += sequence.num_tokens();
  return total;
}

int Scheduler::blocks_missing(const Sequence& sequence) const {
  return ceil_div(sequence.num_tokens(), capacity_.block_size) - static_cast<int>(sequence.blocks.size());
}

std::optional<RecurrentStates> Scheduler::new_states() const {
  if (capacity_.num_states == 0) return std::nullopt;
  return RecurrentStates(capacity_.num_states, capacity_.block_size, share_prefixes_);
}

// Of the block after those that end the prefixes `before`. Placeholders are all alike, so a picture's digest
// goes into the key of the block where it begins. The salt goes into the first, which all others depend on.
BlockKey Scheduler::key_of_block(const Sequence& sequence, std::span<const PrefixId> before) const {
  constexpr Token kSaltFollows = 256;  // no byte of a digest or a salt
  const Range positions =
      Range{0, capacity_.block_size + lookahead_} + std::ssize(before) * capacity_.block_size;
  std::vector<Token> contents(sequence.tokens.begin() + positions.begin,
                              sequence.tokens.begin() + positions.end);
  for (const auto& [first_token, picture] : sequence.request.pictures) {
    if (positions.contains(first_token)) {
      contents.insert(contents.end(), picture->digest.begin(), picture->digest.end());
    }
  }
  if (before.empty()) {
    contents.push_back(kSaltFollows);
    contents.insert(contents.end(), sequence.request.cache_salt.begin(), sequence.request.cache_salt.end());
  }
  return {before.empty() ? kEmptyPrefix : before.back(), std::move(contents)};
}

Scheduler::Hits Scheduler::find_prefix(const Sequence& sequence) const {
  Hits hits;
  for (; share_prefixes_ && hits.num_found < sequence.first_output_position() / capacity_.block_size;
       ++hits.num_found) {
    const std::optional<int> block = pool_.find(key_of_block(sequence, hits.prefixes));
    if (!block) break;
    hits.blocks.push_back(*block);
    hits.prefixes.push_back(pool_.prefix_of(*block));
  }
  if (states_) hits.prefixes.resize(states_->num_skippable(hits.prefixes));
  hits.blocks.resize(hits.prefixes.size());
  return hits;
}

// Finds a place for the sequence's newest token. False if the sequence itself had to go.
bool Scheduler::grow(Sequence& sequence) {
  if (blocks_missing(sequence) <= 0) return true;
  while (pool_.num_free() == 0) {
    preempt_newest();
    if (sequence.blocks.empty()) return false;
  }
  sequence.blocks.push_back(pool_.allocate());
  return true;
}

void Scheduler::preempt_newest() {
  release_blocks(running_.back());
  running_.back().drafts.clear();
  waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  ++counters_.num_preemptions;
}

// Takes blocks for all its tokens or none, so that a prompt is not begun only to be preempted by itself.
bool Scheduler::admit(Sequence& sequence) {
  Hits hits = find_prefix(sequence);
  const auto num_shared = std::ranges::count_if(hits.blocks, [&](int block) { return pool_.is_used(block); });
  if (blocks_missing(sequence) - num_shared > pool_.num_free()) return false;
  if (states_ && !states_->can_start_from(hits.prefix())) return false;

  if (states_) states_->start(sequence, hits.prefix(), hits.num_found);
  for (const int block : hits.blocks) pool_.retain(block);
  sequence.num_computed = static_cast<int>(hits.blocks.size()) * capacity_.block_size;
  sequence.blocks = std::move(hits.blocks);
  sequence.prefixes = std::move(hits.prefixes);
  while (blocks_missing(sequence) > 0) sequence.blocks.push_back(pool_.allocate());

  if (!sequence.first_admission) {
    sequence.first_admission = {std::chrono::steady_clock::now(), sequence.num_computed};
    counters_.num_prefix_queries += share_prefixes_ ? sequence.num_tokens() : 0;
    counters_.num_prefix_hits += sequence.num_computed;
  }
  return true;
}

void Scheduler::add_chunk(Sequence& sequence) {
  const int begin = sequence.num_computed;
  const int first_output = sequence.first_output_position();
  const int most_tokens = sequence.is_decoding() ? tokens_left_ : std::min(tokens_left_, max_prompt_chunk_);
  const int end = std::min({sequence.num_tokens() + static_cast<int>(sequence.drafts.size()),
                            begin + most_tokens, first_output + outputs_left_});
  const Chunk& chunk =
      chunks_.emplace_back(Chunk{&sequence, {begin, end}, {std::min(first_output, end), end}});
  tokens_left_ -= chunk.positions.size();
  outputs_left_ -= chunk.output_positions.size();

  sequence.num_computed = end;
  publish_blocks(sequence);
  if (states_) states_->plan(sequence, chunk.positions);
}

void Scheduler::settle() {
  for (const Chunk& chunk : chunks_) {
    publish_blocks(*chunk.sequence);  // that accepted drafts have filled
    if (states_) states_->settle(*chunk.sequence);
  }
}

void Scheduler::publish_blocks(Sequence& sequence) {
  const int num_known = sequence.num_tokens() - (sequence.tokens.back() == Sequence::kAwaited ? 1 : 0);
  const int num_certain = std::min(sequence.num_computed, num_known - lookahead_);
  std::vector<PrefixId>& prefixes = sequence.prefixes;
  while (share_prefixes_ && std::ssize(prefixes) < num_certain / capacity_.block_size) {
    prefixes.push_back(pool_.offer(sequence.blocks[prefixes.size()], key_of_block(sequence, prefixes)));
  }
}

// Last block first, so that the end of a prefix is evicted before its start.
void Scheduler::release_blocks(Sequence& sequence) {
  for (; !sequence.blocks.empty(); sequence.blocks.pop_back()) pool_.release(sequence.blocks.back());
  if (states_) states_->release(sequence);
}

}  // namespace moraine
