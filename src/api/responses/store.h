#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::responses {

struct StoredItem {
  std::string id;
  std::string json;
};

// The responses of a conversation share the items that they have in common.
using StoredItems = std::vector<std::shared_ptr<const StoredItem>>;

struct StoredResponse {
  std::string id;
  std::string json;
  StoredItems items;  // the whole conversation: its input, and then its output
  size_t num_inputs = 0;
};

// Keeps responses apart for each tenant. Any thread may use it.
class ResponseStore {
 public:
  virtual ~ResponseStore() = default;

  virtual void add(std::string_view tenant, StoredResponse response) = 0;

  // Returns whether there was one.
  virtual bool erase(std::string_view tenant, std::string_view id) = 0;

  // These are null if there is none.
  virtual std::shared_ptr<const StoredResponse> find(std::string_view tenant, std::string_view id) = 0;
  virtual std::shared_ptr<const StoredItem> find_item(std::string_view tenant, std::string_view id) = 0;
};

// When it is full, the tenant that has most in it loses its oldest, so that nobody can crowd the others out.
class MemoryStore final : public ResponseStore {
 public:
  explicit MemoryStore(size_t max_bytes = 256 << 20) : max_bytes_(max_bytes) {}

  void add(std::string_view tenant, StoredResponse response) override;
  bool erase(std::string_view tenant, std::string_view id) override;
  std::shared_ptr<const StoredResponse> find(std::string_view tenant, std::string_view id) override;
  std::shared_ptr<const StoredItem> find_item(std::string_view tenant, std::string_view id) override;

  size_t num_bytes() const;

 private:
  // What one tenant has. Keys are views of what they lead to.
  struct Shelf {
    using Responses = std::list<std::shared_ptr<const StoredResponse>>;

    void add(std::shared_ptr<const StoredResponse> response);
    void erase(Responses::iterator place);

    Responses oldest_first;
    std::map<std::string_view, Responses::iterator> places;
    std::map<std::pair<std::string_view, std::shared_ptr<const StoredItem>>, int> num_holders;  // by item id
    size_t num_bytes = 0;
  };

  const Shelf& shelf_of(std::string_view tenant) const;
  size_t count_bytes() const;

  const size_t max_bytes_;
  mutable std::mutex mutex_;
  std::map<std::string, Shelf, std::less<>> shelves_;
};

}  // namespace moraine::responses
