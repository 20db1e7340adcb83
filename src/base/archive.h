#pragma once

#include <boost/pfr/core.hpp>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/error.h"

// Plain structs as bytes, for another process of the same build. Not a format to store.
namespace moraine::archive {

// A vector or a string.
template <typename T>
concept Sequence = requires(T sequence) { sequence.resize(0); };

template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <typename T>
concept Variant = requires(T variant) { variant.valueless_by_exception(); };

template <typename T>
void write(const T& value, std::vector<std::byte>& bytes) {
  const auto write_flat = [&bytes](auto values) {
    bytes.insert(bytes.end(), std::as_bytes(values).begin(), std::as_bytes(values).end());
  };
  if constexpr (std::is_trivially_copyable_v<T>) {
    write_flat(std::span(&value, 1));
  } else if constexpr (Sequence<T>) {
    write(value.size(), bytes);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      write_flat(std::span(value));
    } else {
      for (const auto& element : value) write(element, bytes);
    }
  } else if constexpr (Optional<T>) {
    write(value.has_value(), bytes);
    if (value) write(*value, bytes);
  } else if constexpr (Variant<T>) {
    write(value.index(), bytes);
    std::visit([&](const auto& held) { write(held, bytes); }, value);
  } else if constexpr (requires { typename T::mapped_type; }) {
    write(std::vector(value.begin(), value.end()), bytes);
  } else if constexpr (requires { typename T::first_type; }) {
    write(value.first, bytes);
    write(value.second, bytes);
  } else {
    boost::pfr::for_each_field(value, [&](const auto& field) { write(field, bytes); });
  }
}

// Takes what it reads off the front of `bytes`.
template <typename T>
void read(std::span<const std::byte>& bytes, T& value) {
  const auto read_flat = [&bytes](auto values) {
    if (bytes.size() < values.size_bytes()) throw Error("a message from another rank is cut short");
    if (!values.empty()) std::memcpy(static_cast<void*>(values.data()), bytes.data(), values.size_bytes());
    bytes = bytes.subspan(values.size_bytes());
  };
  const auto next = [&bytes]<typename Flat>(Flat flat) {
    read(bytes, flat);
    return flat;
  };
  if constexpr (std::is_trivially_copyable_v<T>) {
    read_flat(std::span(&value, 1));
  } else if constexpr (Sequence<T>) {
    value.resize(next(size_t()));
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      read_flat(std::span(value));
    } else {
      for (auto& element : value) read(bytes, element);
    }
  } else if constexpr (Optional<T>) {
    next(false) ? read(bytes, value.emplace()) : value.reset();
  } else if constexpr (Variant<T>) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>, size_t index) {
      ((index == kIndex ? read(bytes, value.template emplace<kIndex>()) : void()), ...);
    }(std::make_index_sequence<std::variant_size_v<T>>(), next(size_t()));
  } else if constexpr (requires { typename T::mapped_type; }) {
    const auto entries = next(std::vector<std::pair<typename T::key_type, typename T::mapped_type>>());
    value = T(entries.begin(), entries.end());
  } else if constexpr (requires { typename T::first_type; }) {
    read(bytes, value.first);
    read(bytes, value.second);
  } else {
    boost::pfr::for_each_field(value, [&](auto& field) { read(bytes, field); });
  }
}

void write_all(std::vector<std::byte>& bytes, const auto&... values) { (write(values, bytes), ...); }

void read_all(std::span<const std::byte>& bytes, auto&... values) { (read(bytes, values), ...); }

}  // namespace moraine::archive
