#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "engine/request.h"
#include "engine/scheduling/block_pool.h"

namespace moraine {

// A request on its way through the engine.
struct Sequence {
  // Stands for the token that a running step will draw, while the next step is scheduled.
  static constexpr Token kAwaited = -1;

  struct Admission {
    std::chrono::steady_clock::time_point at;
    int num_cached_tokens = 0;
  };

  // What the n-gram drafter last expected from `position` on, and how it has fared.
  struct Guesses {
    std::vector<Token> tokens;
    size_t position = 0;
    float hit_rate = 0.5F;
  };

  // Its slots of recurrent state, in a model that has such layers.
  struct State {
    struct Save {
      int num_tokens;  // that the state has seen
      int slot;
    };

    std::optional<int> current;  // after num_computed tokens, if there are any; others may share it
    std::optional<int> own;      // where a step can always save
    std::vector<Save> saves;     // of the step under way
    int branch_blocks = 0;       // as far as earlier prompts were the same
    PrefixId output_snapshot = kEmptyPrefix;
  };

  Sequence(RequestId id, Request request, OutputSink sink)
      : id(id),
        request(std::move(request)),
        sink(std::move(sink)),
        tokens(this->request.prompt),
        constraint(std::move(this->request.constraint)) {}

  int num_tokens() const { return static_cast<int>(tokens.size()); }
  int num_generated() const { return num_tokens() - static_cast<int>(request.prompt.size()); }

  // The logits of this position and all later ones are still wanted, so the cache cannot stand in for them.
  int first_output_position() const {
    const bool is_scoring = request.prompt_logprobs && num_generated() == 0;
    return is_scoring ? static_cast<int>(prompt_logprobs.size()) : num_tokens() - 1;
  }

  bool is_decoding() const { return num_computed == num_tokens() - 1; }

  // How many drafts the next step has a use for, as it draws one token more than it accepts.
  int max_drafts(int max_model_len) const {
    if (!is_decoding() || num_generated() == 0) return 0;
    return std::max(0, std::min(request.max_tokens - num_generated(), max_model_len - num_tokens()) - 1);
  }

  RequestId id;
  Request request;
  OutputSink sink;

  std::vector<Token> tokens;                     // the prompt, then the output
  std::vector<Token> drafts;                     // what may come next
  std::shared_ptr<const Constraint> constraint;  // the request's, moved on past the output
  Guesses guesses;
  std::vector<PositionLogprobs> prompt_logprobs;
  std::optional<Admission> first_admission;

  // Its hold on the cache, which preemption takes away.
  std::vector<int> blocks;
  int num_computed = 0;            // tokens that are in the cache, or will be after the step under way
  std::vector<PrefixId> prefixes;  // that its published blocks end
  State state;
};

}  // namespace moraine
