// A file that a command writes whole or not at all, and never in place of someone's data.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <string_view>

namespace ranktape::cli {

class OutputFile {
 public:
  // "-" is standard output. A file that exists is replaced only if it is empty or begins with
  // `own_opening`, and without that, never. Throws InputError before any work is spent.
  explicit OutputFile(std::string path, std::string_view own_opening = {});

  void write(const std::function<void(std::ostream&)>& fill) const;

 private:
  void require_free() const;

  std::string path_;
  std::string_view own_opening_;
};

}  // namespace ranktape::cli
