#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "base/sha256.h"
#include "engine/request.h"
#include "engine/sampling/sampler.h"

namespace moraine {

struct SequenceSettings {
  int max_model_len = 0;
  int block_size = 0;
  bool has_digests = true;  // for the prefix cache

  // What a draft head caches at a position depends on the token after it too, so a block is named by that.
  bool reads_next_token = false;
  bool is_taken_whole = false;  // see Model::takes_whole_prompts

  Digest adapter{};  // zeros for none
};

// A request, and what has been generated for it. Only advance() changes it.
class Sequence {
 public:
  Sequence(RequestId id, Request request, OutputSink sink, const SequenceSettings& settings);

  // Takes the results of a step's rows from `first_position` on, and returns what there is to report.
  //
  // A draft is accepted when it is the token that was drawn, and a draw depends on nothing but the request
  // and the position. So speculation changes how many tokens a step brings, and never which.
  std::optional<Output> advance(int first_position, std::span<const Token> drafts,
                                std::span<SampleResult> results);

  // The prompt, then the output.
  const std::vector<Token>& tokens() const { return tokens_; }
  int num_tokens() const { return static_cast<int>(tokens_.size()); }
  int num_generated() const { return num_tokens() - static_cast<int>(request.prompt.size()); }

  // One for each filled block. It names the adapter, the salt, and all tokens and images up to the block's
  // end.
  std::span<const Digest> digests() const { return digests_; }
  bool has_digests() const { return settings_.has_digests; }
  bool is_taken_whole() const { return settings_.is_taken_whole; }

  bool is_finished() const { return finish_.has_value(); }
  bool is_scoring() const { return request.prompt_logprobs && num_generated() == 0; }

  // The logits of this position and all later ones are still wanted, so the cache cannot stand in for them.
  int first_output_position() const {
    return is_scoring() ? static_cast<int>(prompt_logprobs_.size()) : num_tokens() - 1;
  }

  // How many more it may draw.
  int num_tokens_left() const;

  // Up to the first that the constraint rules out, since that would never be drawn.
  std::span<const Token> allowed_drafts(std::span<const Token> drafts) const;

  // Adds one for each of the positions, which go on into the drafts.
  void add_sample_requests(Range positions, std::span<const Token> drafts,
                           std::vector<SampleRequest>& requests) const;

  const RequestId id;
  const Request request;
  const OutputSink sink;

 private:
  std::optional<Output> finish_with_pooled(std::span<SampleResult> results);
  void add_digests();

  SequenceSettings settings_;
  std::vector<Token> tokens_;
  std::vector<Digest> digests_;
  std::shared_ptr<const Constraint> constraint_;  // the request's, moved on past the output
  std::vector<PositionLogprobs> prompt_logprobs_;
  std::optional<FinishReason> finish_;
};

}  // namespace moraine
