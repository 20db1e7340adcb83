#include "layers/vocabulary.h"

#include "checkpoint/float_forms.h"
#include "layers/draft_head.h"
#include "layers/linear.h"

namespace moraine {
namespace {

// Four bits are too few to look a token up in, unless the checkpoint has no more.
bool serves_as_table(const Matrix& head) {
  return head.format.element != Element::int4 && !head.input_multipliers && !head.format.input.order;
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

// `table` has this rank's share of the `tokens`.
Value look_tokens_up(const Scope& scope, MatrixId table, const Split& tokens) {
  const Value own_rows = scope.graph.apply(op::Embed{table, scope.shard.own(tokens).begin});
  if (scope.shard.is_whole()) return own_rows;
  op::GatherEmbeddings op;
  for (const Range share : tokens) op.token_ends.push_back(share.end);
  return scope.graph.apply(std::move(op), own_rows);
}

}  // namespace

Value embedding(const Scope& scope, int vocab_size, int width) {
  const Split tokens = scope.shard.split(vocab_size, "tokens");
  const Matrix table =
      scope.recipe({scope.weights.matrix(scope.prefix, {vocab_size, width})}, MatrixRole::embedding)[0];
  return look_tokens_up(scope, scope.graph.add_matrix(slice_outputs(table, scope.shard.own(tokens))), tokens);
}

Vocabulary::Vocabulary(const Scope& root, const Config& config)
    : Vocabulary(root, root / "model", config, config.get("tie_word_embeddings", false)) {}

Vocabulary::Vocabulary(const Scope& root, const Scope& body, const Config& config, bool is_tied)
    : root_(root), tokens_(root.shard.split(config.size("vocab_size"), "tokens")) {
  const MatrixShape shape{.outputs = config.size("vocab_size"), .inputs = config.size("hidden_size")};
  const Scope head_layer = root.either({"lm_head", "head"});
  const Scope table_layer = body.either({"embed_tokens", "embed"});
  const bool has_head = head_layer.contains("weight");
  const bool has_head_only = is_tied && has_head && !table_layer.contains("weight");
  stored_table_ = root.weights.matrix(has_head_only ? head_layer.prefix : table_layer.prefix, shape);
  stored_head_ = stored_table_;
  if (!is_tied || (has_head && !has_head_only)) {
    // Some tied checkpoints store the head all the same, and it should not take memory twice.
    const Matrix head = root.weights.matrix(head_layer.prefix, shape);
    is_tied = is_tied && is_copy(head, stored_table_);
    if (!is_tied) stored_head_ = head;
  }
  // Judged on the whole head, so that all ranks look tokens up in the same form.
  const std::vector<Matrix> whole_head =
      root.recipe({stored_head_}, is_tied ? MatrixRole::tied_head : MatrixRole::head);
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
  return add_matrices(root_.graph, keep_outputs(std::move(pieces), {root_.shard.own(tokens_)}));
}

Value Vocabulary::embed() { return look_tokens_up(root_, table_, tokens_); }

Value Vocabulary::logits(Value hidden) {
  return op::gather_columns(root_.graph, linear(root_.graph, hidden, head_), tokens_,
                            /*to_leader_only=*/true);
}

}  // namespace moraine
