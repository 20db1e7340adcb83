#include "layers/vocabulary.h"

#include "checkpoint/float_forms.h"
#include "layers/draft_head.h"
#include "layers/linear.h"

namespace moraine {
namespace {

// Four bits are too few to look a token up in.
bool serves_as_table(const Matrix& head) {
  return head.format.element != Element::int4 && !head.input_multipliers;
}

// A draft head stores both ends again, and transformers ignores those. But in a rotated checkpoint they may
// be in another basis than the target's, and are then needed.
std::optional<Matrix> own_form_of(const Matrix& targets, const Scope& scope) {
  if (scope.weights.contains(kDraftRotation) && scope.contains("weight")) {
    Matrix own = scope.weights.matrix(scope.prefix, {targets.outputs, targets.inputs});
    if (!is_copy(own, targets)) return own;
  }
  scope.weights.skip(scope.name(""));
  return std::nullopt;
}

}  // namespace

Vocabulary::Vocabulary(const Scope& root, const Config& config)
    : Vocabulary(root, root / "model", config, config.get("tie_word_embeddings", false)) {}

Vocabulary::Vocabulary(const Scope& root, const Scope& body, const Config& config, bool is_tied)
    : root_(root), tokens_(root.shard.split(config.size("vocab_size"), "tokens")) {
  const MatrixShape shape{.outputs = config.size("vocab_size"), .inputs = config.size("hidden_size")};
  const bool has_head = root.contains("lm_head.weight");
  const bool has_head_only = is_tied && has_head && !body.contains("embed_tokens.weight");
  stored_table_ =
      root.weights.matrix(has_head_only ? root.name("lm_head") : body.name("embed_tokens"), shape);
  stored_head_ = stored_table_;
  if (!is_tied || (has_head && !has_head_only)) {
    // Some tied checkpoints store the head all the same, and it should not take memory twice.
    const Matrix head = root.weights.matrix(root.name("lm_head"), shape);
    is_tied = is_tied && is_copy(head, stored_table_);
    if (!is_tied) stored_head_ = head;
  }
  // Judged on the whole head, so that all ranks look tokens up in the same form.
  const std::vector<Matrix> whole_head = root.recipe({stored_head_}, MatrixRole::head);
  const bool is_shared = is_tied && whole_head.size() == 1 && serves_as_table(whole_head[0]);
  head_ = add_own_rows(whole_head);
  table_ = is_shared ? head_[0] : add_own_rows(root.recipe({stored_table_}, MatrixRole::embedding))[0];
}

Vocabulary::Vocabulary(const Vocabulary& target, const Scope& layer) : root_(layer), tokens_(target.tokens_) {
  const auto borrow = [&](MatrixId id) { return layer.graph.borrow_matrix(target.root_.graph, id); };
  const std::optional<Matrix> table = own_form_of(target.stored_table_, layer / "embed_tokens");
  table_ = table ? add_own_rows(layer.recipe({*table}, MatrixRole::embedding))[0] : borrow(target.table_);
  if (const std::optional<Matrix> head = own_form_of(target.stored_head_, layer / "shared_head.head")) {
    head_ = add_own_rows(layer.recipe({*head}, MatrixRole::head));
  } else {
    for (const MatrixId piece : target.head_) head_.push_back(borrow(piece));
  }
}

std::vector<MatrixId> Vocabulary::add_own_rows(std::vector<Matrix> pieces) {
  std::vector<MatrixId> ids;
  for (Matrix& piece : keep_outputs(std::move(pieces), {root_.shard.own(tokens_)})) {
    ids.push_back(root_.graph.add_matrix(std::move(piece)));
  }
  return ids;
}

Value Vocabulary::embed() {
  const Value own_rows = root_.graph.apply(op::Embed{table_, root_.shard.own(tokens_).begin});
  if (root_.shard.is_whole()) return own_rows;
  op::GatherEmbeddings op;
  for (const Range tokens : tokens_) op.token_ends.push_back(tokens.end);
  return root_.graph.apply(std::move(op), own_rows);
}

Value Vocabulary::logits(Value hidden) {
  return op::gather_columns(root_.graph, linear(root_.graph, hidden, head_), tokens_,
                            /*to_leader_only=*/true);
}

}  // namespace moraine
