#include "command.h"
#include "console.h"
#include "engine/failure.h"

int main(int argc, char** argv) {
  using namespace outpace::cli;
  try {
    std::vector<std::unique_ptr<Command>> commands;
    for (const auto make : {build_command, run_command, verify_command, bench_command, inspect_command,
                            env_command, demo_command}) {
      commands.push_back(make());
    }
    Command* command = parse_command_line(argc, argv, commands);
    return static_cast<int>(command != nullptr ? command->run() : ExitStatus::done);
  } catch (const std::exception& exception) {
    return static_cast<int>(report_error(outpace::as_error(exception)));
  }
}
