#include "cpu/product/tap_lists.h"

namespace outpace::cpu {
namespace {

// In rows too short to fill a tile, each tap has a list of its own, so that tiles can span the rows.
int64_t lists_along(const Sweep& across) {
  constexpr int64_t kShortestTile = 4;
  const bool shares = across.dilation == 1 && across.output >= kShortestTile;
  return shares ? std::min(across.stride, across.taps) : across.taps;
}

bool is_leading(const Sweep& sweep, int64_t tap) { return tap + sweep.stride >= sweep.taps; }

}  // namespace

TapLists::TapLists(const Geometry& geometry, const Image& input, int64_t most_rows, WorkspaceLayout& layout)
    : geometry_(geometry),
      windows_(geometry, input),
      lists_across_(lists_along(geometry.across)),
      margin_(ceil_div(geometry.across.taps, lists_across_) - 1),
      pitch_(most_rows + margin_ * (ceil_div(most_rows, geometry.across.output) + 1)),
      starts_(layout.reserve<const float*>(geometry.down.taps * lists_across_ * pitch_)) {
  for (int64_t tap_row = 0; tap_row < geometry.down.taps; ++tap_row) {
    for (int64_t tap = 0; tap < lists_across_; ++tap) add_strands(tap_row, tap);
  }
}

void TapLists::add_strands(int64_t tap_row, int64_t first_tap) {
  const int64_t taps = ceil_div(geometry_.across.taps - first_tap, lists_across_);
  const int64_t count = ceil_div(taps, Strand::kMostTaps);
  const auto tap_at = [&](int64_t place) { return first_tap + place * lists_across_; };
  for (int64_t strand = 0; strand < count; ++strand) {
    const Range part = even_part(taps, count, strand);
    strands_.push_back(
        {.taps = static_cast<int>(part.size()),
         .start = (tap_row * lists_across_ + first_tap) * pitch_ + part.begin,
         .weights = (tap_row * geometry_.across.taps + tap_at(part.begin)) * geometry_.groups,
         .leads = is_leading(geometry_.down, tap_row) && is_leading(geometry_.across, tap_at(part.end - 1))});
  }
}

void TapLists::locate(const Memory& memory, std::byte* workspace, Range pixels) const {
  const float** starts = starts_.in(workspace);
  for_each_run(geometry_, pixels, [&](Run run) {
    run.count += static_cast<int>(margin_);
    const float** list = starts;
    for (int64_t tap_row = 0; tap_row < geometry_.down.taps; ++tap_row) {
      for (int64_t tap = 0; tap < lists_across_; ++tap, list += pitch_)
        windows_.locate_tap(memory, run, tap_row, tap, list);
    }
    starts += run.count;
  });
}

}  // namespace outpace::cpu
