#include "region/views.h"

#include <algorithm>

#include "base/error.h"
#include "region/region.h"

namespace outpace {
namespace {

// Works on each run of axes whose sizes agree on both sides, so that unrelated axes never mix.
std::vector<Index> reshaped(const std::vector<Index>& coordinates, const Shape& from, const Shape& to) {
  std::vector<Index> result;
  result.reserve(to.size());
  size_t next = 0;
  while (result.size() < to.size()) {
    if (to[result.size()] == 1) {
      result.emplace_back();
      continue;
    }
    while (from[next] == 1) ++next;
    if (from[next] == to[result.size()]) {
      result.push_back(coordinates[next++]);
      continue;
    }
    Shape run = {to[result.size()]};
    int64_t wanted = run[0], covered = 1;
    Index flat;
    while (covered != wanted) {
      if (covered < wanted) {
        if (from[next] > 1) flat = flat * from[next] + coordinates[next];
        covered *= from[next++];
      } else {
        run.push_back(to[result.size() + run.size()]);
        wanted *= run.back();
      }
    }
    for (Index& coordinate : unflatten(flat, run)) result.push_back(std::move(coordinate));
  }
  return result;
}

}  // namespace

bool Point::operator<(const Point& other) const {
  const auto less = [](const std::vector<Index>& left, const std::vector<Index>& right) {
    return std::lexicographical_compare(left.begin(), left.end(), right.begin(), right.end());
  };
  return coordinates == other.coordinates ? less(guard, other.guard) : less(coordinates, other.coordinates);
}

bool is_invertible_view(Kind kind) {
  return kind == Kind::reshape || kind == Kind::permute || kind == Kind::slice;
}

bool is_strided_view(Kind kind) { return is_invertible_view(kind) || kind == Kind::broadcast; }

std::vector<Index> source_coordinates(const Graph& graph, const Node& view,
                                      const std::vector<Index>& coordinates) {
  const Node& source = graph[view.inputs[0]];
  if (view.kind == Kind::reshape) return reshaped(coordinates, view.shape, source.shape);
  std::vector<Index> result(source.rank());
  for (int axis = 0; axis < source.rank(); ++axis) {
    switch (view.kind) {
      case Kind::permute: result[view.as<Permute>().order[axis]] = coordinates[axis]; break;
      case Kind::broadcast: result[axis] = source.shape[axis] == 1 ? Index(0) : coordinates[axis]; break;
      case Kind::slice:
        result[axis] = coordinates[axis] * view.as<Slice>().steps[axis] + view.as<Slice>().starts[axis];
        break;
      case Kind::window: {
        const Window& window = view.as<Window>();
        const auto spatial = axis - (source.rank() - std::ssize(window.taps));
        result[axis] = spatial < 0 ? coordinates[axis]
                                   : coordinates[axis] * window.strides[spatial] +
                                         coordinates[source.rank() + spatial] * window.dilations[spatial];
        break;
      }
      default: ensure(false, "the node is a view");
    }
  }
  return result;
}

Point point_in_view(const Graph& graph, const Node& view, const Point& source) {
  if (view.kind == Kind::reshape) {
    return {reshaped(source.coordinates, graph[view.inputs[0]].shape, view.shape), source.guard};
  }
  Point point = source;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.kind == Kind::permute) {
      point.coordinates[axis] = source.coordinates[view.as<Permute>().order[axis]];
      continue;
    }
    const int64_t step = view.as<Slice>().steps[axis], length = std::abs(step);
    const Index distance = (source.coordinates[axis] - view.as<Slice>().starts[axis]) * (step < 0 ? -1 : 1);
    require_within(point.guard, distance, view.shape[axis] * length);
    require_non_negative(point.guard, distance % length * -1);
    point.coordinates[axis] = view.shape[axis] == 1 ? Index(0) : distance / length;
  }
  return point;
}

}  // namespace outpace
