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

Vocabulary::Vocabulary(const Scope& root, const Config& config) : graph_(root.graph) {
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
  head_ = add_matrices(root, {is_tied ? table : head}, MatrixRole::head);
  const bool is_shared = is_tied && head_.size() == 1 && serves_as_table(graph_.matrix(head_[0]));
  table_ = is_shared ? head_[0] : add_matrices(root, {table}, MatrixRole::embedding).front();
}

Value Vocabulary::logits(Value hidden) { return linear(graph_, hidden, head_); }

}  // namespace moraine
