#include "layers/vocabulary.h"

#include "base/error.h"
#include "layers/linear.h"

namespace moraine {
namespace {

// Some tied checkpoints store the head all the same, and it should not take memory twice.
bool is_copy(const Matrix& head, const Matrix& table) {
  constexpr int kRowsAtOnce = 16;
  if (head.format != table.format || head.format.has_scales()) return false;
  try {
    for (int first = 0; first < table.outputs; first += kRowsAtOnce) {
      const Range rows{first, std::min(first + kRowsAtOnce, table.outputs)};
      if (head.read(rows).values != table.read(rows).values) return false;
    }
  } catch (const Error&) {
    return false;  // one is a stand-in, and among the problems already
  }
  return true;
}

// Four bits are too few to look a token up in.
bool serves_as_table(const Matrix& head) {
  return head.format.element != Element::int4 && !head.input_multipliers;
}

}  // namespace

Vocabulary::Vocabulary(const Scope& root, const Config& config)
    : root_(root), tokens_(root.shard.split(config.size("vocab_size"), "tokens")) {
  const MatrixShape shape{.outputs = config.size("vocab_size"), .inputs = config.size("hidden_size")};
  bool is_tied = config.get("tie_word_embeddings", false);
  const bool has_head = root.contains("lm_head.weight");
  const bool has_head_only = is_tied && has_head && !root.contains("model.embed_tokens.weight");
  const Matrix table =
      root.weights.matrix(root.name(has_head_only ? "lm_head" : "model.embed_tokens"), shape);
  Matrix head = table;
  if (!is_tied || (has_head && !has_head_only)) {
    head = root.weights.matrix(root.name("lm_head"), shape);
    is_tied = is_tied && is_copy(head, table);
  }
  const Range own = root.shard.own(tokens_);
  // Judged on the whole head, so that all ranks look tokens up in the same form.
  const std::vector<Matrix> whole_head = root.recipe({is_tied ? table : head}, MatrixRole::head);
  const bool is_shared = is_tied && whole_head.size() == 1 && serves_as_table(whole_head[0]);
  for (Matrix& piece : keep_outputs(whole_head, {own}))
    head_.push_back(root.graph.add_matrix(std::move(piece)));
  table_ = is_shared
               ? head_[0]
               : root.graph.add_matrix(keep_outputs(root.recipe({table}, MatrixRole::embedding), {own})[0]);
}

Value Vocabulary::embed() {
  const Value own_rows = root_.graph.embed(table_, root_.shard.own(tokens_).begin);
  if (root_.shard.is_whole()) return own_rows;
  op::GatherEmbeddings op;
  for (const Range tokens : tokens_) op.token_ends.push_back(tokens.end);
  return root_.graph.gather_embeddings(own_rows, std::move(op));
}

Value Vocabulary::logits(Value hidden) {
  return gather(root_, linear(root_.graph, hidden, head_), tokens_, /*to_leader_only=*/true);
}

}  // namespace moraine
