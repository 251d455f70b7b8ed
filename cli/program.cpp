#include <outpace/outpace.h>

#include "base/failure.h"
#include "command.h"
#include "console.h"

namespace outpace::cli {
namespace {

ExitStatus run_program(int argc, const char* const* argv) {
  try {
    if (const std::optional<ExitStatus> status = run_if_trtexec(argc, argv)) return *status;
    std::vector<std::unique_ptr<Command>> commands;
    for (const auto make :
         {build_command, run_command, verify_command, bench_command, explain_command, diff_command,
          simplify_command, inspect_command, env_command, trtexec_command, demo_command}) {
      commands.push_back(make());
    }
    Command* command = parse_command_line(argc, argv, commands);
    return command != nullptr ? command->run() : ExitStatus::done;
  } catch (const std::exception& exception) {
    return report_error(as_error(exception));
  }
}

}  // namespace
}  // namespace outpace::cli

int outpace_command_line(int argc, const char* const* argv) {
  return static_cast<int>(outpace::cli::run_program(argc, argv));
}
