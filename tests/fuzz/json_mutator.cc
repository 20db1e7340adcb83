#include "json_mutator.h"

#include "base/error.h"

namespace moraine::fuzz {
namespace {

constexpr std::string_view kEdgeValues =
    R"([null, true, false, "", "a", "\u0000", "../a", [], {}, [[]], [null], [{}],
    0, 1, -1, 2, 3, 7, 64, 255, 1024, 4096, 65536, 16777216, 1000000000, 2147483647, 2147483648, -2147483648,
    9223372036854775807, 18446744073709551615, 0.5, 1e-300, 1e300, -1e300])";

std::optional<Json> object_in(std::string_view text) {
  try {
    Json json = parse_json(text, "the input");
    return json.is_object() ? std::optional(std::move(json)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

template <typename List>
auto& any_of(List& list, std::mt19937& random) {
  return *std::next(list.begin(), random() % list.size());
}

}  // namespace

JsonMutator::JsonMutator(const Seeds& seeds, ChangeBytes change_bytes)
    : change_bytes_(change_bytes), edges_(parse_json(kEdgeValues, "the edge values")) {
  for (const std::string& seed : seeds) {
    if (const std::optional<Json> json = object_in(seed)) collect(*json);
  }
}

void JsonMutator::collect(const Json& value) {
  constexpr size_t kMaxMembers = 100;  // beyond which it is a vocabulary, whose entries would drown the rest
  if (!value.is_structured() || value.size() > kMaxMembers) return;
  for (const auto& [key, member] : value.items()) {
    members_.emplace_back(key, member);
    collect(member);
  }
}

std::optional<std::string> JsonMutator::mutate(std::string_view input, std::mt19937& random) const {
  std::optional<Json> json = members_.empty() ? std::nullopt : object_in(input);
  if (!json) return std::nullopt;
  Json* value = &*json;
  while (value->is_structured() && !value->empty() && random() % 8 != 0) value = &any_of(*value, random);
  change(*value, random);
  return to_text(*json);
}

void JsonMutator::change(Json& value, std::mt19937& random) const {
  const auto& [key, other] = any_of(members_, random);
  const unsigned way = random() % 8;
  if (way < 2 && value.is_structured() && !value.empty()) {
    value.erase(std::next(value.begin(), random() % value.size()));
  } else if (way < 7 && value.is_object()) {
    value[key] = way < 6 ? other : any_of(edges_, random);
  } else if (way < 6 && value.is_array()) {
    value.push_back(Json(way < 4 && !value.empty() ? any_of(value, random) : other));
  } else if (way < 4 && value.is_string()) {
    value = change_bytes_(value.get<std::string>());
  } else if (way < 3 && value.is_number()) {
    value = random() % 130;
  } else {
    value = random() % 3 == 0 ? other : any_of(edges_, random);
  }
}

}  // namespace moraine::fuzz
