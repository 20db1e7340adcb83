#include "engine/chunk_outputs.h"

#include <algorithm>

#include "engine/ranks/picture_rows.h"

namespace moraine {
namespace {

// `tokens` end at the row in question, and `constraint` has followed them.
Question question_after(const Sequence& sequence, std::span<const Token> tokens,
                        const Constraint* constraint) {
  const Request& request = sequence.request;
  if (std::ssize(tokens) < sequence.num_tokens()) {
    return {.given = sequence.tokens[tokens.size()], .num_logprobs = request.prompt_logprobs};
  }
  if (request.max_tokens == 0) return {};
  return {.draw = draw_after(request, tokens, constraint), .num_logprobs = request.logprobs};
}

std::optional<FinishReason> finish_reason(const Sequence& sequence, int max_model_len) {
  const Request& request = sequence.request;
  if (sequence.num_generated() > 0 && std::ranges::count(request.stop_tokens, sequence.tokens.back()) > 0) {
    return FinishReason::stop;
  }
  if (sequence.num_generated() >= request.max_tokens || sequence.num_tokens() >= max_model_len) {
    return FinishReason::length;
  }
  return std::nullopt;
}

}  // namespace

Batch batch_of(std::span<const Chunk> chunks) {
  Batch batch;
  std::vector<Token> with_drafts;
  for (const auto& [sequence, positions, output_positions] : chunks) {
    std::span<const Token> tokens = sequence->tokens;
    if (!sequence->drafts.empty()) {
      with_drafts = sequence->tokens;
      with_drafts.insert(with_drafts.end(), sequence->drafts.begin(), sequence->drafts.end());
      tokens = with_drafts;
    }
    batch.add(tokens.subspan(positions.begin, positions.size()), positions.begin, sequence->blocks,
              output_positions.size());
    add_pictures(batch, sequence->request, positions.begin);
    batch.runs.back().state = sequence->state.current.value_or(-1);
    for (const auto [num_tokens, slot] : sequence->state.saves) {
      batch.state_saves[batch.runs.back().rows.begin + num_tokens - 1 - positions.begin] = slot;
    }
    std::shared_ptr<const Constraint> constraint = sequence->constraint;
    for (int position = output_positions.begin; position < output_positions.end; ++position) {
      if (constraint && position >= sequence->num_tokens()) constraint = constraint->after(tokens[position]);
      batch.questions.push_back(question_after(*sequence, tokens.first(position + 1), constraint.get()));
    }
  }
  return batch;
}

void drop_forbidden_drafts(Sequence& sequence) {
  std::shared_ptr<const Constraint> constraint = sequence.constraint;
  for (size_t i = 0; constraint && i < sequence.drafts.size(); ++i) {
    constraint = constraint->after(sequence.drafts[i]);
    if (!constraint) sequence.drafts.resize(i);
  }
}

std::optional<Output> advance(const Chunk& chunk, std::span<Answer> answers, int max_model_len) {
  Sequence& sequence = *chunk.sequence;
  const std::vector<Token> drafts = std::exchange(sequence.drafts, {});
  Output output{.num_cached_tokens = sequence.first_admission->num_cached_tokens,
                .scheduled_at = sequence.first_admission->at};
  int position = chunk.output_positions.begin;
  for (Answer& answer : answers) {
    if (!answer.error.empty()) {
      output.finish = FinishReason::error;
      output.error = std::move(answer.error);
      break;
    }
    if (++position < sequence.num_tokens()) {
      sequence.prompt_logprobs.push_back(*std::move(answer.logprobs));
      continue;
    }
    const size_t place = output.tokens.size();
    if (answer.drawn) {
      sequence.tokens.push_back(*answer.drawn);
      output.tokens.push_back(*answer.drawn);
    }
    if (answer.logprobs) output.logprobs.push_back(*std::move(answer.logprobs));
    output.finish = finish_reason(sequence, max_model_len);
    if (sequence.constraint && !output.finish) {
      sequence.constraint = sequence.constraint->after(*answer.drawn);
    }
    if (output.finish || place == drafts.size() || drafts[place] != answer.drawn) break;
  }
  if (output.tokens.empty() && !output.finish) return std::nullopt;
  // What rejected drafts wrote will be overwritten.
  sequence.num_computed = std::min(chunk.positions.end, sequence.num_tokens() - 1);
  output.prompt_logprobs = std::exchange(sequence.prompt_logprobs, {});
  return output;
}

}  // namespace moraine
