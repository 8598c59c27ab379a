// Under a framework, one line of the user's (`trainer.fit()`) stands for all that the job does. The
// framework's own frames then say what each rank was doing.
#pragma once

#include <string>

#include "check/evidence.hpp"

namespace ranktape {

// Whether the frame only passes a call on.
bool is_plumbing(const Frame& frame);

// The framework's function that `stack` entered where it parts from `rival`, such as
// "Trainer.evaluate". Empty unless they part inside a framework.
std::string step_apart(const Catalog& catalog, Ref<Stack> stack, Ref<Stack> rival);

// As add_site, with that step. Ranks at different steps get different sites.
void add_site_apart(Finding& finding, const Evidence& evidence, const CallView& call,
                    Ref<Stack> rival, std::string label, bool is_primary);

}  // namespace ranktape
