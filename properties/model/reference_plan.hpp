// The reference model's reading of what each instruction has its host do, and of what goes into
// the streams.
#pragma once

#include <optional>
#include <vector>

#include "properties/model/reference_pairing.hpp"
#include "properties/model/scenario.hpp"

namespace ranktape::model {

// C4: a wait inside NCCL ends when a communicator that it is for is aborted.
struct LibraryWait {
  std::vector<Site> users;   // calls on those communicators
  std::vector<Site> issues;  // calls that other hosts must have made
  std::vector<int> items;    // that must be done
};

// Something that takes its turn in streams.
struct Item {
  Site site;
  int rank = 0;
  std::vector<int> streams;
  bool is_work = false;      // a computation or a copy, and no mere marker
  Kernel calls;              // of an NCCL kernel
  std::vector<int> follows;  // items that must be done before it begins
  std::vector<LibraryWait> waits;
};

// The least that a host can do. It waits for the first four, and then does the rest.
struct Action {
  std::vector<int> awaits_items;
  LibraryWait awaits_library;
  std::optional<Site> awaits_completion;
  bool awaits_timeout = false;

  std::vector<Site> issues;
  std::optional<int> enqueues;

  int line = 0;
};

struct Plan {
  std::vector<std::vector<Action>> actions;  // by host
  std::vector<Item> items;                   // each host's are in the order of their issue
};

Plan plan_of(const Scenario& scenario, const Pairing& pairing);

}  // namespace ranktape::model
