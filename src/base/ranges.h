#pragma once

#include <algorithm>
#include <functional>
#include <type_traits>
#include <vector>

namespace outpace {

// The results of `convert`, a function or a pointer to a member, for each of the items in order.
template <typename Range, typename Convert>
auto transformed(const Range& items, const Convert& convert) {
  std::vector<std::decay_t<decltype(std::invoke(convert, *std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(std::invoke(convert, item));
  return results;
}

// Adds the numbers that it lacks. It works in place, since a long list often gains one at a time.
inline void merge_into(std::vector<int>& ascending, const std::vector<int>& more) {
  for (const int number : more) {
    const auto place = std::ranges::lower_bound(ascending, number);
    if (place == ascending.end() || *place != number) ascending.insert(place, number);
  }
}

}  // namespace outpace
