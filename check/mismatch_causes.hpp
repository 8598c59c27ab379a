// Causes of a mismatch that lie beside the calls. Each adds to the finding only where it applies.
#pragma once

#include "check/blame.hpp"
#include "check/mismatch_report.hpp"

namespace ranktape {

using CallFactions = std::vector<Faction<CallView>>;

void explain_wrong_group(const Evidence& evidence, const PairedCalls& paired,
                         const CallFactions& factions, Finding& finding);
void explain_metrics(const CallFactions& factions, Finding& finding);
void explain_buffers(const Evidence& evidence, const CallFactions& factions, Finding& finding);

}  // namespace ranktape
