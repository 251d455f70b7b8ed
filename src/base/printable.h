#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

// Names and paths may hold any bytes, and none of them may steer a terminal or forge a line.
namespace outpace {

// `text` as one line of valid UTF-8. Line ends, control characters, invisible characters that reorder text
// and invalid bytes become escapes such as \n, \x1b and \u202e. Doing it twice changes nothing more.
std::string printable(std::string_view text);

// The same for each line, in text whose line ends are all ours.
std::string printable_lines(std::string_view text);

// An error whose line ends are all ours. In any other, as_error takes them for part of a name.
class MultilineError : public Error {
 public:
  MultilineError(ErrorKind kind, std::string_view lines) : Error(kind, printable_lines(lines)) {}
};

// The error's message as part of a line, as in a note.
std::string in_one_line(const Error& error);

}  // namespace outpace
