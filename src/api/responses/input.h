#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "api/fields.h"
#include "api/responses/store.h"
#include "base/json.h"

namespace moraine::responses {

// The items of a request's conversation: those of "previous_response_id", and then those of "input", with
// each reference replaced by its item. It borrows from the request.
class Input {
 public:
  Input(const Fields& request, ResponseStore& store, std::string_view tenant);

  const std::vector<Fields>& items() const { return items_; }

  // In the items that came from the store.
  bool recalls_images() const;

  StoredItems to_store() const;

 private:
  void recall(std::shared_ptr<const StoredItem> item, const std::string& path, const Fields& request);

  std::vector<Fields> items_;
  StoredItems stored_;  // for each of them; null if it came with the request
  std::deque<Json> owned_;
  size_t num_recalled_bytes_ = 0;
};

// An item without an id is given one.
std::shared_ptr<const StoredItem> stored_item(const Json& item);

// Why a stored `thing` may be absent.
std::string not_stored(std::string_view thing, std::string_view id);

}  // namespace moraine::responses
