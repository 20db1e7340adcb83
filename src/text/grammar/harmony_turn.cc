#include "text/grammar/harmony_turn.h"

#include <array>

#include "text/output/harmony.h"

namespace moraine::grammar {
namespace {

class HarmonyBuilder {
 public:
  HarmonyBuilder(Grammar& grammar, const HarmonyTurn& turn)
      : grammar_(grammar), turn_(turn), header_(grammar.add()) {}

  Node build() && {
    add_calls();
    const Node answer = turn_.allows_text ? free_message(true) : turn_.answer;
    grammar_.link(header_, channel("final", header_end(answer)));
    if (turn_.allows_text) grammar_.link(header_, channel("commentary", marker(harmony::kMessage, answer)));

    if (turn_.start == OutputStart::in_answer) return answer;
    if (!turn_.allows_reasoning) return header_;
    const Node reasoning = free_message(false);
    if (turn_.start == OutputStart::in_reasoning) return reasoning;
    return grammar_.either({header_, channel("analysis", marker(harmony::kMessage, reasoning))});
  }

 private:
  void add_calls() {
    const Node before_channel = grammar_.add();
    const Node after_channel = grammar_.add();
    for (const Function& function : turn_.functions) {
      const Node rest = header_end(grammar_.call(function.arguments, Grammar::kEnd));
      grammar_.link(before_channel, grammar_.text(function.name, channel("commentary", rest)));
      grammar_.link(after_channel, grammar_.text(function.name, rest));
    }
    grammar_.link(header_, grammar_.text(" to=functions.", before_channel));
    grammar_.link(header_, channel("commentary to=functions.", after_channel));
  }

  // With any of the ways in which the model says that JSON follows, or none.
  Node header_end(Node body) {
    const Node message = marker(harmony::kMessage, body);
    const Node constrained = marker(harmony::kConstrain, grammar_.text("json", message));
    return grammar_.either({message, grammar_.text(" json", message), grammar_.up_to(1, " ", constrained)});
  }

  // Any text, up to the end of its message.
  Node free_message(bool may_end_turn) {
    const Node after = grammar_.either({marker(harmony::kStart, grammar_.text("assistant", header_))});
    if (may_end_turn) grammar_.link(after, Grammar::kEnd);
    const Node dead_end = grammar_.add();
    const std::array<Grammar::Exit, 3> exits = {
        {{harmony::kEnd, after}, {harmony::kCall, dead_end}, {harmony::kReturn, dead_end}}};
    return grammar_.text_until(exits, may_end_turn);
  }

  Node channel(std::string_view name, Node next) {
    return marker(harmony::kChannel, grammar_.text(name, next));
  }

  Node marker(std::string_view text, Node next) {
    const auto own = turn_.marker_tokens.find(text);
    return own == turn_.marker_tokens.end() ? grammar_.text(text, next)
                                            : grammar_.step(Edge::Kind::token, own->second, next);
  }

  Grammar& grammar_;
  const HarmonyTurn& turn_;
  Node header_;  // of any message but one of reasoning
};

}  // namespace

Node harmony_turn(Grammar& grammar, const HarmonyTurn& turn) { return HarmonyBuilder(grammar, turn).build(); }

}  // namespace moraine::grammar
