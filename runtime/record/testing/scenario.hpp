// A test program is a set of scenarios. Its first argument names the one to run.
#pragma once

#include <cstdio>
#include <map>
#include <string>

namespace ranktape::scenario {

using Scenarios = std::map<std::string, void (*)()>;

inline Scenarios& all() {
  static Scenarios scenarios;
  return scenarios;
}

inline int run(int argc, char** argv) {
  if (argc < 2 || !all().contains(argv[1])) return 2;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  all()[argv[1]]();
  return 0;
}

inline void print(int result) { std::printf("= %d\n", result); }

}  // namespace ranktape::scenario

#define SCENARIO(name)                                                                 \
  void name();                                                                         \
  const bool name##_is_listed = ranktape::scenario::all().emplace(#name, name).second; \
  void name()
