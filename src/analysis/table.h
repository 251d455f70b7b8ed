#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.h"

namespace outpace::analysis {

// `text` with its control characters other than line ends escaped, so that a name cannot steer a terminal.
std::string printable(std::string_view text);

// Indented columns of text.
class Table {
 public:
  // A letter for each column: 'l' aligns it left and 'r' right.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  void add_row(const std::vector<std::string>& cells);
  std::string text() const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace outpace::analysis
