#include "runtime/launch/sight/remote_process.hpp"

#include <elf.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace ranktape {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kReadBytesMax = std::uint64_t{4} << 20U;
constexpr int kChainLengthMax = 1000;

struct Status {
  char state = '?';
  pid_t parent = 0;
};

Status status_of(const RemoteProcess& process) {
  const std::string line = process.proc_text("stat");
  Status status;
  std::istringstream(line.substr(line.rfind(')') + 1)) >> status.state >> status.parent;
  return status;
}

struct SymbolTables {
  Address bias = 0;
  Address symbols = 0;
  Address names = 0;
  Address hashes = 0;
};

// From memory, since the file may be deleted or replaced. Stripping leaves these tables.
SymbolTables symbol_tables(const RemoteProcess& process, Address base) {
  const auto header = process.read<Elf64_Ehdr>(base);
  expect_readable(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                  header.e_ident[EI_CLASS] == ELFCLASS64);
  SymbolTables tables;
  Elf64_Phdr dynamic{};
  for (Address index = 0; index < header.e_phnum; ++index) {
    const auto part = process.read<Elf64_Phdr>(base + header.e_phoff + index * sizeof(Elf64_Phdr));
    if (part.p_type == PT_LOAD && part.p_offset == 0) tables.bias = base - part.p_vaddr;
    if (part.p_type == PT_DYNAMIC) dynamic = part;
  }
  for (Address index = 0; index < kChainLengthMax; ++index) {
    const auto entry =
        process.read<Elf64_Dyn>(tables.bias + dynamic.p_vaddr + index * sizeof(Elf64_Dyn));
    if (entry.d_tag == DT_NULL) break;
    // Some loaders have added the bias, and some have not.
    const Address address = entry.d_un.d_ptr + (entry.d_un.d_ptr < base ? tables.bias : 0);
    if (entry.d_tag == DT_SYMTAB) tables.symbols = address;
    if (entry.d_tag == DT_STRTAB) tables.names = address;
    if (entry.d_tag == DT_GNU_HASH) tables.hashes = address;
  }
  return tables;
}

}  // namespace

std::string RemoteProcess::proc_path(std::string_view name) const {
  return "/proc/" + std::to_string(pid_) + "/" + std::string(name);
}

std::string RemoteProcess::proc_text(std::string_view name) const {
  std::ostringstream text;
  text << std::ifstream(proc_path(name)).rdbuf();
  return text.str();
}

std::string RemoteProcess::proc_link(std::string_view name) const {
  std::error_code ignored;
  return fs::read_symlink(proc_path(name), ignored);
}

std::string RemoteProcess::root() const {
  const std::string mounts = proc_link("ns/mnt");
  const bool are_ours = mounts.empty() || mounts == RemoteProcess(getpid()).proc_link("ns/mnt");
  return are_ours ? "" : proc_path("root");
}

bool RemoteProcess::descends_from(pid_t ancestor) const {
  pid_t pid = pid_;
  for (int count = 0; count < kChainLengthMax && pid > 0; ++count) {
    pid = status_of(RemoteProcess(pid)).parent;
    if (pid == ancestor) return true;
  }
  return false;
}

Activity RemoteProcess::activity() const {
  switch (status_of(*this).state) {
    case 'R': return Activity::running;
    case 'S': return Activity::sleeping;
    case 'D': return Activity::in_disk_wait;
    case 'T':
    case 't': return Activity::stopped;
    default: return Activity::unknown;
  }
}

bool RemoteProcess::is_known_childless() const {
  std::error_code error;
  for (fs::directory_iterator at(proc_path("task"), error), end; !error && at != end;
       at.increment(error)) {
    std::ifstream children(at->path() / "children");  // not every kernel has this file
    if (!children || children.peek() != EOF) return false;
  }
  return !error;
}

const std::vector<Mapping>& RemoteProcess::mappings() {
  if (!mappings_.empty()) return mappings_;
  std::istringstream lines(proc_text("maps"));
  for (std::string line; std::getline(lines, line);) {
    Mapping mapping;
    int path_at = 0;
    std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %*s %n", &mapping.begin,
                &mapping.end, &mapping.offset, &path_at);
    if (path_at == 0) continue;
    mapping.path = line.substr(path_at);
    mappings_.push_back(std::move(mapping));
  }
  return mappings_;
}

Address RemoteProcess::find_symbol(std::string_view file_prefix, std::string_view symbol) {
  for (const Mapping& mapping : mappings()) {
    if (mapping.offset != 0 || !mapping.name().starts_with(file_prefix)) continue;
    try {
      if (const Address address = find_symbol_at(mapping.begin, symbol)) return address;
    } catch (const Unreadable&) {
      continue;  // the file is mapped, but not as a program or a library
    }
  }
  return 0;
}

Address RemoteProcess::find_symbol_at(Address base, std::string_view symbol) const {
  struct HashHeader {
    std::uint32_t bucket_count, first_symbol, filter_words, filter_shift;
  };
  constexpr Address kWord = sizeof(std::uint32_t);
  const SymbolTables tables = symbol_tables(*this, base);
  const auto header = read<HashHeader>(tables.hashes);
  expect_readable(header.bucket_count > 0);
  const Address buckets = tables.hashes + sizeof header + header.filter_words * sizeof(Address);
  const Address chains = buckets + header.bucket_count * kWord;

  std::uint32_t hash = 5381;
  for (const unsigned char character : symbol) hash = hash * 33 + character;
  Address index = read<std::uint32_t>(buckets + hash % header.bucket_count * kWord);
  if (index == 0 || index < header.first_symbol) return 0;
  for (int count = 0; count < kChainLengthMax; ++count, ++index) {
    const auto link = read<std::uint32_t>(chains + (index - header.first_symbol) * kWord);
    if ((link | 1U) == (hash | 1U)) {
      const auto entry = read<Elf64_Sym>(tables.symbols + index * sizeof(Elf64_Sym));
      const std::string name = read_bytes(tables.names + entry.st_name, symbol.size() + 1);
      if (name == std::string(symbol) + '\0' && entry.st_shndx != SHN_UNDEF) {
        return tables.bias + entry.st_value;
      }
    }
    if ((link & 1U) != 0) break;
  }
  return 0;
}

void RemoteProcess::read_into(void* to, Address from, std::size_t bytes) const {
  const iovec local{to, bytes};
  const iovec remote{reinterpret_cast<void*>(from), bytes};
  expect_readable(process_vm_readv(pid_, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes));
}

std::string RemoteProcess::read_bytes(Address from, std::uint64_t bytes) const {
  expect_readable(bytes <= kReadBytesMax);
  std::string text(bytes, '\0');
  read_into(text.data(), from, bytes);
  return text;
}

}  // namespace ranktape
