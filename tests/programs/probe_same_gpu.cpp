// Asks whether two ranks of one host may share a GPU (O1).
#include "tests/programs/probe.hpp"

int main() {
  const auto ask = [](probe::Rank& rank) {
    ncclComm_t comm = nullptr;
    rank.answer("O1.init", ncclCommInitRank(&comm, rank.size, rank.agree_on_id(), rank.index));
    rank.meet();
  };
  return probe::run_ranks(2, ask, probe::Hosts::the_same);
}
