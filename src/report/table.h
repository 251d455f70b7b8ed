#pragma once

#include <string>
#include <vector>

#include "base/memory.h"
#include "base/printable.h"

namespace outpace {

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

}  // namespace outpace
