#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/grammar/limits.h"

namespace moraine::grammar {

using Node = int;

struct Edge {
  enum class Kind : uint8_t {
    bytes,  // takes one from `first` to `last`
    token,  // takes the token `argument`, and no other spelling of its text
    empty,
    call,   // goes through the rule at `argument`, which has a counter of its own
    count,  // adds 1 to the counter, if that is below `argument`
    tally,  // adds 1 to the counter, which stops at `argument`
    leave,  // clears the counter, if that has reached `argument`
  };

  Kind kind;
  uint8_t first = 0;
  uint8_t last = 0;
  Node next = 0;
  int argument = 0;
};

// What a node tells UniqueItems.
enum class Mark : uint8_t { none, unique_item_start, unique_item_end };

// The texts that a model may write, as a network over bytes whose rules may call each other. It is built back
// to front: a method takes the node that follows what it adds, and returns the one that begins it.
class Grammar {
 public:
  static constexpr Node kEnd = 0;     // of the whole text
  static constexpr Node kReturn = 1;  // of a rule

  // A marker, and what must follow it.
  struct Exit {
    std::string_view marker;
    Node next;
  };

  // A node without edges, which is a dead end until it gets some.
  Node add();
  void add_edge(Node from, Edge edge);
  void link(Node from, Node next) { add_edge(from, {.kind = Edge::Kind::empty, .next = next}); }
  void link_bytes(Node from, int first, int last, Node next);

  Node step(Edge::Kind kind, int argument, Node next);
  Node call(Node rule, Node next) { return step(Edge::Kind::call, rule, next); }
  Node marked(Mark mark, Node next);
  Node either(std::initializer_list<Node> nodes);
  Node text(std::string_view bytes, Node next);
  Node one_of(std::vector<std::string> texts, Node next);

  // From none to `most` of these bytes.
  Node up_to(int most, std::string_view bytes, Node next);

  // Any bytes, up to the first of the markers. If the text `may_end`, it need not have one.
  Node text_until(std::span<const Exit> exits, bool may_end);

  // Removes the edges that lead to no end, so that whatever has been begun can be finished. The nodes that
  // are there by now must get no more edges.
  void prune();

  // After pruning.
  bool is_dead(Node node) const { return node > kReturn && edges_[node].empty(); }

  std::span<const Edge> edges(Node node) const { return edges_[node]; }
  Mark mark(Node node) const { return marks_[node]; }
  bool has_marks() const { return has_marks_; }
  Budget& budget() { return budget_; }

  Node start = kEnd;
  int64_t max_mask_steps = INT64_MAX;

 private:
  std::vector<std::vector<Edge>> edges_{2};
  std::vector<Mark> marks_ = std::vector<Mark>(2);
  bool has_marks_ = false;
  Node num_pruned_ = 2;
  Budget budget_;
};

}  // namespace moraine::grammar
