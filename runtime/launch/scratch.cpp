#include "runtime/launch/scratch.hpp"

#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <system_error>

namespace ranktape {
namespace {

constexpr std::size_t kParentLengthMax = 70;

// From statfs(2): NFS, Lustre, GPFS, BeeGFS, Ceph, SMB, CIFS, SMB2, FUSE, 9P, AFS, PanFS, Weka.
constexpr std::array<std::uint32_t, 13> kNetworkFileSystems{
    0x6969,     0x0bd00bd0, 0x47504653, 0x19830326, 0x00c36400, 0x517b,    0xff534d42,
    0xfe534d42, 0x65735546, 0x01021997, 0x5346414f, 0xaad7aaea, 0x18031977};

}  // namespace

Scratch::Scratch() {
  const char* preferred = std::getenv("TMPDIR");
  for (const std::string parent : {preferred == nullptr ? "" : preferred, "/tmp", "/dev/shm"}) {
    if (!parent.starts_with('/') || parent.size() > kParentLengthMax ||
        parent.find_first_of(" :") != std::string::npos || is_on_network(parent)) {
      continue;
    }
    std::string pattern = parent + "/ranktape-XXXXXX";
    if (mkdtemp(pattern.data()) != nullptr) {
      path_ = pattern;
      return;
    }
  }
  throw std::system_error(errno, std::generic_category(),
                          "cannot make a folder in $TMPDIR, /tmp or /dev/shm");
}

Scratch::~Scratch() {
  std::error_code ignored;
  if (!is_kept_) std::filesystem::remove_all(path_, ignored);
}

bool is_on_network(const std::filesystem::path& folder) {
  struct statfs status {};
  return statfs(folder.c_str(), &status) == 0 &&
         std::count(kNetworkFileSystems.begin(), kNetworkFileSystems.end(),
                    static_cast<std::uint32_t>(status.f_type)) > 0;
}

}  // namespace ranktape
