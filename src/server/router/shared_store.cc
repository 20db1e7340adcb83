#include "server/router/shared_store.h"

#include <sys/socket.h>

#include <mutex>
#include <optional>

#include "base/archive.h"
#include "base/file_writing.h"
#include "base/log.h"

namespace moraine {
namespace {

using responses::ResponseStore;
using responses::StoredItem;
using responses::StoredResponse;

// Without pointers. A lone item goes as a response that has only that.
struct FlatResponse {
  std::string id;
  std::string json;
  std::vector<StoredItem> items;
  size_t num_inputs = 0;
};

struct StoreCall {
  enum class Kind { add, erase, find, find_item };

  Kind kind = Kind::find;
  std::string tenant;
  FlatResponse subject;  // only an id, unless it is to be added
};

using StoreAnswer = std::optional<FlatResponse>;

FlatResponse flatten(const StoredResponse& response) {
  FlatResponse flat{response.id, response.json, {}, response.num_inputs};
  for (const auto& item : response.items) flat.items.push_back(*item);
  return flat;
}

StoredResponse unflatten(FlatResponse flat) {
  StoredResponse response{std::move(flat.id), std::move(flat.json), {}, flat.num_inputs};
  for (StoredItem& item : flat.items) response.items.push_back(std::make_shared<StoredItem>(std::move(item)));
  return response;
}

bool send_frame(const Descriptor& socket, const auto& value) {
  std::vector<std::byte> bytes;
  archive::write(value, bytes);
  const size_t size = bytes.size();
  return write_all(socket.get(), std::as_bytes(std::span(&size, 1))) && write_all(socket.get(), bytes);
}

bool receive_exactly(const Descriptor& socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(socket.get(), bytes.data(), bytes.size(), 0));
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

bool receive_frame(const Descriptor& socket, auto& value) {
  size_t size = 0;
  if (!receive_exactly(socket, std::as_writable_bytes(std::span(&size, 1)))) return false;
  std::vector<std::byte> bytes(size);
  if (!receive_exactly(socket, bytes)) return false;
  std::span<const std::byte> rest = bytes;
  archive::read(rest, value);
  return true;
}

// A conversation comes whole with each of its responses, and must not be kept as often.
void add_sharing_items(ResponseStore& store, const std::string& tenant, StoredResponse response) {
  for (std::shared_ptr<const StoredItem>& item : response.items) {
    const std::shared_ptr<const StoredItem> known = store.find_item(tenant, item->id);
    if (known && known->json == item->json) item = known;
  }
  store.add(tenant, std::move(response));
}

StoreAnswer answer_call(ResponseStore& store, StoreCall call) {
  const std::string& id = call.subject.id;
  switch (call.kind) {
    case StoreCall::Kind::add:
      add_sharing_items(store, call.tenant, unflatten(std::move(call.subject)));
      break;
    case StoreCall::Kind::erase:
      if (store.erase(call.tenant, id)) return FlatResponse();
      break;
    case StoreCall::Kind::find:
      if (const auto response = store.find(call.tenant, id)) return flatten(*response);
      break;
    case StoreCall::Kind::find_item:
      if (const auto item = store.find_item(call.tenant, id)) return FlatResponse{.items = {*item}};
      break;
  }
  return std::nullopt;
}

class RemoteStore final : public ResponseStore {
 public:
  explicit RemoteStore(Descriptor socket) : socket_(std::move(socket)) {}

  // It waits for the answer too, so that the response is there by the time that its client hears of it.
  void add(std::string_view tenant, StoredResponse response) override {
    ask({StoreCall::Kind::add, std::string(tenant), flatten(response)});
  }

  bool erase(std::string_view tenant, std::string_view id) override {
    return ask(StoreCall::Kind::erase, tenant, id).has_value();
  }

  std::shared_ptr<const StoredResponse> find(std::string_view tenant, std::string_view id) override {
    StoreAnswer found = ask(StoreCall::Kind::find, tenant, id);
    return found ? std::make_shared<StoredResponse>(unflatten(*std::move(found))) : nullptr;
  }

  std::shared_ptr<const StoredItem> find_item(std::string_view tenant, std::string_view id) override {
    StoreAnswer found = ask(StoreCall::Kind::find_item, tenant, id);
    return found ? std::make_shared<StoredItem>(std::move(found->items.front())) : nullptr;
  }

 private:
  StoreAnswer ask(StoreCall::Kind kind, std::string_view tenant, std::string_view id) {
    return ask({kind, std::string(tenant), {.id = std::string(id)}});
  }

  StoreAnswer ask(const StoreCall& call) {
    const std::scoped_lock lock(mutex_);
    StoreAnswer answer;
    if (send_frame(socket_, call) && receive_frame(socket_, answer)) return answer;
    throw std::runtime_error("the stored responses are out of reach");
  }

  std::mutex mutex_;
  Descriptor socket_;
};

}  // namespace

void share_store(ResponseStore& store, const Descriptor& socket) try {
  for (StoreCall call; receive_frame(socket, call); call = {}) {
    send_frame(socket, answer_call(store, std::move(call)));
  }
} catch (const std::exception& error) {  // out of memory, most likely
  log_error("a model has lost its way to the stored responses: {}", error.what());
  shutdown(socket.get(), SHUT_RDWR);
}

std::shared_ptr<ResponseStore> reach_shared_store(Descriptor socket) {
  return std::make_shared<RemoteStore>(std::move(socket));
}

}  // namespace moraine
