#include "api/responses/retrieval.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "api/responses/input.h"

namespace moraine::responses {
namespace {

[[noreturn]] void reject_unknown_response(const RouteContext& context) {
  throw RequestError(
      {.status = 404, .message = not_stored("response", context.id), .code = "response_not_found"});
}

std::shared_ptr<const StoredResponse> response_of(ServedModel& model, const RouteContext& context) {
  std::shared_ptr<const StoredResponse> response = model.responses().find(context.tenant, context.id);
  if (!response) reject_unknown_response(context);
  return response;
}

int read_page_size(const Fields& query) {
  constexpr int kMaxPageSize = 100;
  const std::string text = query.string("limit").value_or("20");
  const char* end = text.data() + text.size();
  int size = 0;
  if (std::from_chars(text.data(), end, size).ptr != end || size < 1 || size > kMaxPageSize) {
    query.reject("limit", fmt::format("an integer from 1 to {}", kMaxPageSize), text);
  }
  return size;
}

void fill_in(Json& holder, const char* key, Json value) {
  if (holder[key].is_null()) holder[key] = std::move(value);
}

// With the fields that a request may leave out, and a reply may not.
Json listed(const StoredItem& stored) {
  Json item = parse_json(stored.json, "a stored item");
  item["id"] = stored.id;
  fill_in(item, "type", "message");
  fill_in(item, "status", "completed");
  if (item["type"] != "message") return item;
  const bool is_output = item["role"] == "assistant";
  Json& content = item["content"];
  if (content.is_string()) content = Json::array({{{"type", "input_text"}, {"text", content}}});
  if (content.is_object()) content = Json::array({content});
  for (Json& part : content) {
    if (is_output && part["type"] == "input_text") part["type"] = "output_text";
    if (part["type"] == "output_text") fill_in(part, "annotations", Json::array());
    if (part["type"] == "input_image") fill_in(part, "detail", "auto");
  }
  return item;
}

}  // namespace

Reply retrieve(ServedModel& model, const Fields& query, const RouteContext& context) {
  if (query.string("stream").value_or("false") != "false") {
    query.reject("stream", "is not supported, as only finished responses are stored");
  }
  return {.body = response_of(model, context)->json};
}

Reply erase(ServedModel& model, const Fields& /*query*/, const RouteContext& context) {
  if (!model.responses().erase(context.tenant, context.id)) reject_unknown_response(context);
  return json_reply({{"id", context.id}, {"object", "response.deleted"}, {"deleted", true}});
}

Reply list_input_items(ServedModel& model, const Fields& query, const RouteContext& context) {
  const std::shared_ptr<const StoredResponse> response = response_of(model, context);
  StoredItems items = response->items;
  items.resize(response->num_inputs);
  const std::string order = query.string("order").value_or("desc");
  if (order != "asc" && order != "desc") query.reject("order", R"("asc" or "desc")", order);
  if (order == "desc") std::ranges::reverse(items);

  if (const std::optional<std::string> after = query.string("after")) {
    // The last with that id, so that paging ends even if a client gave two items the same.
    const auto found = std::ranges::find(std::views::reverse(items), *after, &StoredItem::id);
    if (found.base() == items.begin()) {
      query.reject("after", "the id of an input item of this response", *after);
    }
    items.erase(items.begin(), found.base());
  }
  Json page = Json::array();
  for (const auto& item : items | std::views::take(read_page_size(query))) page.push_back(listed(*item));
  const auto id_at = [&](size_t index) { return page.empty() ? Json() : page[index]["id"]; };
  return json_reply({{"object", "list"},
                     {"data", page},
                     {"first_id", id_at(0)},
                     {"last_id", id_at(page.size() - 1)},
                     {"has_more", page.size() < items.size()}});
}

}  // namespace moraine::responses
