// From a stack to the line that a person wants to see.
#pragma once

#include <string>
#include <string_view>

#include "check/evidence.hpp"

namespace ranktape {

// Why a library made a call that the user's line does not show.
enum class Purpose : std::uint8_t {
  none,
  buffer_sync,
  bucket_rebuild,
  parameter_check,
  initial_broadcast,
  gradient_reduction,
};

Purpose purpose_of(const Catalog& catalog, Ref<Stack> stack);
std::string_view name_of(Purpose purpose);  // "DDP's buffer sync"; empty for none

// The innermost frame of the user's own code or, if there is none, the innermost frame.
const Frame& user_frame(const Catalog& catalog, Ref<Stack> stack);
// The same for two stacks that pass through the same lines of the user's code.
std::uint64_t user_path(const Catalog& catalog, Ref<Stack> stack);

// "train.py:61"; empty if the stack is.
std::string short_location(const Catalog& catalog, Ref<Stack> stack);

// Adds the stack's line to the finding, or the rank to a site that says the same.
void add_site(Finding& finding, const Evidence& evidence, const History& history, std::int32_t rank,
              Ref<Stack> stack, std::string label, bool is_primary);
void add_site(Finding& finding, const Evidence& evidence, const CallView& call, std::string label,
              bool is_primary);

// Adds the line of the rank's latest operation before that time, if it made any.
void add_last_call(Finding& finding, const Evidence& evidence, const History& history,
                   bool is_primary, std::uint64_t before_us = ~std::uint64_t{0});

// "Condition.wait (threading.py:327), called from train.py:31"
std::string outline(const Catalog& catalog, Ref<Stack> stack);

// "a, b and 3 more"
std::string name_some(const Catalog& catalog, const std::vector<Ref<Text>>& names,
                      std::size_t shown_max = 4);

// "broadcast of 330 float32 from rank 0, DDP's buffer sync"
std::string describe(const Catalog& catalog, const CallView& call);

}  // namespace ranktape
