// Random scenarios that shrink.
#pragma once

#include <rapidcheck/Gen.h>

#include <cstdint>

#include "properties/model/author.hpp"
#include "properties/model/scenario.hpp"

namespace ranktape::model {

rc::Shrinkable<Scenario> shrinkable(Scenario scenario);
rc::Gen<Scenario> scenarios(Shape shape);

// Any 64 bits. They do not shrink.
rc::Gen<std::uint64_t> seeds();

}  // namespace ranktape::model
