#include "report/table.h"

#include <algorithm>

#include "base/error.h"

namespace outpace {
namespace {

// A longer cell pushes the rest of its own row along instead of widening all.
constexpr size_t kWidestColumn = 64;

size_t characters_in(std::string_view utf8) {
  return std::count_if(utf8.begin(), utf8.end(), [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

void Table::add_row(const std::vector<std::string>& cells) {
  ensure(cells.size() <= alignment_.size(), "a row fits its table");
  std::vector<std::string>& row = rows_.emplace_back();
  for (const std::string& cell : cells) row.push_back(printable(cell));
}

std::string Table::text() const {
  std::vector<size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(characters_in(row[i]), kWidestColumn));
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - std::min(widths[i], characters_in(row[i])), ' ');
      line += "  " + (alignment_[i] == 'r' ? gap + row[i] : row[i] + gap);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace outpace
