#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "text/grammar/grammar.h"
#include "text/output_parser.h"

namespace moraine::grammar {

struct Function {
  std::string name;
  Node arguments;  // a rule
};

// The markers that are one token each, and may have no other spelling.
using MarkerTokens = std::map<std::string_view, Token>;

// What the messages of a turn may be.
struct HarmonyTurn {
  Node answer;  // a final message that ends the turn
  std::span<const Function> functions;
  bool allows_text = false;       // in final messages and preambles
  bool allows_reasoning = false;  // in the first message
  OutputStart start = OutputStart::new_message;
  MarkerTokens marker_tokens;
};

// A call ends the turn, as the model waits for its result.
Node harmony_turn(Grammar& grammar, const HarmonyTurn& turn);

}  // namespace moraine::grammar
