// One process of a reproducer, as a C++ function.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "replay/gpu/script.hpp"
#include "replay/reproducer/helpers.hpp"

namespace ranktape::reproducer {

// "rank_0", or "ranks_0_to_3" for a process that drives several.
std::string function_name(const gpu::Script& script);

// The function's body. Its devices become the GPUs from `first_gpu` on. Adds the helpers that it
// calls. A process that `stalls` stays alive after its last call.
std::string write_process(const Catalog& catalog, const gpu::Script& script, std::int32_t first_gpu,
                          bool stalls, std::set<Helper>& helpers);

// How the function ends, after it has waited for its GPUs: as the process did, unless that was
// another process's doing.
Exit ending_of(const Catalog& catalog, const Worker& worker);

}  // namespace ranktape::reproducer
