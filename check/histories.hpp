// The histories of a job's processes, with what their launchers saw of them.
#pragma once

#include <deque>

#include "check/history.hpp"

namespace ranktape {

std::deque<History> histories_of(const Job& job, const Catalog& catalog);

}  // namespace ranktape
