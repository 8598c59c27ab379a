#pragma once

#include "traces/definitions.hpp"

namespace ranktape::recorder {

// For the calling thread's next spans; see ranktape_label.
void label_spans(Ref<Text> label, Ref<Stack> origin) noexcept;

}  // namespace ranktape::recorder
