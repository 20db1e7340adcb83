#include "engine/step_sampler.h"

#include <algorithm>

#include "base/error.h"

namespace moraine {

std::vector<StepSampler::Delivery> StepSampler::sample(std::span<const Chunk> chunks,
                                                       const ResultRows& logits) {
  rows_.clear();
  for (const Chunk& chunk : chunks) {
    for (int position = chunk.output_positions.begin; position < chunk.output_positions.end; ++position) {
      rows_.push_back({chunk.sequence, position});
    }
  }
  pool_.for_each(static_cast<int>(rows_.size()),
                 [&](int row, int thread) { sample_row(rows_[row], logits[row], samplers_[thread]); });

  std::vector<Delivery> deliveries;
  std::span<Row> rest = rows_;
  for (const Chunk& chunk : chunks) {
    std::optional<Output> output = advance(*chunk.sequence, rest.first(chunk.output_positions.size()));
    rest = rest.subspan(chunk.output_positions.size());
    if (!output) continue;
    output->num_cached_tokens = chunk.sequence->first_admission->num_cached_tokens;
    output->scheduled_at = chunk.sequence->first_admission->at;
    deliveries.push_back({chunk.sequence, *std::move(output)});
  }
  return deliveries;
}

void StepSampler::sample_row(Row& row, std::span<const float> logits, Sampler& sampler) {
  const Request& request = row.sequence->request;
  const std::vector<Token>& tokens = row.sequence->tokens;
  try {
    if (row.position + 1 < std::ssize(tokens)) {
      row.logprobs = sampler.logprobs(logits, tokens[row.position + 1], *request.prompt_logprobs);
    } else if (request.max_tokens > 0) {
      row.drawn = sampler.draw(logits, request, tokens);
      if (request.logprobs) row.logprobs = sampler.logprobs(logits, *row.drawn, *request.logprobs);
    }
  } catch (const Error& error) {
    row.error = error.what();
  }
}

std::optional<Output> StepSampler::advance(Sequence& sequence, std::span<Row> rows) const {
  for (Row& row : rows) {
    if (!row.error.empty()) return Output{.finish = FinishReason::error, .error = std::move(row.error)};
    if (row.position + 1 < sequence.num_tokens()) {
      sequence.prompt_logprobs.push_back(*std::move(row.logprobs));
      continue;
    }
    Output output{.prompt_logprobs = std::exchange(sequence.prompt_logprobs, {})};
    if (row.drawn) {
      sequence.tokens.push_back(*row.drawn);
      output.tokens.push_back(*row.drawn);
    }
    if (row.logprobs) output.logprobs.push_back(*std::move(row.logprobs));
    output.finish = finish_reason(sequence);
    return output;
  }
  return std::nullopt;
}

std::optional<FinishReason> StepSampler::finish_reason(const Sequence& sequence) const {
  const Request& request = sequence.request;
  if (sequence.num_generated() > request.min_tokens &&
      std::ranges::count(request.stop_tokens, sequence.tokens.back()) > 0) {
    return FinishReason::stop;
  }
  if (sequence.num_generated() >= request.max_tokens || sequence.num_tokens() >= max_model_len_) {
    return FinishReason::length;
  }
  return std::nullopt;
}

}  // namespace moraine
