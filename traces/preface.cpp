#include "traces/preface.hpp"

#include "traces/segment.hpp"

namespace ranktape {

Preface::Preface(std::string_view bytes) {
  for (Decoder all(bytes); !all.at_end();) {
    const auto record = all.get<std::string_view>();
    Decoder decoder(record);
    const auto kind = decoder.get<std::uint8_t>();
    if (kind == Process::kKind) {
      process_ = {record, kind, decoder.rest()};
    } else if (kind == segment::kRestatedKind) {
      const std::string_view event = decoder.rest();
      if (decoder.get<std::uint8_t>() == Identity::kKind) identity_ = event;
    } else if (kind < segment::kRestatedKind) {
      const auto id = decoder.get<std::uint32_t>();
      if (id != 0) definitions_.push_back({record, kind, decoder.rest(), id});
    }
  }
  std::ranges::stable_sort(definitions_, {}, &Entry::id);
}

std::optional<Process> Preface::process() const {
  if (process_.record.empty()) return std::nullopt;
  Process process;
  Decoder(process_.fields).get_fields(process);
  return process;
}

std::optional<Identity> Preface::restated_identity() const {
  if (identity_.empty()) return std::nullopt;
  return *decode_event(identity_, 0).as<Identity>();
}

}  // namespace ranktape
