#include "engine/scheduler.h"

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
  release_blocks(sequence);
  queue.erase(entry.mapped());
}

std::list<Sequence> Scheduler::clear() {
  pool_ = BlockPool(capacity_.num_blocks);
  by_id_.clear();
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

// Drafts get only the rows and blocks that no real token needs.
void Scheduler::add_decoding_chunks() {
  int spare_rows = std::min(tokens_left_, outputs_left_);
  for (auto sequence = running_.begin(); sequence != running_.end() && spare_rows > 0; ++sequence) {
    if (!sequence->is_decoding()) continue;
    if (!grow(*sequence)) break;  // victims come from the end, so none has been counted
    --spare_rows;
  }
  for (Sequence& sequence : running_) {
    if (!has_room() || !sequence.is_decoding()) continue;
    const int wanted = sequence.num_tokens() + std::min<int>(sequence.drafts.size(), spare_rows);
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
  return static_cast<int>(find_prefix(sequence).size()) * capacity_.block_size;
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

std::span<const Token> Scheduler::tokens_of_block(const Sequence& sequence, int index) const {
  return std::span(sequence.tokens).subspan(index * capacity_.block_size, capacity_.block_size + lookahead_);
}

std::vector<BlockPool::Cached> Scheduler::find_prefix(const Sequence& sequence) const {
  std::vector<BlockPool::Cached> hits;
  while (share_prefixes_ && std::ssize(hits) < sequence.first_output_position() / capacity_.block_size) {
    const auto cached = pool_.find(hits.empty() ? kEmptyPrefix : hits.back().prefix,
                                   tokens_of_block(sequence, static_cast<int>(hits.size())));
    if (!cached) break;
    hits.push_back(*cached);
  }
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
  const std::vector<BlockPool::Cached> hits = find_prefix(sequence);
  const auto num_shared =
      std::ranges::count_if(hits, [&](const auto& hit) { return pool_.is_used(hit.block); });
  if (blocks_missing(sequence) - num_shared > pool_.num_free()) return false;

  for (const BlockPool::Cached& hit : hits) pool_.retain(sequence.blocks.emplace_back(hit.block));
  sequence.num_published_blocks = static_cast<int>(hits.size());
  sequence.published_prefix = hits.empty() ? kEmptyPrefix : hits.back().prefix;
  sequence.num_computed = sequence.num_published_blocks * capacity_.block_size;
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
  const int end = std::min({sequence.num_tokens() + static_cast<int>(sequence.drafts.size()),
                            begin + tokens_left_, first_output + outputs_left_});
  const Chunk& chunk =
      chunks_.emplace_back(Chunk{&sequence, {begin, end}, {std::min(first_output, end), end}});
  tokens_left_ -= chunk.positions.size();
  outputs_left_ -= chunk.output_positions.size();

  sequence.num_computed = end;
  const int num_settled_blocks = std::min(end, sequence.num_tokens() - lookahead_) / capacity_.block_size;
  for (int& index = sequence.num_published_blocks; share_prefixes_ && index < num_settled_blocks; ++index) {
    sequence.published_prefix =
        pool_.publish(sequence.blocks[index], sequence.published_prefix, tokens_of_block(sequence, index));
  }
}

// Last block first, so that the end of a prefix is evicted before its start.
void Scheduler::release_blocks(Sequence& sequence) {
  for (; !sequence.blocks.empty(); sequence.blocks.pop_back()) pool_.release(sequence.blocks.back());
}

}  // namespace moraine
