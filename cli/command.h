#pragma once

#include <functional>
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
  std::vector<Argument> arguments;
  std::vector<Argument> common_arguments;  // listed apart in the help
  std::vector<std::string> examples;
};

// Every command starts by calling this, which fills in the targets of its arguments from the command line.
// It throws after printing help or the version, and for a mistake.
using Parser = std::function<void(const Usage&)>;

ExitStatus build_command(const Parser& parse);
ExitStatus run_command(const Parser& parse);
ExitStatus verify_command(const Parser& parse);
ExitStatus bench_command(const Parser& parse);
ExitStatus explain_command(const Parser& parse);
ExitStatus diff_command(const Parser& parse);
ExitStatus simplify_command(const Parser& parse);
ExitStatus quantize_command(const Parser& parse);
ExitStatus inspect_command(const Parser& parse);
ExitStatus env_command(const Parser& parse);
ExitStatus trtexec_command(const Parser& parse);
ExitStatus demo_command(const Parser& parse);

// trtexec has a syntax, a log and exit statuses of its own. Gives nothing for any other command line.
std::optional<ExitStatus> run_if_trtexec(int argc, const char* const* argv);

// The value of `option`, which must be a number that is not negative.
double parse_amount(const std::string& option, const std::string& text);

}  // namespace outpace::cli
