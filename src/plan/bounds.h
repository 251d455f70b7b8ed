#pragma once

#include <map>
#include <vector>

#include "base/shape.h"

namespace outpace {

// Where a graph that serves many sizes learns those of a call.
struct LiveSizes {
  int port = -1;              // the input that holds them, as int32, if there is one
  std::vector<Axes> outputs;  // for each axis of the first outputs, the place of its extent there, or -1
};

// Numbers that follow from a call's live sizes, and bound the work of its steps. A bound is named by its
// place in a list, which begins with the sizes themselves.
class Bounds {
 public:
  Bounds() = default;
  Bounds(int port, int sizes);

  int port() const { return port_; }  // as in LiveSizes
  void evaluate(const int32_t* sizes, Shape& values) const;

  int constant(int64_t number);
  int sum(int left, int right);
  int plus(int bound, int64_t number) { return sum(bound, constant(number)); }
  int times(int bound, int64_t factor);
  int divided_up(int bound, int64_t divisor);
  int least(int left, int right);
  int greatest(int left, int right);
  int clipped(int bound, int64_t extent) { return greatest(least(bound, constant(extent)), constant(0)); }
  int64_t lowest(int bound) const { return ranges_[bound].first; }

 private:
  enum class Function : uint8_t { size, constant, sum, times, divided_up, least, greatest };
  struct Formula {
    Function function;
    int left = 0, right = 0;
    int64_t number = 0;

    int64_t of(int64_t first, int64_t second) const;
    auto operator<=>(const Formula&) const = default;
  };

  int add(const Formula& formula);

  int port_ = -1;
  std::vector<Formula> formulas_;
  std::vector<std::pair<int64_t, int64_t>> ranges_;
  std::map<Formula, int> places_;
};

}  // namespace outpace
