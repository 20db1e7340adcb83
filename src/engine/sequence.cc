#include "engine/sequence.h"

#include <algorithm>
#include <utility>

namespace moraine {

Sequence::Sequence(RequestId id, Request request, OutputSink sink, const SequenceSettings& settings)
    : id(id),
      request(std::move(request)),
      sink(std::move(sink)),
      settings_(settings),
      tokens_(this->request.prompt),
      constraint_(this->request.constraint) {
  add_digests();
}

std::optional<Output> Sequence::advance(int first_position, std::span<const Token> drafts,
                                        std::span<SampleResult> results) {
  if (request.pooling) return finish_with_pooled(results);
  Output output;
  for (int position = first_position; SampleResult & result : results) {
    if (!result.error.empty()) {
      finish_ = FinishReason::error;
      output.error = std::move(result.error);
      output.is_dead_end = result.is_dead_end;
      break;
    }
    if (++position < num_tokens()) {
      prompt_logprobs_.push_back(*std::move(result.logprobs));
      continue;
    }
    const size_t place = output.tokens.size();
    if (result.drawn) {
      tokens_.push_back(*result.drawn);
      output.tokens.push_back(*result.drawn);
    }
    if (result.logprobs) output.logprobs.push_back(*std::move(result.logprobs));
    if (result.drawn && std::ranges::count(request.stop_tokens, *result.drawn) > 0) {
      finish_ = FinishReason::stop;
    }
    if (!finish_ && num_tokens_left() == 0) finish_ = FinishReason::length;
    if (constraint_ && !finish_) constraint_ = constraint_->after(*result.drawn);
    if (finish_ || place == drafts.size() || drafts[place] != result.drawn) break;
  }
  if (output.tokens.empty() && !finish_) return std::nullopt;
  add_digests();
  output.finish = finish_;
  output.prompt_logprobs = std::exchange(prompt_logprobs_, {});
  return output;
}

std::optional<Output> Sequence::finish_with_pooled(std::span<SampleResult> results) {
  if (results.empty()) return std::nullopt;
  finish_ = results[0].error.empty() ? FinishReason::stop : FinishReason::error;
  return Output{
      .pooled = std::move(results[0].pooled), .finish = finish_, .error = std::move(results[0].error)};
}

// Placeholders are all alike, so an image's digest goes into that of the block where it begins.
void Sequence::add_digests() {
  const Range first_block{0, settings_.block_size + (settings_.reads_next_token ? 1 : 0)};
  while (settings_.has_digests) {
    const Range positions = first_block + static_cast<int>(digests_.size()) * settings_.block_size;
    if (positions.end > num_tokens()) return;
    Sha256 digest;
    // An adapter's digest is no block's, so no salt can spell a prefix.
    digest.add(digests_.empty() ? Sha256().add(settings_.adapter).add(request.cache_salt).finish()
                                : digests_.back());
    digest.add(std::span(tokens_).subspan(positions.begin, positions.size()));
    for (const auto& [first_token, image] : request.images) {
      if (positions.contains(first_token)) digest.add(std::span(&first_token, 1)).add(image->digest);
    }
    digests_.push_back(digest.finish());
  }
}

int Sequence::num_tokens_left() const {
  return finish_ ? 0 : std::min(request.max_tokens - num_generated(), settings_.max_model_len - num_tokens());
}

std::span<const Token> Sequence::allowed_drafts(std::span<const Token> drafts) const {
  std::shared_ptr<const Constraint> constraint = constraint_;
  for (size_t i = 0; constraint && i < drafts.size(); ++i) {
    constraint = constraint->after(drafts[i]);
    if (!constraint) return drafts.first(i);
  }
  return drafts;
}

void Sequence::add_sample_requests(Range positions, std::span<const Token> drafts,
                                   std::vector<SampleRequest>& requests) const {
  std::vector<Token> with_drafts;
  if (!drafts.empty()) with_drafts = tokens_;
  with_drafts.insert(with_drafts.end(), drafts.begin(), drafts.end());
  const std::span<const Token> tokens = drafts.empty() ? tokens_ : with_drafts;

  std::shared_ptr<const Constraint> constraint = constraint_;
  for (int position = positions.begin; position < positions.end; ++position) {
    if (constraint && position >= num_tokens()) constraint = constraint->after(tokens[position]);
    SampleRequest& wanted = requests.emplace_back();
    if (request.pooling) {
      wanted.pooling = request.pooling;
    } else if (position + 1 < num_tokens()) {
      wanted = {.given = tokens[position + 1], .num_logprobs = request.prompt_logprobs};
    } else if (request.max_tokens > 0) {
      wanted = {draw_after(request, tokens.first(position + 1), constraint.get()), 0, request.logprobs};
    }
  }
}

}  // namespace moraine
