#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace outpace::cli {

enum class ExitStatus : int { done = 0, check_failed = 1, bad_input = 2, fault = 3 };

// A flag, an option with a value, or (if its name has no dash) a positional argument.
struct Argument {
  std::string names;  // "-o,--output"
  std::string value_name;
  std::string help;
  std::variant<bool*, int*, std::optional<double>*, std::string*, std::vector<std::string>*> target;
  bool required = false;
};

struct Usage {
  std::string name, summary;
  std::vector<Argument> arguments;
  std::vector<Argument> common_arguments;  // listed apart in the help
  std::vector<std::string> examples;
};

// A subcommand. Its usage points at its own members, which are filled in before it runs.
class Command {
 public:
  virtual ~Command() = default;
  virtual Usage usage() = 0;
  virtual ExitStatus run() = 0;
};

std::unique_ptr<Command> build_command();
std::unique_ptr<Command> run_command();
std::unique_ptr<Command> verify_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> explain_command();
std::unique_ptr<Command> diff_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> env_command();
std::unique_ptr<Command> demo_command();
std::unique_ptr<Command> simplify_command();
std::unique_ptr<Command> trtexec_command();

// trtexec has a syntax, a log and exit statuses of its own. Gives nothing for any other command line.
std::optional<ExitStatus> run_if_trtexec(int argc, const char* const* argv);

// The command that the command line chooses, or null once help or the version has been printed.
Command* parse_command_line(int argc, const char* const* argv,
                            const std::vector<std::unique_ptr<Command>>& commands);

}  // namespace outpace::cli
