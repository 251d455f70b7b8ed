#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "command.h"

// Results go to standard output; progress, notes and errors to standard error.
namespace outpace::cli {

// Names in `text` must have passed through `printable`, or else their line ends are taken for ours.
void print(std::string_view text);
void print_notes(const std::vector<std::string>& notes);

// Prints an error that as_error made, and gives the status that its kind calls for.
ExitStatus report_error(const Error& error);

// Draws a bar if standard error is a terminal, until something else is printed. Any thread may call it.
void show_progress(std::string_view phase, int done, int total);

}  // namespace outpace::cli
