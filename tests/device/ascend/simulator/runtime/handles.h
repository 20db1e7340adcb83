#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "device/ascend/simulator/runtime/failure.h"

namespace moraine::simulator {

// The live objects of one kind, by the pointers that callers hold, so that a stale pointer is an error.
template <class T>
class Handles {
 public:
  static T* add(std::shared_ptr<T> object) {
    const std::lock_guard lock(table().mutex);
    T* handle = object.get();
    table().objects.emplace(handle, std::move(object));
    return handle;
  }

  static std::shared_ptr<T> get(const void* handle, const char* name) {
    const std::lock_guard lock(table().mutex);
    const auto found = table().objects.find(handle);
    REQUIRE(found != table().objects.end(), name, handle ? " is destroyed or was never made" : " is null");
    return found->second;
  }

  static std::shared_ptr<T> remove(const void* handle, const char* name) {
    auto object = get(handle, name);
    const std::lock_guard lock(table().mutex);
    table().objects.erase(handle);
    return object;
  }

  // Null if none passes the test.
  static std::shared_ptr<T> find(const std::function<bool(const T&)>& test) {
    const std::lock_guard lock(table().mutex);
    for (const auto& [handle, object] : table().objects) {
      if (test(*object)) return object;
    }
    return nullptr;
  }

 private:
  struct Table {
    std::mutex mutex;
    std::unordered_map<const void*, std::shared_ptr<T>> objects;
  };

  // Never destroyed, since other threads may be at work while the process exits.
  static Table& table() {
    static auto* const instance = new Table;
    return *instance;
  }
};

}  // namespace moraine::simulator
