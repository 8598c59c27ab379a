#include <malloc.h>

#include <CLI/CLI.hpp>
#include <array>
#include <csignal>
#include <iostream>
#include <map>

#include "check/words.hpp"
#include "cli/command.hpp"
#include "cli/mistyped.hpp"
#include "traces/progress_meter.hpp"

namespace ranktape::cli {
namespace {

struct Command {
  const char* name;
  const char* summary;
  Action (*add)(CLI::App&);
};

constexpr std::array kCommands{
    Command{"record", "Run a job, record its calls and check them", add_record},
    Command{"sim", "Run a job on virtual GPUs, record its calls and check them", add_sim},
    Command{"check", "Say where a trace's ranks first disagreed, and why", add_check},
    Command{"watch", "Follow a running job's trace from outside, and report its fault", add_watch},
    Command{"show", "Print the ranks' calls side by side", add_show},
    Command{"report", "Write the findings and the calls as one HTML page", add_report},
    Command{"diff", "Say where two runs of one job first part", add_diff},
    Command{"replay", "Run a trace again, on the simulated machine or on GPUs", add_replay},
    Command{"shrink", "Cut a trace down to the ranks and calls that its finding needs", add_shrink},
    Command{"export", "Write a trace for Perfetto, as JSON Lines, or as a program", add_export},
    Command{"generate", "Write the tapes of a made-up job, with a known fault or none",
            add_generate},
    Command{"explain", "Describe a finding's code: its causes, and what to do", add_explain},
    Command{"doctor", "Say what will work on this machine, and how to mend the rest", add_doctor},
};

int run(int count, char** arguments) {
  CLI::App app("Records, checks and replays the collectives of multi-GPU jobs.", "ranktape");
  app.set_version_flag("--version", "ranktape " RANKTAPE_VERSION);
  app.require_subcommand(0, 1);
  app.footer("Example:\n  ranktape sim --gpus 4 -- torchrun --nproc-per-node 4 train.py");
  std::map<const CLI::App*, Action> actions;
  for (const Command& command : kCommands) {
    CLI::App* subcommand = app.add_subcommand(command.name, command.summary);
    actions[subcommand] = command.add(*subcommand);
  }
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto chosen = app.get_subcommands();
    std::cerr << "ranktape: " << printable(describe_mistyped(app).value_or(error.what()))
              << "; see ranktape " << (chosen.empty() ? "" : chosen.front()->get_name() + " ")
              << "--help\n";
    return kBadUsage;
  }
  if (!app.get_subcommands().empty()) return actions.at(app.get_subcommands().front())();
  std::cerr << app.help();
  return kBadUsage;
}

// Past a file-size limit, a write then fails with its cause. Jobs are started with a clear mask.
void block_file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
}

// Reading takes and frees the same large buffers for each segment. Fresh pages would cost as much.
void keep_freed_memory() {
  constexpr int kBytes = 16 << 20;
  mallopt(M_MMAP_THRESHOLD, kBytes);
  mallopt(M_TRIM_THRESHOLD, 2 * kBytes);
}

}  // namespace
}  // namespace ranktape::cli

int main(int count, char** arguments) {
  ranktape::cli::block_file_size_signal();
  ranktape::cli::keep_freed_memory();
  ranktape::show_progress();
  try {
    const int status = ranktape::cli::run(count, arguments);
    if (std::cout.flush()) return status;
    std::cerr << "ranktape: cannot write to standard output\n";
  } catch (const std::exception& error) {
    std::cerr << "ranktape: " << ranktape::printable(error.what()) << "\n";
  }
  return ranktape::cli::kBadUsage;
}
