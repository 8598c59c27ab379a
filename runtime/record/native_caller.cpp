#include "runtime/record/native_caller.hpp"

#include <backtrace.h>
#include <cxxabi.h>
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "runtime/record/lifetimes.hpp"
#include "runtime/record/modules.hpp"

namespace ranktape::hooks {
namespace {

constexpr const char* kExecutable = "/proc/self/exe";

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
using MallocedText = std::unique_ptr<char, void (*)(void*)>;

struct Callers {
  std::mutex mutex;
  std::unordered_map<const void*, Ref<Stack>> stacks;
  // By module, since a state does not know what was loaded after it. Null: no debug information.
  std::unordered_map<std::uintptr_t, backtrace_state*> symbolisers;
};

File open_file(const std::string& path) { return {std::fopen(path.c_str(), "re"), std::fclose}; }

std::string absolute(const char* path) {
  const MallocedText resolved(realpath(path, nullptr), std::free);
  return resolved ? resolved.get() : path;
}

// libbacktrace leaves a path such as "src/main.cpp" relative to the folder that the compiler ran
// in, and does not name that folder. It is usually one above the module, or the current one.
std::string find_source(const char* path, std::string_view module_path) {
  if (*path == '/') return absolute(path);
  for (auto end = module_path.rfind('/'); end != std::string_view::npos;
       end = module_path.rfind('/')) {
    module_path = module_path.substr(0, end);
    const std::string candidate = std::string(module_path) + "/" + path;
    if (access(candidate.c_str(), F_OK) == 0) return absolute(candidate.c_str());
  }
  return absolute(path);
}

std::string demangled(const char* symbol) {
  if (symbol == nullptr) return "";
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;
  const MallocedText name(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

bool is_installed(std::string_view path) {
  return path.starts_with("/usr/lib") || path.starts_with("/usr/include/") ||
         path.find("/site-packages/") != std::string_view::npos ||
         path.find("/dist-packages/") != std::string_view::npos;
}

template <class T>
bool read_at(const File& file, std::uint64_t offset, T& value) {
  return pread(fileno(file.get()), &value, sizeof(value), static_cast<off_t>(offset)) > 0;
}

// libbacktrace reads the symbols of every loaded module, so it is started only if it can help.
bool has_debug_information(const std::string& path) {
  const File file = open_file(path);
  Elf64_Ehdr header{};
  Elf64_Shdr names{};
  const auto section_at = [&](std::size_t index) { return header.e_shoff + index * sizeof(names); };
  if (!file || !read_at(file, 0, header) || !read_at(file, section_at(header.e_shstrndx), names)) {
    return false;
  }
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    Elf64_Shdr section{};
    std::array<char, 16> name{};
    if (!read_at(file, section_at(index), section)) return false;
    if (!read_at(file, names.sh_offset + section.sh_name, name)) return false;
    name.back() = '\0';
    const std::string_view text = name.data();
    if (text == ".debug_line" || text == ".gnu_debuglink") return true;
  }
  return false;
}

void ignore_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

backtrace_state* symboliser_for(const Module& module, const std::string& path) {
  auto& callers = per_process<Callers>();
  const std::lock_guard lock(callers.mutex);
  const auto [entry, is_new] = callers.symbolisers.try_emplace(module.begin);
  if (is_new && !is_installed(path) && !module.is_named("libtorch") && !module.is_named("libc10") &&
      has_debug_information(path)) {
    entry->second = backtrace_create_state(kExecutable, /*threaded=*/1, ignore_error, nullptr);
  }
  return entry->second;
}

std::string source_line(const std::string& path, std::uint32_t number) {
  constexpr std::size_t kMaxLength = 1000;
  const File file = open_file(path);
  std::string text;
  for (std::uint32_t line = 1; file && line <= number && text.size() < kMaxLength;) {
    const int character = std::fgetc(file.get());
    if (character == EOF) break;
    if (character == '\n') {
      ++line;
    } else if (line == number && character != '\r') {
      text.push_back(static_cast<char>(character));
    }
  }
  return text;
}

struct Location {
  std::array<char, PATH_MAX> file{};
  int line = 0;
  const char* function = nullptr;
};

Location locate(backtrace_state* state, const void* address) {
  Location location;
  const auto take_innermost = [](void* data, std::uintptr_t, const char* file, int line,
                                 const char* function) {
    auto& found = *static_cast<Location*>(data);
    if (file == nullptr) return 0;
    std::snprintf(found.file.data(), found.file.size(), "%s", file);
    found.line = line;
    found.function = function;
    return 1;
  };
  backtrace_pcinfo(state, reinterpret_cast<std::uintptr_t>(address), take_innermost, ignore_error,
                   &location);
  return location;
}

Frame describe(const void* address) {
  const auto module = module_at(address);
  if (!module) return {};
  Frame frame{.file = absolute(*module->path == '\0' ? kExecutable : module->path)};
  backtrace_state* state = symboliser_for(*module, frame.file);
  const Location location = state != nullptr ? locate(state, address) : Location{};
  if (location.line > 0) {
    frame.file = find_source(location.file.data(), frame.file);
    frame.line = static_cast<std::uint32_t>(location.line);
    frame.function = demangled(location.function);
    frame.is_user = !is_installed(frame.file);
    if (frame.is_user) frame.source = source_line(frame.file, frame.line);
  } else if (Dl_info info{}; dladdr(address, &info) != 0) {
    frame.function = demangled(info.dli_sname);
  }
  return frame;
}

[[gnu::noinline]] Ref<Stack> stack_at(const void* return_address) {
  auto& callers = per_process<Callers>();
  std::unique_lock lock(callers.mutex);
  if (const auto known = callers.stacks.find(return_address); known != callers.stacks.end()) {
    return known->second;
  }
  lock.unlock();
  // The return address may belong to the next line; the byte before it is in the call.
  const Ref<Frame> frame = recorder::intern(describe(static_cast<const char*>(return_address) - 1));
  const Ref<Stack> stack = recorder::intern(Stack{{frame}});
  lock.lock();
  callers.stacks.emplace(return_address, stack);
  return stack;
}

struct RecentCaller {
  const void* return_address = nullptr;
  Ref<Stack> stack;
};
constinit thread_local std::array<RecentCaller, 31> recent_callers;

}  // namespace

Ref<Stack> native_caller(const void* return_address) {
  if (recorder::is_in_span()) return {};
  RecentCaller& recent =
      recent_callers[reinterpret_cast<std::uintptr_t>(return_address) % recent_callers.size()];
  if (recent.return_address != return_address) recent = {return_address, stack_at(return_address)};
  return recent.stack;
}

}  // namespace ranktape::hooks
