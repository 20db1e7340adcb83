#include "soak/transcript.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/json.h"

namespace moraine::testing {
namespace {

// These say which part of the reply an object is, and every event of that part repeats them.
constexpr std::array kAddresses = {"index", "output_index", "content_index", "type", "object", "model"};

constexpr std::array kVarying = {"id",
                                 "call_id",
                                 "item_id",
                                 "created",
                                 "created_at",
                                 "completed_at",
                                 "sequence_number",
                                 "cached_tokens",
                                 "previous_response_id"};

void record(Json value, std::string place, Transcript& transcript) {
  if (value.is_array()) {
    for (Json& element : value) record(std::move(element), place, transcript);
  } else if (value.is_object()) {
    if (value.contains("cache_read_input_tokens")) {  // Anthropic's two add up to the prompt
      value["input_tokens"] = value["input_tokens"].get<int>() + value["cache_read_input_tokens"].get<int>();
      value.erase("cache_read_input_tokens");
    }
    if (value.contains("function")) value.erase("type");  // only the first piece of a call has it
    for (const char* key : kAddresses) {
      if (value.contains(key)) place += fmt::format("[{}]", to_text(value[key]));
    }
    for (const auto& [key, member] : value.items()) {
      if (std::ranges::count(kAddresses, key) + std::ranges::count(kVarying, key) > 0) continue;
      record(std::move(member), fmt::format("{}/{}", place, key), transcript);
    }
  } else if (!value.is_null()) {
    const std::string text = value.is_string() ? value.get<std::string>() : to_text(value) + " ";
    if (!text.empty()) transcript[place] += text;
  }
}

}  // namespace

Transcript transcript_of(const HttpResponse& response) {
  Transcript transcript = {{"status", std::to_string(response.status)}};
  if (response.head.find("text/event-stream") == std::string::npos) {
    record(parse_json(response.body, "a reply"), "", transcript);
    return transcript;
  }
  constexpr std::string_view kData = "data: ";
  std::istringstream lines(response.body);
  for (std::string line; std::getline(lines, line);) {
    if (line == "data: [DONE]") {
      transcript["end"] += line;
    } else if (line.starts_with(kData)) {
      Json event = parse_json(line.substr(kData.size()), "an event");
      const bool is_keep_alive = event.value("type", "") == "response.in_progress";
      if (!is_keep_alive) record(std::move(event), "", transcript);
    }
  }
  return transcript;
}

}  // namespace moraine::testing
