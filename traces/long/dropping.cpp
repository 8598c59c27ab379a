#include "traces/long/dropping.hpp"

#include "traces/long/abridger.hpp"
#include "traces/segment_file.hpp"

namespace ranktape {

namespace fs = std::filesystem;

bool drop_segment(const fs::path& segment, const fs::path& abridged) {
  Abridger abridger;
  const SegmentContents oldest = read_segment(segment);
  try {
    if (fs::exists(abridged)) {
      const SegmentContents earlier = read_segment(abridged);
      if (!earlier.damage.empty() || earlier.header.tape != oldest.header.tape) return false;
      abridger.add(earlier.columns, true);
    }
    if (!oldest.damage.empty() || oldest.header.first_event != abridger.events_read()) return false;
    abridger.add(oldest.columns, false);
  } catch (const DecodeError&) {
    return false;
  }
  segment::Header header = oldest.header;
  header.form = kAbridgedForm;
  header.first_event = 0;
  // Readers pass by a segment that the abridged one stands for, so no moment shows a gap.
  replace_file(abridged, pack_segment(header, abridger.finish(true)));
  fs::remove(segment);
  return true;
}

}  // namespace ranktape
