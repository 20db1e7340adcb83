#include "text/grammar/grammar.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace moraine::grammar {

Node Grammar::add() {
  constexpr size_t kStepsPerNode = 12;
  budget_.spend(kStepsPerNode);
  edges_.emplace_back();
  marks_.push_back(Mark::none);
  return static_cast<Node>(edges_.size()) - 1;
}

void Grammar::add_edge(Node from, Edge edge) {
  budget_.spend(2);
  edges_[from].push_back(edge);
}

void Grammar::link_bytes(Node from, int first, int last, Node next) {
  Edge* latest = edges_[from].empty() ? nullptr : &edges_[from].back();
  if (latest != nullptr && latest->kind == Edge::Kind::bytes && latest->next == next &&
      latest->last + 1 == first) {
    latest->last = last;
  } else {
    add_edge(from, {Edge::Kind::bytes, static_cast<uint8_t>(first), static_cast<uint8_t>(last), next});
  }
}

Node Grammar::step(Edge::Kind kind, int argument, Node next) {
  const Node node = add();
  add_edge(node, {.kind = kind, .next = next, .argument = argument});
  return node;
}

Node Grammar::marked(Mark mark, Node next) {
  const Node node = either({next});
  marks_[node] = mark;
  has_marks_ = true;
  return node;
}

Node Grammar::either(std::initializer_list<Node> nodes) {
  const Node fork = add();
  for (const Node node : nodes) link(fork, node);
  return fork;
}

Node Grammar::text(std::string_view bytes, Node next) {
  for (const uint8_t byte : std::views::reverse(bytes)) {
    const Node node = add();
    link_bytes(node, byte, byte, std::exchange(next, node));
  }
  return next;
}

// As a tree, so that a thousand texts are not a thousand paths to follow.
Node Grammar::one_of(std::vector<std::string> texts, Node next) {
  std::ranges::sort(texts);
  std::vector<Node> path = {add()};
  std::string_view previous;
  for (const std::string_view one : texts) {
    path.resize(1 + (std::ranges::mismatch(one, previous).in1 - one.begin()));
    for (const uint8_t byte : one.substr(path.size() - 1)) {
      path.push_back(add());
      link_bytes(path[path.size() - 2], byte, byte, path.back());
    }
    link(path.back(), next);
    previous = one;
  }
  return path.front();
}

Node Grammar::up_to(int most, std::string_view bytes, Node next) {
  Node first = next;
  for (int i = 0; i < most; ++i) {
    const Node node = either({next});
    for (const uint8_t byte : bytes) link_bytes(node, byte, byte, first);
    first = node;
  }
  return first;
}

// A node stands for the longest start of a marker that the text ends with.
Node Grammar::text_until(std::span<const Exit> exits, bool may_end) {
  std::map<std::string_view, Node> nodes = {{"", add()}};
  for (const Exit& exit : exits) {
    for (size_t size = 1; size < exit.marker.size(); ++size) {
      nodes.emplace(exit.marker.substr(0, size), add());
    }
  }
  const auto node_after = [&](std::string_view seen) {
    for (const Exit& exit : exits) {
      if (seen.ends_with(exit.marker)) return exit.next;
    }
    while (!nodes.contains(seen)) seen.remove_prefix(1);
    return nodes.at(seen);
  };
  for (const auto& [begun, node] : nodes) {
    std::string seen = std::string(begun) + '\0';
    for (int byte = 0; byte <= UINT8_MAX; ++byte) {
      seen.back() = static_cast<char>(byte);
      const auto has_it = [&](const Exit& exit) {
        return exit.marker.find(seen.back()) != std::string::npos;
      };
      link_bytes(node, byte, byte,
                 std::ranges::any_of(exits, has_it) ? node_after(seen) : nodes.begin()->second);
    }
    if (may_end) link(node, kEnd);
  }
  return nodes.begin()->second;
}

void Grammar::prune() {
  const Node first = std::exchange(num_pruned_, static_cast<Node>(edges_.size()));
  std::vector<bool> is_live(num_pruned_ - first);
  const auto ends = [&](Node node) { return node < first ? !is_dead(node) : is_live[node - first]; };
  const auto leads_on = [&](const Edge& edge) {
    return ends(edge.next) && (edge.kind != Edge::Kind::call || ends(edge.argument));
  };

  std::vector<std::pair<Node, const Edge*>> to_try;
  std::vector<decltype(to_try)> waiting_for(is_live.size());
  for (Node node = first; node < num_pruned_; ++node) {
    for (const Edge& edge : edges_[node]) to_try.emplace_back(node, &edge);
  }
  std::ranges::reverse(to_try);  // most edges lead to older nodes
  while (!to_try.empty()) {
    const auto [node, edge] = to_try.back();
    to_try.pop_back();
    if (is_live[node - first]) continue;
    if (leads_on(*edge)) {
      is_live[node - first] = true;
      to_try.insert(to_try.end(), waiting_for[node - first].begin(), waiting_for[node - first].end());
    } else if (const Node missing = ends(edge->next) ? edge->argument : edge->next; missing >= first) {
      waiting_for[missing - first].emplace_back(node, edge);
    }
  }
  for (Node node = first; node < num_pruned_; ++node) {
    std::erase_if(edges_[node], [&](const Edge& edge) { return !leads_on(edge); });
  }
}

}  // namespace moraine::grammar
