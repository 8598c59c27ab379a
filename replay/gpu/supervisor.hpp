// Starts a task's processes, and watches them together with the other tasks. It never touches CUDA,
// so that it can fork (I11) and can end a hung rank.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "replay/gpu/crew.hpp"
#include "replay/gpu/plan.hpp"
#include "replay/gpu/seating.hpp"

namespace ranktape::gpu {

// Where a process stood when its run ended.
struct Standing {
  bool has_started = false;
  bool has_finished = false;
  std::string failure;                    // empty unless it has died
  std::uint64_t calls = 0;                // that its host has got to
  std::vector<std::uint64_t> unfinished;  // steps that its host has got to
  std::uint64_t gates_passed = 0;
  std::uint64_t gates_holding = 0;
  std::vector<std::uint64_t> gates_expired;  // by the steps that they came before
  // From its tally, if it has finished.
  std::uint64_t digest = 0;
  std::uint64_t wrong_elements = 0;
  std::uint64_t first_wrong_step = 0;
  std::uint64_t first_wrong_element = 0;
  bool was_overtaken = false;  // see ProcessBoard
  bool reuses_memory = false;
  RANKTAPE_FIELDS(has_started, has_finished, failure, calls, unfinished, gates_passed,
                  gates_holding, gates_expired, digest, wrong_elements, first_wrong_step,
                  first_wrong_element, was_overtaken, reuses_memory)
};

struct Run {
  enum class Ending : std::uint8_t { finished, hung, failed, never_started };

  Ending ending = Ending::finished;
  std::vector<Standing> processes;  // only the crew's leader gets them
};

// Call it before this process has used CUDA. It leaves no process behind.
Run supervise(const Trial& trial, const Seating& seating, Crew& crew);

}  // namespace ranktape::gpu
