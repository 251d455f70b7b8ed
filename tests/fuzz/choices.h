#pragma once

#include <algorithm>
#include <iterator>
#include <random>
#include <string>
#include <vector>

namespace outpace::fuzz {

// A mutator's random choices.
class Choices {
 public:
  using ByteMutator = std::string (*)(std::string);

  Choices(unsigned seed, ByteMutator mutate_bytes) : random_(seed), mutate_bytes_(mutate_bytes) {}

  std::string bytes_near(std::string_view bytes) { return mutate_bytes_(std::string(bytes)); }
  size_t below(size_t count) { return random_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }

  template <typename Items>
  auto& among(Items& items) {
    return *std::next(std::begin(items), below(std::size(items)));
  }

  // Adds `fresh` or puts it in place of an item, or removes, repeats or reorders items.
  template <typename Item>
  void edit(std::vector<Item>& items, Item fresh) {
    if (items.empty()) return items.push_back(std::move(fresh));
    const auto place = items.begin() + below(items.size());
    switch (below(10)) {
      case 0: items.insert(place, std::move(fresh)); break;
      case 1: items.push_back(std::move(fresh)); break;
      case 2: items.erase(place); break;
      case 3: items.erase(place, items.end()); break;
      case 4: items.push_back(Item(*place)); break;
      case 5: std::rotate(items.begin(), place, items.end()); break;
      default: *place = std::move(fresh);
    }
  }

 private:
  std::minstd_rand random_;
  ByteMutator mutate_bytes_;
};

}  // namespace outpace::fuzz
