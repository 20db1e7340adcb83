#include "text/tokenizer/piece_tree.h"

#include <algorithm>

#include "text/tokenizer/limits.h"

namespace moraine::tokenization {

void PieceTree::add(std::string_view piece, Token token) {
  check_token_size(piece, kMaxSearchedPieceBytes);
  longest_bytes_ = std::max(longest_bytes_, piece.size());
  for (uint32_t node = 0; !piece.empty();) {
    const auto [code_point, num_bytes] = first_code_point(piece);
    piece.remove_prefix(num_bytes);
    const Child unused{static_cast<uint32_t>(edges_.size() + 1)};
    Child& child = edges_.try_emplace(key_of(node, code_point), unused).first->second;
    if (piece.empty()) child.token = token;
    node = child.node;
  }
}

}  // namespace moraine::tokenization
