#include "traces/codec.hpp"

namespace ranktape {

void encode_event(const Event& event, std::uint64_t previous_us, std::string& out) {
  Encoder encoder(out);
  std::visit(
      [&](const auto& body) {
        encoder.put(body.kKind);
        encoder.put(event.thread);
        encoder.put(static_cast<std::int64_t>(event.time_us - previous_us));
        encoder.put_fields(body);
      },
      event.body);
}

Event decode_event(std::string_view bytes, std::uint64_t previous_us) {
  Decoder decoder(bytes);
  const auto kind = decoder.get<std::uint8_t>();
  Event event;
  decoder.get(event.thread);
  event.time_us = previous_us + static_cast<std::uint64_t>(decoder.get<std::int64_t>());
  decode_kind(kind, decoder, event.body);
  return event;
}

}  // namespace ranktape
