#include "api/responses/input.h"

#include <algorithm>

#include "api/ids.h"
#include "api/media/parts.h"
#include "api/reply.h"
#include "api/request_limits.h"
#include "base/numbers.h"

namespace moraine::responses {
namespace {

bool is_reference(const Fields& item) {
  return item.has("type") ? item.string("type") == "item_reference" : item.has("id") && !item.has("role");
}

// With OpenAI's statuses and code.
[[noreturn]] void reject_absent(const Fields& holder, const std::string& key) {
  const bool is_item = key == "id";
  throw RequestError({
      .status = is_item ? 404 : 400,
      .message = fmt::format(R"("{}" cannot be used: {}; send the whole conversation in "input")",
                             holder.path_of(key),
                             not_stored(is_item ? "item" : "response", holder.required_string(key))),
      .param = holder.path_of(key),
      .code = is_item ? "item_not_found" : "previous_response_not_found",
  });
}

}  // namespace

Input::Input(const Fields& request, ResponseStore& store, std::string_view tenant) {
  constexpr const char* kPrevious = "previous_response_id";
  if (const std::string id = request.string(kPrevious).value_or(""); !id.empty()) {
    const std::shared_ptr<const StoredResponse> previous = store.find(tenant, id);
    if (!previous) reject_absent(request, kPrevious);
    for (const auto& item : previous->items) {
      recall(item, fmt::format("{}[{}]", kPrevious, items_.size()), request);
    }
  } else if (!request.has("input")) {
    request.reject("input", "is required");
  }
  if (const std::string* text = request.plain_text("input")) {
    items_.emplace_back(owned_.emplace_back(Json{{"role", "user"}, {"content", *text}}), "input");
    stored_.emplace_back();
    return;
  }
  for (const Fields& item : request.children("input")) {
    if (!is_reference(item)) {
      items_.push_back(item);
      stored_.emplace_back();
    } else if (auto found = store.find_item(tenant, item.required_string("id"))) {
      recall(std::move(found), item.path(), request);
    } else {
      reject_absent(item, "id");
    }
  }
}

// A short request may name much, so what it names has the limits of what it could have sent.
void Input::recall(std::shared_ptr<const StoredItem> item, const std::string& path, const Fields& request) {
  num_recalled_bytes_ += item->json.size();
  if (num_recalled_bytes_ > kMaxBodyBytes || items_.size() >= kMaxListSize) {
    request.reject(
        "input",
        fmt::format("and the stored items that it continues pass {} or {} items; send a shorter conversation",
                    format_bytes(kMaxBodyBytes), kMaxListSize));
  }
  items_.emplace_back(owned_.emplace_back(parse_json(item->json, "a stored item")), path);
  stored_.push_back(std::move(item));
}

bool Input::recalls_images() const { return std::ranges::any_of(owned_, has_image_parts); }

StoredItems Input::to_store() const {
  StoredItems stored = stored_;
  for (size_t i = 0; i < stored.size(); ++i) {
    if (!stored[i]) stored[i] = stored_item(items_[i].json());
  }
  return stored;
}

std::shared_ptr<const StoredItem> stored_item(const Json& item) {
  const bool has_id = item.contains("id") && item["id"].is_string();
  std::string json = to_text(item);
  json.shrink_to_fit();
  return std::make_shared<const StoredItem>(
      StoredItem{has_id ? item["id"].get<std::string>() : random_id("item_"), std::move(json)});
}

std::string not_stored(std::string_view thing, std::string_view id) {
  return fmt::format(
      R"(the {} "{:.100}" was not found; it had "store": false, was deleted, made room for newer ones, or is from before the server started)",
      thing, id);
}

}  // namespace moraine::responses
