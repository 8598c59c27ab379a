// The clauses of docs/semantics.md that the reference model can be made to ignore, one at a time.
// A clause is tested only by scenarios in which ignoring it changes the outcome.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace ranktape::model {

inline constexpr std::array kClauses = {"M1 function",
                                        "M1 root",
                                        "M1 reduction",
                                        "M1 datatype",
                                        "M1 count",
                                        "M2 peer",
                                        "M2 datatype",
                                        "M2 reduction",
                                        "M4",
                                        "M5",
                                        "M6",
                                        "M7",
                                        "M13",
                                        "M14 group",
                                        "M14 size",
                                        "M15 buffer",
                                        "M15 size",
                                        "M15 slots",
                                        "M16 from root",
                                        "M16 to root",
                                        "M17 peer",
                                        "M17 collective",
                                        "M18",
                                        "G1 nesting",
                                        "G1 threads",
                                        "G1 unmatched end",
                                        "G2",
                                        "G3",
                                        "G4",
                                        "G5",
                                        "G6",
                                        "G7",
                                        "G8 kinds",
                                        "G8 modes",
                                        "G9",
                                        "G10 slots",
                                        "G10 oldest first",
                                        "G10 collectives",
                                        "G11",
                                        "G12",
                                        "C1 blocking",
                                        "C1 background",
                                        "C2 everyone",
                                        "C2 key",
                                        "C3 survivors",
                                        "C3 abort",
                                        "C4 wait",
                                        "C4 twice",
                                        "C4 abort",
                                        "C4 connecting",
                                        "O1",
                                        "S1 order",
                                        "S1 legacy",
                                        "S2",
                                        "S3",
                                        "S4 stream",
                                        "S4 event",
                                        "S4 device",
                                        "S4 query",
                                        "S4 destroy",
                                        "S5 staged",
                                        "S5 complete",
                                        "S6 between hosts",
                                        "S6 pageable",
                                        "P9 wait",
                                        "P9 tags",
                                        "P9 larger buffer",
                                        "P9 any source",
                                        "P9 workers"};

// A name that is not among kClauses does not compile.
struct Clause {
  consteval Clause(const char* name) {
    while (std::string_view(kClauses.at(index)) != name) ++index;
  }

  std::size_t index = 0;
};

}  // namespace ranktape::model
