#include "text/grammar/rule_spelling.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace moraine::grammar {
namespace {

bool may_be_empty(const Regex& regex, const std::vector<bool>& empty_rules, Budget& budget) {
  budget.spend(1);
  const auto is_so = [&](const Regex& part) { return may_be_empty(part, empty_rules, budget); };
  switch (regex.kind) {
    case Regex::Kind::sequence: return std::ranges::all_of(regex.parts, is_so);
    case Regex::Kind::choice: return std::ranges::any_of(regex.parts, is_so);
    case Regex::Kind::repeat: return regex.min == 0 || is_so(regex.parts[0]);
    case Regex::Kind::rule: return empty_rules[regex.rule];
    default: return false;
  }
}

std::vector<bool> rules_that_may_be_empty(const RuleSet& rules, Budget& budget) {
  std::vector<bool> empty_rules(rules.size());
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (int rule = rules.size() - 1; rule >= 0; --rule) {
      if (empty_rules[rule] || !may_be_empty(rules.body(rule), empty_rules, budget)) continue;
      empty_rules[rule] = true;
      has_grown = true;
    }
  }
  return empty_rules;
}

// The Automaton follows every call at once, so it would never get out of a rule that starts with itself, and
// would double its work at each level of rules that start with the same rule twice. So a call goes straight
// to the first characters, in whichever rule they stand, and works its way out from there: a left-corner
// parser. It takes one character at least, and its caller has a way around a rule that may be empty.
class RuleSpeller {
 public:
  RuleSpeller(Grammar& grammar, const RuleSet& rules, const Language& allowed, Escapes escapes)
      : grammar_(grammar),
        rules_(rules),
        allowed_(allowed),
        speller_(grammar, escapes),
        empty_rules_(rules_that_may_be_empty(rules, grammar.budget())),
        dead_end_(grammar.add()) {}

  Node whole() && {
    const Node start = call(0, Nodes(num_states(), Grammar::kReturn))[0];
    while (!unfilled_.empty()) {
      const Span span = unfilled_.back();
      unfilled_.pop_back();
      fill_entry(span);
    }
    return start;
  }

 private:
  using Nodes = std::vector<Node>;  // one for each state of `allowed`

  // The texts of a rule that lead from one of those states to another.
  struct Span {
    int rule;
    int from;
    int to;

    auto operator<=>(const Span&) const = default;
  };

  // A span that another starts with, or the other way round, and the rest of the outer one.
  using Corners = std::vector<std::pair<Span, Node>>;

  struct Beginnings {
    Node characters;
    Corners corners;
  };

  int num_states() const { return static_cast<int>(allowed_.states.size()); }

  Nodes new_nodes() {
    Nodes nodes(num_states());
    for (Node& node : nodes) node = grammar_.add();
    return nodes;
  }

  void link(const Nodes& from, const Nodes& next) {
    for (int state = 0; state < num_states(); ++state) grammar_.link(from[state], next[state]);
  }

  void add_call(Node from, Node rule, Node next) {
    grammar_.add_edge(from, {.kind = Edge::Kind::call, .next = next, .argument = rule});
  }

  Nodes build(const Regex& regex, Nodes next) {
    grammar_.budget().spend(num_states());
    switch (regex.kind) {
      case Regex::Kind::sequence:
        for (const Regex& part : std::views::reverse(regex.parts)) next = build(part, std::move(next));
        return next;
      case Regex::Kind::choice: {
        if (regex.parts.size() == 1) return build(regex.parts[0], std::move(next));
        Nodes forks = new_nodes();
        for (const Regex& part : regex.parts) link(forks, build(part, next));
        return forks;
      }
      case Regex::Kind::chars: return one_of(regex.chars, next);
      case Regex::Kind::repeat: return repeat(regex, next);
      case Regex::Kind::rule: return call(regex.rule, next);
      default: throw Error("look-aheads, ^ and $ are not supported in the patterns of its rules");
    }
  }

  Nodes one_of(const CharSet& chars, const Nodes& next) {
    Nodes nodes(num_states(), dead_end_);
    for (int state = 0; state < num_states(); ++state) {
      std::map<Node, CharSet> by_target;
      for (const auto& [moving, target] : allowed_.states[state].moves) {
        grammar_.budget().spend(chars.size());
        for (const auto [first, last] : chars) {
          const CharRange both{std::max(first, moving.first), std::min(last, moving.last)};
          if (both.first <= both.last && next[target] != dead_end_) by_target[next[target]].push_back(both);
        }
      }
      if (!by_target.empty()) nodes[state] = grammar_.add();
      for (const auto& [target, set] : by_target) speller_.link(nodes[state], set, target);
    }
    return nodes;
  }

  Nodes repeat(const Regex& regex, const Nodes& end) {
    Nodes start = end;
    const bool loops = regex.max == kUnbounded;
    for (int i = 0; i < (loops ? 1 : regex.max - regex.min); ++i) {
      const Nodes forks = new_nodes();
      const Nodes once = build(regex.parts[0], loops ? forks : start);
      link(forks, once);
      link(forks, end);
      start = loops && regex.min > 0 ? once : forks;
    }
    for (int i = loops ? 1 : 0; i < regex.min; ++i) start = build(regex.parts[0], std::move(start));
    return start;
  }

  Nodes call(int rule, const Nodes& next) {
    Nodes nodes = new_nodes();
    if (empty_rules_[rule]) link(nodes, next);
    for (int from = 0; from < num_states(); ++from) {
      for (int to = 0; to < num_states(); ++to) {
        if (next[to] != dead_end_) add_call(nodes[from], entry_of({rule, from, to}), next[to]);
      }
    }
    return nodes;
  }

  Node entry_of(Span span) {
    if (const auto known = entries_.find(span); known != entries_.end()) return known->second;
    const Node entry = entries_[span] = grammar_.add();
    spans_[entry] = span;
    unfilled_.push_back(span);
    return entry;
  }

  const Nodes& body_of(int rule, int to) {
    if (const auto known = bodies_.find({rule, to}); known != bodies_.end()) return known->second;
    Nodes ends(num_states(), dead_end_);
    ends[to] = Grammar::kReturn;
    return bodies_[{rule, to}] = build(rules_.body(rule), std::move(ends));
  }

  const Beginnings& beginnings_of(Span span) {
    if (const auto known = beginnings_.find(span); known != beginnings_.end()) return known->second;
    Beginnings beginnings{grammar_.add()};
    std::set<Node> seen;
    for (Nodes open = {body_of(span.rule, span.to)[span.from]}; !open.empty();) {
      const Node node = open.back();
      open.pop_back();
      if (!seen.insert(node).second || grammar_.edges(node).empty()) continue;
      grammar_.budget().spend(2 * grammar_.edges(node).size());
      if (grammar_.edges(node).front().kind == Edge::Kind::bytes) grammar_.link(beginnings.characters, node);
      for (const Edge& edge : grammar_.edges(node)) {
        if (edge.kind == Edge::Kind::empty) open.push_back(edge.next);
        if (edge.kind == Edge::Kind::call) {
          beginnings.corners.emplace_back(spans_.at(edge.argument), edge.next);
        }
      }
    }
    return beginnings_[span] = std::move(beginnings);
  }

  void fill_entry(Span goal) {
    constexpr size_t kStepsPerCorner = 8;
    std::vector<Span> spans = {goal};
    std::map<Span, Corners> outer_spans = {{goal, {}}};
    for (size_t i = 0; i < spans.size(); ++i) {
      for (const auto& [corner, rest] : beginnings_of(spans[i]).corners) {
        grammar_.budget().spend(kStepsPerCorner);
        if (!outer_spans.contains(corner)) spans.push_back(corner);
        outer_spans[corner].emplace_back(spans[i], rest);
      }
    }

    // Where a span can lead only to the end of the goal, that is kReturn itself, so that a last call is a
    // loop.
    std::map<Span, Node> after;
    for (const Span span : spans) {
      const Corners& outer = outer_spans[span];
      if (span == goal) {
        after[span] = outer.empty() ? Grammar::kReturn : grammar_.either({Grammar::kReturn});
      } else {
        const bool is_all_of_it = outer.size() == 1 && outer[0].second == Grammar::kReturn;
        after[span] = is_all_of_it ? after[outer[0].first] : grammar_.add();
      }
    }
    for (const Span span : spans) {
      add_call(entries_[goal], beginnings_of(span).characters, after[span]);
      for (const auto& [outer, rest] : outer_spans[span]) {
        if (rest != Grammar::kReturn || after[span] != after[outer]) {
          add_call(after[span], rest, after[outer]);
        }
      }
    }
  }

  Grammar& grammar_;
  const RuleSet& rules_;
  const Language& allowed_;
  Speller speller_;
  std::vector<bool> empty_rules_;
  Node dead_end_;
  std::map<std::pair<int, int>, Nodes> bodies_;
  std::map<Span, Beginnings> beginnings_;
  std::map<Span, Node> entries_;
  std::map<Node, Span> spans_;  // by their entries
  std::vector<Span> unfilled_;
};

}  // namespace

Node spell(Grammar& grammar, const RuleSet& rules, const Language& allowed, Escapes escapes) {
  const Node rule = RuleSpeller(grammar, rules, allowed, escapes).whole();
  grammar.max_mask_steps = kMaxMaskSteps;
  return rule;
}

}  // namespace moraine::grammar
