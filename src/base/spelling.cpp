#include "base/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace outpace {
namespace {

// Longer names are not typed by hand, and comparing them costs quadratic time.
constexpr size_t kLongestCompared = 256;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

const std::string* nearest_choice(std::string_view given, const std::vector<std::string>& choices) {
  const std::string wanted = lowercase(given.substr(0, kLongestCompared));
  const std::string* nearest = nullptr;
  size_t least = (wanted.size() + 2) / 3 + 1;
  for (const std::string& choice : choices) {
    const size_t distance = edit_distance(wanted, lowercase(choice.substr(0, kLongestCompared)));
    if (distance < least) {
      least = distance;
      nearest = &choice;
    }
  }
  return nearest;
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string first_few(std::vector<std::string> names) {
  constexpr size_t kFew = 4;
  const size_t count = names.size();
  if (count <= kFew + 1) return joined(names);
  names.resize(kFew);
  return fmt::format("{} and {} more", joined(names), count - kFew);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string guess_among(std::string_view given, const std::vector<std::string>& choices) {
  const std::string* nearest = nearest_choice(given, choices);
  return nearest != nullptr ? fmt::format("Did you mean '{}'? ", *nearest) : "";
}

std::string suggest_among(std::string_view given, const std::vector<std::string>& choices) {
  if (choices.empty()) return "There are none.";
  return fmt::format("{}The choices are: {}.", guess_among(given, choices), joined(choices));
}

}  // namespace outpace
