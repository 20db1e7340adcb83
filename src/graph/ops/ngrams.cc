#include "graph/ops/ngrams.h"

#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {

int NgramEmbed::row_of(const Head& head, const float* ids, int position) const {
  uint64_t hash = 0;
  bool is_cut_off = false;
  for (int lag = 0; lag < head.length; ++lag) {
    const auto id = static_cast<int>(ids[lag]);
    is_cut_off |= lag > position || (lag > 0 && id == separator);
    hash ^= static_cast<uint64_t>(is_cut_off ? separator : id) * static_cast<uint64_t>(multipliers[lag]);
  }
  const auto remainder = static_cast<int>(static_cast<int64_t>(hash) % head.rows.size());
  return (remainder < 0 ? head.rows.end : head.rows.begin) + remainder;
}

ValueTypes NgramEmbed::infer(const Operands& in) const {
  const Matrix& rows = in.graph.matrices.at(table);
  in.expect("the number of ids", in.floats(0).width, std::ssize(multipliers));
  for (const Head& head : heads) {
    in.expect_at_most("the length of an n-gram", head.length, in.floats(0).width);
    in.expect_at_most("the end of a head's rows", head.rows.end, rows.outputs);
    in.expect_at_most("the number of a head's rows", head.rows.size(), head.rows.end);
  }
  return {{.width = static_cast<int>(heads.size()) * rows.inputs}};
}

Row NgramEmbed::evaluate(Evaluation& at) const {
  Row y;
  for (const Head& head : heads) {
    y = scalar::joined(std::move(y),
                       scalar::looked_up(at.matrix(table), row_of(head, at.input(0).data(), at.position())));
  }
  return y;
}

}  // namespace moraine::op
