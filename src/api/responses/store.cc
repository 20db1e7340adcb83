#include "api/responses/store.h"

#include <algorithm>

namespace moraine::responses {
namespace {

constexpr size_t kBookkeepingBytes = 256;  // of the nodes and the allocations around a response or an item

size_t bytes_of(const StoredItem& item) {
  return kBookkeepingBytes + item.id.capacity() + item.json.capacity();
}

size_t bytes_beside_items(const StoredResponse& response) {
  return kBookkeepingBytes + response.json.capacity() +
         response.items.capacity() * sizeof(StoredItems::value_type);
}

}  // namespace

void MemoryStore::Shelf::add(std::shared_ptr<const StoredResponse> response) {
  num_bytes += bytes_beside_items(*response);
  for (const std::shared_ptr<const StoredItem>& item : response->items) {
    if (++num_holders[{item->id, item}] == 1) num_bytes += bytes_of(*item);
  }
  const auto place = oldest_first.insert(oldest_first.end(), std::move(response));
  places[(*place)->id] = place;
}

void MemoryStore::Shelf::erase(Responses::iterator place) {
  const StoredResponse& response = **place;
  num_bytes -= bytes_beside_items(response);
  for (const std::shared_ptr<const StoredItem>& item : response.items) {
    const auto held = num_holders.find({item->id, item});
    if (--held->second > 0) continue;
    num_bytes -= bytes_of(*item);
    num_holders.erase(held);
  }
  places.erase(response.id);
  oldest_first.erase(place);
}

void MemoryStore::add(std::string_view tenant, StoredResponse response) {
  const std::scoped_lock lock(mutex_);
  shelves_[std::string(tenant)].add(std::make_shared<const StoredResponse>(std::move(response)));
  while (count_bytes() > max_bytes_) {
    Shelf& fullest =
        std::ranges::max_element(shelves_, {}, [](const auto& one) { return one.second.num_bytes; })->second;
    fullest.erase(fullest.oldest_first.begin());
  }
}

bool MemoryStore::erase(std::string_view tenant, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const auto shelf = shelves_.find(tenant);
  if (shelf == shelves_.end() || !shelf->second.places.contains(id)) return false;
  shelf->second.erase(shelf->second.places.at(id));
  return true;
}

std::shared_ptr<const StoredResponse> MemoryStore::find(std::string_view tenant, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const Shelf& shelf = shelf_of(tenant);
  const auto found = shelf.places.find(id);
  return found == shelf.places.end() ? nullptr : *found->second;
}

std::shared_ptr<const StoredItem> MemoryStore::find_item(std::string_view tenant, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const Shelf& shelf = shelf_of(tenant);
  const auto found = shelf.num_holders.lower_bound({id, nullptr});
  return found == shelf.num_holders.end() || found->first.first != id ? nullptr : found->first.second;
}

size_t MemoryStore::num_bytes() const {
  const std::scoped_lock lock(mutex_);
  return count_bytes();
}

const MemoryStore::Shelf& MemoryStore::shelf_of(std::string_view tenant) const {
  static const Shelf empty;
  const auto shelf = shelves_.find(tenant);
  return shelf == shelves_.end() ? empty : shelf->second;
}

size_t MemoryStore::count_bytes() const {
  size_t count = 0;
  for (const auto& [tenant, shelf] : shelves_) count += shelf.num_bytes;
  return count;
}

}  // namespace moraine::responses
