#include "cli/junit_option.hpp"

#include <CLI/CLI.hpp>

#include "check/render.hpp"
#include "cli/output_file.hpp"

namespace ranktape::cli {

JunitOption::JunitOption(CLI::App& command)
    : command_(command.get_name()), file_(std::make_shared<std::optional<std::string>>()) {
  command.add_option("--junit", *file_, "Also write the verdict as JUnit XML; only clean passes")
      ->type_name("FILE");
}

int JunitOption::run(const Paths& paths, const Action& action) const {
  const std::optional<std::string>& name = *file_;
  if (!name) return action();
  if (*name == "-")
    throw std::invalid_argument("--junit: standard output has the report; name a file");
  const OutputFile file(*name, kJunitOpening);
  try {
    return action();
  } catch (const std::exception& error) {
    file.write([&](std::ostream& out) { out << render_junit_error(case_of(paths), error.what()); });
    throw;
  }
}

void JunitOption::write(const Report& report, const Paths& paths) const {
  const std::optional<std::string>& name = *file_;
  if (!name) return;
  const std::string text = render_text(report, {.trace = trace_word(paths)});
  OutputFile(*name, kJunitOpening).write([&](std::ostream& out) {
    out << render_junit(case_of(paths), report, text);
  });
}

void JunitOption::number_file(std::uint32_t task) const {
  std::optional<std::string>& name = *file_;
  if (!name || name->starts_with("/dev/")) return;
  std::filesystem::path path = *name;
  name = path.replace_extension(std::to_string(task) + path.extension().string()).string();
}

JunitCase JunitOption::case_of(const Paths& paths) const {
  return {command_, name_paths(paths),
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count()};
}

}  // namespace ranktape::cli
