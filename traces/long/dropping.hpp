// Gives up a tape's oldest segment, such that the rest can still be checked.
#pragma once

#include <filesystem>

namespace ranktape {

// Adds the lasting events of `segment`, and a count of its others, to the tape's `abridged`
// segment, which it makes if need be. Then it removes `segment`. Returns false, having changed
// nothing, if either is damaged or they do not join. Throws if it cannot read or write.
bool drop_segment(const std::filesystem::path& segment, const std::filesystem::path& abridged);

}  // namespace ranktape
