#include "runtime/launch/installation.hpp"

namespace ranktape {

Installation find_installation() {
  const std::filesystem::path command = std::filesystem::canonical("/proc/self/exe");
  const std::filesystem::path prefix = command.parent_path().parent_path();
  const std::filesystem::path libraries = prefix / RANKTAPE_PARTS_DIR;
  // CMake puts the package inside the prefix, and the wheel has the prefix inside the package.
  const bool is_wheel = prefix.filename() == "_built";
  return {command, libraries, is_wheel ? prefix.parent_path() : libraries / "python/ranktape"};
}

}  // namespace ranktape
