#pragma once

#include <array>
#include <string_view>

// The format of gpt-oss. A turn is a run of messages, and the prompt ends with the kAssistant of the first:
//
//   <|start|>assistant<|channel|>analysis<|message|>Ask.<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n": 7}<|call|>
namespace moraine::harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";

inline constexpr std::array kTokens = {kStart, kChannel, kConstrain, kMessage, kEnd, kCall, kReturn};
inline constexpr std::array kMessageEnds = {kEnd, kCall, kReturn};

inline constexpr std::string_view kAssistant = "<|start|>assistant";
inline constexpr std::string_view kAnalysis = "<|channel|>analysis<|message|>";
inline constexpr std::string_view kNextMessage = "<|end|><|start|>assistant";

}  // namespace moraine::harmony
