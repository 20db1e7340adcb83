#include "api/routes.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "api/anthropic/requests.h"
#include "api/fields.h"
#include "api/media/data_url.h"
#include "api/media/parts.h"
#include "api/model_cards.h"
#include "api/openai/requests.h"
#include "api/params/common.h"
#include "api/pooling/embeddings.h"
#include "api/pooling/scores.h"
#include "api/request_limits.h"
#include "api/responses/requests.h"
#include "api/responses/retrieval.h"
#include "api/tokenization.h"
#include "base/json.h"
#include "base/numbers.h"

namespace moraine {
namespace {

Json cards_of(const ServedModel& model) {
  return model_cards(model.options().names, model.source(), model.limits());
}

Reply list_models(ServedModel& model, const Fields& /*request*/) {
  return json_reply({{"object", "list"}, {"data", cards_of(model)}});
}

Reply describe_model(ServedModel& model, const Fields& /*request*/, const RouteContext& context) {
  const std::string name = unescape_url(context.id);
  for (const Json& card : cards_of(model)) {
    if (card["id"] == name) return json_reply(card);
  }
  reject_model_name(model, name);
}

// What a route asks of the model.
enum class Need { nothing, generation, embedding, scoring };

struct Route {
  std::string_view method;
  std::string_view path;
  Outcome (*answer)(ServedModel&, const Fields&, const RouteContext&);
  Need need = Need::nothing;
};

template <auto handler>
Outcome answer_with(ServedModel& model, const Fields& request, const RouteContext& context) {
  if constexpr (std::invocable<decltype(handler), ServedModel&, const Fields&>) {
    return handler(model, request);
  } else {
    return handler(model, request, context);
  }
}

constexpr std::array kRoutes = {
    Route{"POST", "/v1/completions", answer_with<openai::read_completion>, Need::generation},
    Route{"POST", "/v1/chat/completions", answer_with<openai::read_chat_completion>, Need::generation},
    Route{"POST", "/v1/responses", answer_with<responses::read_response>, Need::generation},
    Route{"POST", "/v1/responses/input_tokens", answer_with<responses::count_tokens>, Need::generation},
    Route{"GET", "/v1/responses/{id}", answer_with<responses::retrieve>},
    Route{"DELETE", "/v1/responses/{id}", answer_with<responses::erase>},
    Route{"GET", "/v1/responses/{id}/input_items", answer_with<responses::list_input_items>},
    Route{"POST", "/v1/messages", answer_with<anthropic::read_message>, Need::generation},
    Route{"POST", "/v1/messages/count_tokens", answer_with<anthropic::count_tokens>, Need::generation},
    Route{"POST", "/v1/embeddings", answer_with<pooling::read_embeddings>, Need::embedding},
    Route{"POST", "/v1/rerank", answer_with<pooling::read_rerank>, Need::scoring},
    Route{"POST", "/v2/rerank", answer_with<pooling::read_rerank>, Need::scoring},
    Route{"POST", "/rerank", answer_with<pooling::read_rerank>, Need::scoring},
    Route{"POST", "/v1/score", answer_with<pooling::read_score>, Need::scoring},
    Route{"POST", "/score", answer_with<pooling::read_score>, Need::scoring},
    Route{"GET", "/v1/models", answer_with<list_models>},
    Route{"GET", "/v1/models/{model}", answer_with<describe_model>},
    Route{"POST", "/tokenize", answer_with<tokenize>},
    Route{"POST", "/detokenize", answer_with<detokenize>},
    Route{"GET", "/tokenizer_info", answer_with<tokenizer_info>},
};

// What `path` has in the place of the route's name in braces. Nothing if the route is for other paths, and
// empty if it has no such name. A model's may have slashes, which some clients escape and some do not.
std::optional<std::string_view> id_in(std::string_view path, const Route& route) {
  const size_t mark = route.path.find('{');
  if (mark == route.path.npos) return path == route.path ? std::optional<std::string_view>("") : std::nullopt;
  if (!path.starts_with(route.path.substr(0, mark))) return std::nullopt;
  if (route.path.ends_with("{model}")) return path.substr(mark);
  const std::string_view id = path.substr(mark, path.find('/', mark) - mark);
  if (id.empty() || path.substr(mark + id.size()) != route.path.substr(route.path.find('}') + 1)) {
    return std::nullopt;
  }
  return id;
}

const Route* first_route_for(std::string_view path) {
  return std::ranges::find_if(kRoutes, [path](const Route& one) { return id_in(path, one).has_value(); });
}

const Route& find_route(std::string_view method, std::string_view path) {
  const Route* first = first_route_for(path);
  if (first == kRoutes.end()) {
    std::string message = fmt::format("there is no route \"{:.200}\"; the API has", path);
    for (const Route& known : kRoutes) {
      if (!message.ends_with(known.path)) message += fmt::format(" {}", known.path);
    }
    throw RequestError({.status = 404, .message = message});
  }
  std::string allowed;
  for (const Route& known : kRoutes) {
    if (known.path != first->path) continue;
    if (known.method == method) return known;
    allowed.append(allowed.empty() ? "" : " and ").append(known.method);
  }
  throw RequestError(wrong_method(first->path, allowed));
}

// Those that a route reads, as strings.
Json fields_of_query(std::string_view query) {
  Json fields = Json::object();
  for (const auto pair : std::views::split(query, '&')) {
    const std::string_view text(pair.begin(), pair.end());
    const std::string_view key = text.substr(0, text.find('='));
    if (key != "after" && key != "limit" && key != "order" && key != "stream") continue;
    fields[std::string(key)] = unescape_url(text.substr(std::min(key.size() + 1, text.size())));
  }
  return fields;
}

void check_ability(std::string_view name, bool generates, const std::optional<PoolingConfig>& pooling,
                   const Route& route) {
  const bool embeds = pooling && pooling->task == PoolingTask::embed;
  if (route.need == Need::nothing || (route.need == Need::generation && generates) ||
      (route.need == Need::embedding && embeds) || (route.need == Need::scoring && pooling)) {
    return;
  }
  std::string_view use =
      embeds ? "embeds texts; use /v1/embeddings" : "scores pairs of texts; use /v1/rerank or /v1/score";
  if (!pooling) {
    use =
        "generates text; serve one that embeds or reranks, or this one with --convert embed or --convert "
        "classify";
  }
  throw RequestError({
      .message = fmt::format(R"(the model "{}" cannot answer {}, as it {})", name, route.path, use),
      .param = "model",
      .code = "model_not_supported",
  });
}

}  // namespace

Outcome route(ServedModel& model, std::string_view method, std::string_view target, std::string_view body,
              FetchPolicy fetching, std::string_view tenant) {
  const std::string_view path = target.substr(0, target.find('?'));
  const std::string_view query = target.substr(std::min(path.size() + 1, target.size()));
  const Route& found = find_route(method, path);
  if (body.size() > kMaxBodyBytes) throw RequestError(body_too_large());
  const Json json = method == "POST" ? parse_json(body, "the request") : fields_of_query(query);
  const Fields request(json);
  read_lora_id(model, request);  // throws for the name of another model
  check_ability(model.name(), model.limits().generates, model.pooling(), found);
  const KvTransfer transfer =
      found.need == Need::generation ? read_kv_transfer(model, request) : KvTransfer();
  if (fetching == FetchPolicy::defer && (transfer.source || has_image_parts(json))) return Deferred();
  Outcome outcome = found.answer(model, request, {tenant, *id_in(path, found), fetching});
  if (Job* job = std::get_if<Job>(&outcome)) job->transfer = transfer;
  return outcome;
}

std::optional<std::string_view> route_pattern(std::string_view path) {
  const Route* found = first_route_for(path);
  return found == kRoutes.end() ? std::nullopt : std::optional(found->path);
}

void require_route(std::string_view method, std::string_view path) { find_route(method, path); }

void require_ability(std::string_view name, const ModelCapabilities& model, std::string_view method,
                     std::string_view path) {
  check_ability(name, model.generates, model.pooling, find_route(method, path));
}

bool suits_route(const ModelCapabilities& model, std::string_view path) {
  const Route* found = first_route_for(path);
  switch (found == kRoutes.end() ? Need::nothing : found->need) {
    case Need::generation: return model.generates && !model.pooling;
    case Need::embedding: return model.pooling && model.pooling->task == PoolingTask::embed;
    case Need::scoring: return model.pooling && model.pooling->task == PoolingTask::score;
    case Need::nothing: break;
  }
  return true;
}

Failure wrong_method(std::string_view path, std::string_view allowed) {
  return {.status = 405, .message = fmt::format("{} takes {} requests only", path, allowed)};
}

Failure body_too_large() {
  return {.status = 413,
          .message = fmt::format("the request is larger than {}", format_bytes(kMaxBodyBytes))};
}

}  // namespace moraine
