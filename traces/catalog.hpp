// Holds each distinct definition once.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>
#include <utility>

#include "traces/definitions.hpp"

namespace ranktape {

class Catalog {
 public:
  template <class T>
  Ref<T> intern(T value) {
    return {intern_any(Definition(std::move(value)))};
  }
  Ref<Text> text(std::string value) { return intern(Text{std::move(value)}); }
  std::uint32_t intern_any(Definition definition);

  // The definition, or an empty one for a reference to none. It stays where it is.
  template <class T>
  const T& operator[](Ref<T> ref) const {
    static const T none{};
    return holds(ref) ? std::get<T>(at(ref.id)) : none;
  }

  template <class T>
  bool holds(Ref<T> ref) const {
    return ref && ref.id <= size() && std::holds_alternative<T>(at(ref.id));
  }

  const Definition& at(std::uint32_t id) const { return definitions_[id - 1]; }
  std::size_t size() const { return definitions_.size(); }

 private:
  std::deque<Definition> definitions_;
  std::unordered_map<std::string, std::uint32_t> ids_;  // by encoding
};

}  // namespace ranktape
