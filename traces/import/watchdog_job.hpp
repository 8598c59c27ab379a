// A job of which only the watchdog's lines tell.
#pragma once

#include <vector>

#include "traces/import/log.hpp"
#include "traces/import/model.hpp"

namespace ranktape::imports {

// `world_size` is the least that the logs allow. Throws FormatError.
JobRecord assemble_alarms(const std::vector<Alarm>& alarms, std::int32_t world_size,
                          const Catalog& catalog);

}  // namespace ranktape::imports
