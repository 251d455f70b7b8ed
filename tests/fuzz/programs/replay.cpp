// Gives files to a fuzz target, in any build, and prints a line for each: fuzz_replay --target=NAME FILE...

#include <fmt/core.h>

#include <algorithm>

#include "base/files.h"
#include "fuzz/targets.h"

int main(int argc, char** argv) {
  const outpace::fuzz::Target& target = outpace::fuzz::chosen_target(argc, argv);
  for (int i = 1; i < argc; ++i) {
    if (std::string_view(argv[i]).starts_with("--")) continue;
    const outpace::Bytes input = outpace::map_file(argv[i]);
    std::string outcome = outpace::fuzz::outcome_of([&] { target.take(input.view); });
    std::ranges::replace(outcome, '\n', ' ');
    fmt::print("{}\n", outcome);
    std::fflush(stdout);
  }
}
