#include "runtime/launch/sight/native_stack.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "runtime/launch/sight/place.hpp"

namespace ranktape {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFramesMax = 256;

template <class T>
using Malloced = std::unique_ptr<T, void (*)(void*)>;

std::string demangled(const char* symbol) {
  if (symbol == nullptr) return "";
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;
  const Malloced<char> name(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

// As for call sites, in runtime/record/native_caller.cpp.
bool is_installed(std::string_view path) {
  return path.starts_with("/usr/lib") || path.starts_with("/usr/include/") ||
         path.find("/site-packages/") != std::string_view::npos ||
         path.find("/dist-packages/") != std::string_view::npos;
}

const char* text_of(Dwarf_Die* entry, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

Dwarf_Word number_of(Dwarf_Die* entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) == 0 ? number : 0;
}

// The functions and blocks around an address, innermost first, with inlined ones among them.
std::vector<Dwarf_Die> scopes_at(Dwarf_Die* unit, Address address) {
  Dwarf_Die* found = nullptr;
  int count = dwarf_getscopes(unit, address, &found);
  const Malloced<Dwarf_Die> as_written(found, std::free);
  if (count <= 0) return {};
  found = nullptr;
  count = dwarf_getscopes_die(as_written.get(), &found);
  const Malloced<Dwarf_Die> as_inlined(found, std::free);
  return {found, found + std::max(count, 0)};
}

// Nothing without debug information.
std::vector<Frame> frames_in_source(Dwfl_Module* module, Address address) {
  Address bias = 0;
  Dwarf_Die* unit = dwfl_module_addrdie(module, address, &bias);
  Dwarf_Files* files = nullptr;
  if (unit == nullptr || dwarf_getsrcfiles(unit, &files, nullptr) != 0) return {};
  Dwarf_Line* row = dwarf_getsrc_die(unit, address - bias);
  const char* file = dwarf_linesrc(row, nullptr, nullptr);
  const char* folder = text_of(unit, DW_AT_comp_dir);
  int line = 0;
  dwarf_lineno(row, &line);

  std::vector<Frame> frames;
  for (Dwarf_Die& scope : scopes_at(unit, address - bias)) {
    const int tag = dwarf_tag(&scope);
    if (tag != DW_TAG_subprogram && tag != DW_TAG_inlined_subroutine) continue;
    if (file == nullptr || line <= 0) break;
    const fs::path given = fs::path(folder != nullptr ? folder : "") / file;
    std::error_code error;
    const fs::path resolved = fs::canonical(given, error);
    const fs::path path = error ? given.lexically_normal() : resolved;
    const char* symbol = text_of(&scope, DW_AT_linkage_name);
    frames.push_back({.file = path,
                      .line = static_cast<std::uint32_t>(line),
                      .function = demangled(symbol != nullptr ? symbol : dwarf_diename(&scope)),
                      .is_user = path.is_absolute() && !is_installed(path.string())});
    if (tag == DW_TAG_subprogram) break;
    file = dwarf_filesrc(files, number_of(&scope, DW_AT_call_file), nullptr, nullptr);
    line = static_cast<int>(number_of(&scope, DW_AT_call_line));
  }
  return frames;
}

class Unwinder {
 public:
  Unwinder(const RemoteProcess& process, const NativeThread& thread)
      : thread_(thread), root_(process.root()), registers_(thread.registers) {
    expect_readable(session_ != nullptr);
    report_modules();
    expect_readable(dwfl_attach_state(session_.get(), nullptr, kThreadId, &kThread, this));
  }

  std::vector<Frame> frames() {
    if (!walk() && !calls_.empty() && !registers_.contains(NativeThread::kFramePointer)) {
      if (const auto pointer = find_frame_pointer(calls_.back())) {
        const std::vector<Address> certain = calls_;
        registers_[NativeThread::kFramePointer] = *pointer;
        if (!walk()) calls_ = certain;
      }
    }
    std::vector<Frame> frames;
    for (const Address address : calls_) {
      Dwfl_Module* module = dwfl_addrmodule(session_.get(), address);
      const fs::path path =
          dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
      if (path.filename().string().starts_with("libranktape_")) continue;
      std::vector<Frame> found;
      if (!is_installed(path.string())) found = frames_in_source(module, address);
      if (found.empty()) {
        found = {{.file = path, .function = demangled(function_at(address).name)}};
      }
      frames.insert(frames.end(), found.begin(), found.end());
    }
    return frames;
  }

 private:
  static constexpr pid_t kThreadId = 1;  // libdw gets no real one, and so cannot touch the process

  struct Function {
    const char* name = nullptr;
    Address begin = 0;
  };

  void report_modules() {
    const std::vector<Mapping>& all = thread_.mappings;
    for (auto first = all.begin(); first != all.end(); ++first) {
      if (first->offset != 0 || !first->path.starts_with('/')) continue;
      if (first != all.begin() && std::prev(first)->path == first->path) continue;
      auto last = first;
      while (std::next(last) != all.end() && std::next(last)->path == first->path) ++last;
      Dwfl_Module* module =
          dwfl_report_module(session_.get(), first->path.c_str(), first->begin, last->end);
      expect_readable(module != nullptr);
      void** data = nullptr;
      dwfl_module_info(module, &data, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
      *data = this;
    }
    dwfl_report_end(session_.get(), nullptr, nullptr);
  }

  // False if it ended before the outermost frame.
  bool walk() {
    calls_.clear();
    const auto take = [](Dwfl_Frame* frame, void* data) -> int {
      auto& self = *static_cast<Unwinder*>(data);
      Address address = 0;
      bool is_interrupted = false;
      if (!dwfl_frame_pc(frame, &address, &is_interrupted)) return DWARF_CB_ABORT;
      if (!is_interrupted) --address;  // a return address may belong to the next line
      Dwfl_Module* module = dwfl_addrmodule(self.session_.get(), address);
      if (module == nullptr) return DWARF_CB_ABORT;
      self.calls_.push_back(address);
      return self.calls_.size() < kFramesMax && has_unwind_rule(module, address) ? DWARF_CB_OK
                                                                                 : DWARF_CB_ABORT;
    };
    const int result = dwfl_getthread_frames(session_.get(), kThreadId, take, this);
    return result == 0 && !calls_.empty() && is_outermost(calls_.back());
  }

  static Malloced<Dwarf_Frame> unwind_rule(Dwfl_Module* module, Address address) {
    Address bias = 0;
    Dwarf_Frame* rule = nullptr;
    if (Dwarf_CFI* table = dwfl_module_eh_cfi(module, &bias)) {
      dwarf_cfi_addrframe(table, address - bias, &rule);
    }
    return {rule, std::free};
  }

  // Without one, libdw would guess.
  static bool has_unwind_rule(Dwfl_Module* module, Address address) {
    return unwind_rule(module, address) != nullptr;
  }

  // Its rule says that it has no return address.
  bool is_outermost(Address address) const {
    const auto rule = unwind_rule(dwfl_addrmodule(session_.get(), address), address);
    Dwarf_Op room[3];
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    return dwarf_frame_register(rule.get(), NativeThread::kInstructionPointer, room, &steps,
                                &count) == 0 &&
           count == 0 && steps != nullptr;
  }

  Function function_at(Address address) const {
    GElf_Off offset = 0;
    GElf_Sym symbol{};
    const char* name = dwfl_module_addrinfo(dwfl_addrmodule(session_.get(), address), address,
                                            &offset, &symbol, nullptr, nullptr, nullptr);
    return name != nullptr && offset < symbol.st_size ? Function{name, address - offset}
                                                      : Function{};
  }

  // The kernel does not give a waiting thread's frame pointer, which unoptimised code needs. It
  // points just below the return address, if exactly one on the stack follows a call of this
  // function.
  std::optional<Address> find_frame_pointer(Address address) const {
    const Address function = function_at(address).begin;
    if (function == 0) return std::nullopt;
    Dwfl_Module* module = dwfl_addrmodule(session_.get(), function);
    std::vector<Address> found;
    for (Address slot = thread_.stack_begin; const auto word = stack_word(slot);
         slot += sizeof slot) {
      if (dwfl_addrmodule(session_.get(), *word) == module &&
          callee_before(module, *word) == function) {
        found.push_back(slot - sizeof slot);
      }
    }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
  }

  // The target of the direct call that ends at this address; else 0.
  static Address callee_before(Dwfl_Module* module, Address return_address) {
    constexpr unsigned char kCall = 0xe8;
    constexpr Address kCallBytes = 5;
    Address offset = return_address - kCallBytes;
    Address bias = 0;
    if (!has_unwind_rule(module, offset)) return 0;
    const Elf_Data* code =
        elf_rawdata(dwfl_module_address_section(module, &offset, &bias), nullptr);
    if (code == nullptr || code->d_buf == nullptr || offset + kCallBytes > code->d_size) return 0;
    const unsigned char* bytes = static_cast<const unsigned char*>(code->d_buf) + offset;
    std::int32_t distance = 0;
    std::memcpy(&distance, bytes + 1, sizeof distance);
    return bytes[0] == kCall ? return_address + distance : 0;
  }

  std::optional<Address> stack_word(Address address) const {
    const Address offset = address - thread_.stack_begin;
    Address word = 0;
    if (offset > thread_.stack.size() || thread_.stack.size() - offset < sizeof word) return {};
    std::memcpy(&word, &thread_.stack[offset], sizeof word);
    return word;
  }

  static int open_module(Dwfl_Module* /*module*/, void** self, const char* path, Address /*base*/,
                         char** /*name*/, Elf** contents) {
    const int file = open_regular_file(static_cast<Unwinder*>(*self)->root_ + path);
    // Not mapped: a file that is cut meanwhile would end us with SIGBUS.
    if (file >= 0) *contents = elf_begin(file, ELF_C_READ, nullptr);
    return file;
  }

  static bool read_word(Dwfl* /*session*/, Address address, Dwarf_Word* result, void* self) {
    const auto word = static_cast<Unwinder*>(self)->stack_word(address);
    *result = word.value_or(0);
    return word.has_value();
  }

  static bool give_registers(Dwfl_Thread* thread, void* self) {
    for (const auto& [number, value] : static_cast<Unwinder*>(self)->registers_) {
      if (!dwfl_thread_state_registers(thread, number, 1, &value)) return false;
    }
    return true;
  }

  static pid_t next_thread(Dwfl* /*session*/, void* self, void** thread) {
    return std::exchange(*thread, self) == nullptr ? kThreadId : 0;
  }

  // The standard search for separate debug files may ask servers.
  static constexpr Dwfl_Callbacks kFiles{.find_elf = open_module,
                                         .find_debuginfo = [](auto...) { return -1; }};
  static constexpr Dwfl_Thread_Callbacks kThread{.next_thread = next_thread,
                                                 .memory_read = read_word,
                                                 .set_initial_registers = give_registers};

  const NativeThread& thread_;
  std::string root_;
  std::map<int, Address> registers_;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{dwfl_begin(&kFiles), dwfl_end};
  std::vector<Address> calls_;  // an address within each frame's current instruction
};

}  // namespace

std::vector<Frame> unwind(const RemoteProcess& process, const NativeThread& thread) {
  return Unwinder(process, thread).frames();
}

}  // namespace ranktape
