#include <outpace/outpace.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "base/failure.h"
#include "base/printable.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "command.h"
#include "console.h"
#include "engine/options.h"
#include "engine/release.h"

namespace outpace::cli {
namespace {

constexpr const char* kDescription =
    "Outpace compiles an ONNX model into an engine for an NVIDIA GPU or a CPU, and runs it.";
constexpr const char* kFooter =
    "Start with 'outpace demo', and see 'outpace COMMAND --help' for options and examples.\n"
    "Exit status: 0 done, 1 a check failed, 2 bad input or usage, 3 a device or system fault.";
constexpr size_t kHelpColumn = 32;

struct Command {
  std::string_view name, summary;
  ExitStatus (*run)(const Parser&);
};

constexpr Command kCommands[] = {
    {"build", "Compile and tune a model, and save the engine", build_command},
    {"run", "Run a model on tensors from files", run_command},
    {"verify", "Check outputs against test data, or against the unoptimized float32 graph", verify_command},
    {"bench", "Time a model: compute, copies, latency and throughput", bench_command},
    {"explain", "Show where a model's time goes, and what to do about it", explain_command},
    {"diff", "Tell whether two models compute the same, which is faster, and why", diff_command},
    {"simplify", "Rewrite a model as smaller, faster standard ONNX", simplify_command},
    {"quantize", "Write a model as standard ONNX in int8, fp8, or with 4-bit weights", quantize_command},
    {"inspect", "Describe a model or an engine, or print its optimized graph or plan", inspect_command},
    {"env", "List the devices and libraries, and how to get those that are missing", env_command},
    {"trtexec", "Build and time a model with trtexec's flags and reports", trtexec_command},
    {"demo", "Optimize, verify and benchmark a small built-in split-attention network", demo_command},
};

CLI::Option* add_target(CLI::App& app, const Argument& argument) {
  const auto& [names, value_name, help, target, required] = argument;
  if (auto* const* flag = std::get_if<bool*>(&target)) return app.add_flag(names, **flag, help);
  if (auto* const* count = std::get_if<int*>(&target)) return app.add_option(names, **count, help);
  if (auto* const* text = std::get_if<std::string*>(&target)) return app.add_option(names, **text, help);
  if (auto* const* amount = std::get_if<std::optional<double>*>(&target)) {
    const auto store = [option = names, amount = *amount](const std::string& text) {
      *amount = parse_amount(option, text);
    };
    return app.add_option_function<std::string>(names, store, help);
  }
  // A repeatable option takes one value each time, so that it cannot swallow a positional argument.
  CLI::Option* list = app.add_option(names, *std::get<std::vector<std::string>*>(target), help);
  return list->allow_extra_args(list->get_positional());
}

CLI::Option* add_argument(CLI::App& app, const Argument& argument) {
  CLI::Option* option = add_target(app, argument)->required(argument.required);
  return option->option_text(argument.value_name.empty() ? " " : argument.value_name);
}

void add_usage(CLI::App& command, const Usage& usage) {
  for (const Argument& argument : usage.arguments) add_argument(command, argument);
  for (const Argument& argument : usage.common_arguments)
    add_argument(command, argument)->group("Common options");
  command.footer("Examples:\n  " + joined(usage.examples, "\n  "));
}

void explain_stray_word(const std::string& word, const std::vector<std::string>& options) {
  const auto takes = [&](const char* option) { return std::ranges::count(options, option) > 0; };
  if (word.starts_with("--") && word != "--") {
    const std::string option = word.substr(0, word.find('='));
    if (takes("--precision") && (find_precision(option.substr(2)) || find_quantization(option.substr(2))))
      fail(ErrorKind::bad_input, "unknown option '{}'. Write --precision {}.", option, option.substr(2));
    fail(ErrorKind::bad_input, "unknown option '{}'. {}", option, suggest_among(option, options));
  }
  if (word.ends_with(',') || word.ends_with(']'))
    fail(ErrorKind::bad_input, "'{}' was not expected. Put quotes around a shape that has spaces.", word);
  if (takes("--input") && (word.ends_with(".npy") || word.ends_with(".npz") || word.ends_with(".pb")))
    fail(ErrorKind::bad_input, "'{}' was not expected. Put --input before each file of tensors.", word);
}

// CLI11 would report a mistyped word as merely unexpected, or complain about something else first.
void check_spelling(const CLI::App& app, int argc, const char* const* argv) {
  if (argc < 2 || argv[1][0] == '-') return;
  const auto names = transformed(kCommands, [](const Command& command) { return std::string(command.name); });
  if (std::ranges::count(names, argv[1]) == 0) {
    fail(ErrorKind::bad_input, "unknown command '{}'. {} See 'outpace --help'.", argv[1],
         suggest_among(argv[1], names));
  }
  std::vector<std::string> options;
  for (const CLI::Option* option : app.get_subcommand(argv[1])->get_options()) {
    for (const std::string& name : option->get_lnames()) options.push_back("--" + name);
  }
  for (const std::string& extra : app.remaining(true)) explain_stray_word(extra, options);
}

// Only the chosen command needs its arguments. The others are there for the help and for suggestions.
void parse_command_line(int argc, const char* const* argv, const Command* chosen, const Usage& usage) {
  CLI::App app(kDescription, "outpace");
  app.get_formatter()->column_width(kHelpColumn);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Arguments");
  app.set_version_flag("--version", fmt::format("outpace {}", release()));
  app.require_subcommand(1);
  app.footer(kFooter);
  for (const Command& command : kCommands) {
    CLI::App* added = app.add_subcommand(std::string(command.name), std::string(command.summary));
    added->group("Commands");
    if (&command == chosen) add_usage(*added, usage);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    throw;
  } catch (const CLI::ParseError& error) {
    if (argc < 2) throw MultilineError(ErrorKind::bad_input, "a command is needed.\n\n" + app.help());
    check_spelling(app, argc, argv);
    const std::string command = argv[1][0] == '-' ? "" : std::string(argv[1]) + " ";
    fail(ErrorKind::bad_input, "{}. See 'outpace {}--help'.", error.what(), command);
  }
}

const Command* first_command_named(int argc, const char* const* argv) {
  for (int index = 1; index < argc; ++index) {
    const Command* found = std::ranges::find(kCommands, argv[index], &Command::name);
    if (found != std::end(kCommands)) return found;
  }
  return nullptr;
}

ExitStatus run_program(int argc, const char* const* argv) {
  try {
    if (const std::optional<ExitStatus> status = run_if_trtexec(argc, argv)) return *status;
    const Command* chosen = first_command_named(argc, argv);
    const Parser parse = [&](const Usage& usage) { parse_command_line(argc, argv, chosen, usage); };
    if (chosen != nullptr) return chosen->run(parse);
    parse({});  // prints the help or the version, or says what is wrong
    return ExitStatus::bad_input;
  } catch (const CLI::Success&) {
    return ExitStatus::done;
  } catch (const std::exception& exception) {
    return report_error(as_error(exception));
  }
}

}  // namespace

double parse_amount(const std::string& option, const std::string& text) {
  char* end = nullptr;
  const double amount = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !std::isfinite(amount) || amount < 0) {
    fail(ErrorKind::bad_input, "{} takes a number that is not negative, not '{}'.", option, text);
  }
  return amount;
}

}  // namespace outpace::cli

int outpace_command_line(int argc, const char* const* argv) {
  return static_cast<int>(outpace::cli::run_program(argc, argv));
}
