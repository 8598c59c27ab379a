// How the C API's functions turn their arguments into records.
#pragma once

#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/record/adapter_api.h"
#include "runtime/record/recorder.hpp"

namespace ranktape::adapter_api {

// Copying the arguments can throw, and no exception may cross into C.
template <class Action>
auto if_active(Action action) noexcept {
  using Value = decltype(action());
  try {
    if (recorder::is_active()) return action();
  } catch (const std::exception& error) {
    recorder::stop(error.what());
  }
  return Value();
}

template <class Make>
ranktape_ref define(Make make) noexcept {
  return if_active([&] { return recorder::intern_any(make()); });
}

template <class Make>
void append(Make make) noexcept {
  if_active([&] { recorder::append(make()); });
}

// For an event that introduces an object.
template <class Make>
std::uint32_t append_numbered(std::uint32_t number, Make make) noexcept {
  return if_active([&] { return recorder::append(make(number)) ? number : 0; });
}

inline std::string_view view_of(const char* text) { return text == nullptr ? "" : text; }

inline std::string string_of(const char* text) { return std::string(view_of(text)); }

inline Ref<Text> text_of(const char* text) { return recorder::intern(Text{string_of(text)}); }

template <class T>
std::span<const T> span_of(const T* items, std::size_t count) {
  return {items, items == nullptr ? 0 : count};
}

template <class T>
std::vector<T> vector_of(const T* items, std::size_t count) {
  const auto span = span_of(items, count);
  return {span.begin(), span.end()};
}

template <class T>
std::vector<Ref<T>> refs_of(const ranktape_ref* refs, std::size_t count) {
  std::vector<Ref<T>> result;
  for (const ranktape_ref ref : span_of(refs, count)) result.push_back({ref});
  return result;
}

}  // namespace ranktape::adapter_api
