// Reads a JSON text into the same tree as a pickle.
#pragma once

#include <memory>
#include <string_view>

#include "traces/import/tree.hpp"

namespace ranktape::imports {

class JsonReader {
 public:
  JsonReader();
  ~JsonReader();
  JsonReader(const JsonReader&) = delete;
  JsonReader& operator=(const JsonReader&) = delete;

  // The tree's texts are valid until the next reading. Throws FormatError.
  Value read(std::string_view text, Tree& tree);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ranktape::imports
