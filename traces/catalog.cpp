#include "traces/catalog.hpp"

#include "traces/codec.hpp"

namespace ranktape {

std::uint32_t Catalog::intern_any(Definition definition) {
  std::string key;
  std::visit(
      [&](const auto& value) {
        Encoder encoder(key);
        encoder.put(value.kKind);
        encoder.put_fields(value);
      },
      definition);
  if (const auto known = ids_.find(key); known != ids_.end()) return known->second;
  definitions_.push_back(std::move(definition));
  return ids_.emplace(std::move(key), definitions_.size()).first->second;
}

}  // namespace ranktape
