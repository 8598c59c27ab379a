#include "cli/mistyped.hpp"

#include <CLI/CLI.hpp>

#include "check/spelling.hpp"

namespace ranktape::cli {
namespace {

std::string suggest(const std::string& word, const std::vector<std::string>& names,
                    const std::string& prefix) {
  constexpr std::size_t kLettersLeast = 2;  // one is a part of too many names
  if (word.size() < kLettersLeast) return "";
  std::string text;
  for (const std::string& name : names_like(word, names)) {
    text.append(text.empty() ? " (did you mean " : " or ").append(prefix).append(name);
  }
  return text.empty() ? text : text + "?)";
}

std::string describe_option(const CLI::App& command, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  }
  const std::string flag = word.substr(0, word.find('='));
  const std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  return "there is no option " + flag + suggest(name, names, "--");
}

std::string describe_command(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  const bool is_a_flag = word == "help" || word == "version";
  return "there is no command '" + word + "'" +
         (is_a_flag ? suggest(word, {word}, "--") : suggest(word, names, ""));
}

}  // namespace

std::optional<std::string> describe_mistyped(const CLI::App& app) {
  std::vector<const CLI::App*> levels{&app};
  for (const CLI::App* chosen : app.get_subcommands()) levels.push_back(chosen);
  for (const CLI::App* level : levels) {
    for (const std::string& word : level->remaining()) {
      if (word == "--") break;
      if (word.size() > 1 && word.starts_with('-')) return describe_option(*level, word);
      if (level == &app) return describe_command(app, word);
    }
  }
  return std::nullopt;
}

}  // namespace ranktape::cli
