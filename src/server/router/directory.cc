#include "server/router/directory.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "api/fields.h"
#include "api/media/data_url.h"
#include "api/model_cards.h"
#include "api/routes.h"
#include "base/json.h"

namespace moraine {
namespace {

constexpr std::string_view kModelsPath = "/v1/models";

Json cards_of(const RoutedModel& model) { return model_cards(model.names, model.source, model.capabilities); }

bool answers_to(const RoutedModel& model, std::string_view name) {
  return std::ranges::count(model.names, name) +
             std::ranges::count(model.capabilities.lora_modules, name, &LoraModule::name) >
         0;
}

int find_model(const ModelPool& pool, std::string_view name) {
  std::vector<std::string> known;
  for (int index = 0; index < pool.size(); ++index) {
    if (answers_to(pool.model(index), name)) return index;
    known.push_back(pool.model(index).name());
  }
  throw RequestError({
      .status = 404,
      .message = fmt::format(R"(the model "{:.200}" does not exist; there are "{}")", name,
                             fmt::join(known, R"(", ")")),
      .param = "model",
      .code = "model_not_found",
  });
}

std::string model_in_query(std::string_view target) {
  constexpr std::string_view kKey = "model=";
  const size_t mark = target.find('?');
  for (const auto pair : std::views::split(mark == target.npos ? "" : target.substr(mark + 1), '&')) {
    const std::string_view text(pair.begin(), pair.end());
    if (text.starts_with(kKey)) return unescape_url(text.substr(kKey.size()));
  }
  return "";
}

// Stored responses are the router's.
bool is_same_for_all(const HttpRequest& request) {
  return route_pattern(request.path).value_or("").starts_with("/v1/responses/{id}");
}

}  // namespace

std::optional<Reply> describe_models(const ModelPool& pool, const HttpRequest& request) {
  if (!route_pattern(request.path).value_or("").starts_with(kModelsPath)) return std::nullopt;
  if (request.path != kModelsPath) {
    const std::string name = unescape_url(request.path.substr(kModelsPath.size() + 1));
    for (const Json& card : cards_of(pool.model(find_model(pool, name)))) {
      if (card.at("id") == name) return json_reply(card);
    }
  }
  Json cards = Json::array();
  for (int index = 0; index < pool.size(); ++index) {
    for (Json& card : cards_of(pool.model(index))) cards.push_back(std::move(card));
  }
  return json_reply({{"object", "list"}, {"data", cards}});
}

std::string named_model(const HttpRequest& request, std::string_view body, responses::ResponseStore& store,
                        std::string_view tenant) {
  if (is_same_for_all(request)) return "";
  if (request.method != "POST") return model_in_query(request.target);
  const Json json = parse_json(body, "the request");
  const Fields fields(json);
  std::string name = fields.string("model").value_or("");
  if (!name.empty() || !request.path.starts_with("/v1/responses")) return name;
  const auto previous = store.find(tenant, fields.string("previous_response_id").value_or(""));
  return previous ? parse_json(previous->json, "a stored response").value("model", "") : "";
}

// If none is made for the route, the first says why it cannot answer, unless it can.
int choose_model(const ModelPool& pool, const HttpRequest& request, std::string_view name) {
  if (!name.empty()) return find_model(pool, name);
  const auto unfitness = [&](int index) {
    return std::pair(!suits_route(pool.model(index).capabilities, request.path),
                     is_same_for_all(request) && !pool.stats(index).is_loaded);
  };
  return std::ranges::min(std::views::iota(0, pool.size()), {}, unfitness);
}

}  // namespace moraine
