#include "runtime/launch/sight/python_stack.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/launch/sight/python_code.hpp"

namespace ranktape {
namespace {

constexpr std::size_t kThreadsMax = 4096;
constexpr std::size_t kFramesMax = 2048;
// A chain that is read while it changes can join frames that never stood together, but will not
// do so in the same way this often.
constexpr std::size_t kAgreeingReads = 10;
constexpr int kTries = 4;

constexpr std::uint8_t kOwnedByGenerator = 1;
constexpr std::uint8_t kFirstOwnerWithoutCode = 3;  // these mark where C called the interpreter
constexpr Address kReferenceTags = 3;

struct Thread {
  Address state = 0;
  Address handle = 0;
  Address id = 0;
  bool has_frames = false;
};

struct Link {
  Address frame = 0;
  Address code = 0;
  Address instruction = 0;

  bool is_same_call(const Link& other) const { return frame == other.frame && code == other.code; }
};

using Chain = std::vector<Link>;  // outermost first

// Leaves in `chain` the calls that both share, up to the first that has moved on.
void keep_shared(Chain& chain, const Chain& other) {
  std::size_t count = 0;
  while (count < std::min(chain.size(), other.size()) && chain[count].is_same_call(other[count])) {
    ++count;
    if (chain[count - 1].instruction != other[count - 1].instruction) break;
  }
  chain.resize(count);
}

class Interpreter {
 public:
  Interpreter(const RemoteProcess& process, const PythonLayout& layout)
      : process_(process), layout_(layout) {}

  PythonStack stack(Address preferred_thread) const {
    const std::vector<Thread> all = threads();
    const Address state = choose(all, preferred_thread);
    Chain chain = steady_chain(state);
    std::vector<std::optional<Place>> places;
    for (const Link& link : chain) {
      places.push_back(read_place(process_, layout_, link.code, link.instruction));
    }
    keep_shared(chain, steady_chain(state));  // code that no longer runs may have been freed

    PythonStack stack;
    for (std::size_t index = chain.size(); index-- > 0;) {
      std::optional<Place>& place = places[index];
      // The innermost call has no line while it is being set up.
      if (place && (place->line > 0 || !stack.places.empty())) {
        stack.places.push_back(std::move(*place));
      }
    }
    expect_readable(!stack.places.empty());
    stack.has_one_thread = std::all_of(all.begin(), all.end(), [&](const Thread& thread) {
      return thread.state == state || is_idle_autograd(thread);
    });
    return stack;
  }

 private:
  std::vector<Thread> threads() const {
    const Address interpreter = process_.read(layout_.runtime + layout_.runtime_interpreters);
    // With several interpreters, a thread's stack is in pieces.
    expect_readable(process_.read(interpreter + layout_.interpreter_next) == 0);
    std::vector<Thread> found;
    for (Address state = process_.read(interpreter + layout_.interpreter_threads); state != 0;
         state = process_.read(state + layout_.thread_next)) {
      expect_readable(found.size() < kThreadsMax);
      found.push_back({state, process_.read(state + layout_.thread_handle),
                       layout_.minor > 10 ? process_.read(state + layout_.thread_id) : 0,
                       top_frame(state) != 0});
    }
    return found;
  }

  // Up to 3.12, the kernel's id may still be the parent's after a fork.
  bool is_main(const Thread& thread) const {
    if (layout_.minor > 12) return thread.id == static_cast<Address>(process_.pid());
    return thread.handle == process_.read(layout_.runtime + layout_.runtime_main_thread);
  }

  // PyTorch's backward threads keep their Python state between passes.
  bool is_idle_autograd(const Thread& thread) const {
    return !thread.has_frames && process_.proc_text("task/" + std::to_string(thread.id) + "/comm")
                                     .starts_with("pt_autograd_");
  }

  Address choose(const std::vector<Thread>& all, Address preferred_thread) const {
    std::vector<Address> preferred;
    std::vector<Address> main;
    for (const Thread& thread : all) {
      if (!thread.has_frames) continue;
      if (thread.handle == preferred_thread) preferred.push_back(thread.state);
      if (is_main(thread)) main.push_back(thread.state);
    }
    const std::vector<Address>& chosen = preferred.empty() ? main : preferred;
    expect_readable(chosen.size() == 1);
    return chosen.front();
  }

  Address top_frame(Address state) const {
    const Address top = process_.read(state + layout_.thread_frame);
    return top != 0 && layout_.c_frame_frame ? process_.read(top + *layout_.c_frame_frame) : top;
  }

  Chain read_chain(Address state) const {
    std::array<char, 256> bytes{};
    const Address size =
        sizeof(Address) + std::max({layout_.frame_caller, layout_.frame_code,
                                    layout_.frame_instruction, layout_.frame_owner});
    expect_readable(size <= bytes.size());
    const auto field = [&](Address offset) {
      Address value = 0;
      std::memcpy(&value, &bytes[offset], sizeof value);
      return value;
    };
    const bool is_old = layout_.minor == 10;
    Chain chain;
    std::uint8_t owner = 0;
    std::size_t count = 0;
    for (Address frame = top_frame(state); frame != 0; frame = field(layout_.frame_caller)) {
      expect_readable(++count <= kFramesMax);
      process_.read_into(bytes.data(), frame, size);
      owner = is_old ? 0 : static_cast<std::uint8_t>(bytes[layout_.frame_owner]);
      if (owner >= kFirstOwnerWithoutCode) continue;
      const Address instruction = field(layout_.frame_instruction);
      chain.push_back({frame, field(layout_.frame_code) & ~kReferenceTags,
                       is_old ? instruction & UINT32_MAX : instruction});
    }
    // A generator that has just yielded has no caller.
    expect_readable(!chain.empty() && owner != kOwnedByGenerator);
    std::reverse(chain.begin(), chain.end());
    return chain;
  }

  // What many reads agree on. A read that ends at another root than most was torn.
  Chain steady_chain(Address state) const {
    struct Candidate {
      Chain chain;
      std::size_t reads = 0;
    };
    std::vector<Candidate> candidates;
    for (std::size_t count = 0; count < 2 * kAgreeingReads; ++count) {
      Chain chain;
      try {
        chain = read_chain(state);
      } catch (const Unreadable&) {
        continue;
      }
      auto same = std::find_if(candidates.begin(), candidates.end(), [&](const Candidate& each) {
        return each.chain.front().is_same_call(chain.front());
      });
      if (same == candidates.end()) same = candidates.insert(same, {chain});
      keep_shared(same->chain, chain);
      if (++same->reads == kAgreeingReads) return same->chain;
    }
    throw Unreadable();
  }

  const RemoteProcess& process_;
  const PythonLayout& layout_;
};

}  // namespace

PythonStack read_python_stack(const RemoteProcess& process, const PythonLayout& layout,
                              Address preferred_thread) {
  for (int tries = 1;; ++tries) {
    try {
      return Interpreter(process, layout).stack(preferred_thread);
    } catch (const Unreadable&) {
      if (tries == kTries) throw;
    }
  }
}

}  // namespace ranktape
