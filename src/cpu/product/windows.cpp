#include "cpu/product/windows.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kMostJoinedChannels = 31;

}  // namespace

Windows::Windows(const Geometry& geometry, const Image& input)
    : geometry_(geometry),
      input_(input),
      joins_taps_(geometry.groups == 1 && geometry.channels <= kMostJoinedChannels &&
                  geometry.across.taps > 1 && geometry.across.dilation == 1 &&
                  input.column_stride == geometry.channels),
      zeros_(geometry.groups * depth()) {}

void Windows::reserve(WorkspaceLayout& layout, int64_t most_rows) {
  starts_ = layout.reserve<const float*>(most_rows * segments());
  if (joins_taps_) copies_ = layout.reserve<float>(most_rows * geometry_.depth());
}

void Windows::locate_tap(const Memory& memory, const Run& run, int64_t tap_row, int64_t tap,
                         const float** starts) const {
  const int64_t row = geometry_.down.position(run.row, tap_row);
  if (!geometry_.down.is_inside(row)) {
    std::fill_n(starts, run.count, zeros_.data());
    return;
  }
  const Sweep across = geometry_.across;
  Range inside = {0, run.count};
  while (inside.size() > 0 && across.position(run.column + inside.begin, tap) < 0)
    starts[inside.begin++] = zeros_.data();
  while (inside.size() > 0 && across.position(run.column + inside.end - 1, tap) >= across.input)
    starts[--inside.end] = zeros_.data();
  if (inside.size() == 0) return;
  list_rows<const float*>(input_.at(memory, run.batch, row, across.position(run.column + inside.begin, tap)),
                          across.stride * input_.column_stride, inside.size(), starts + inside.begin);
}

void Windows::locate_joined(const float* line, const Run& run, const float** starts, float*& copies) const {
  const Sweep across = geometry_.across;
  const int64_t channels = geometry_.channels;
  const auto column_of = [&](int64_t i) { return across.position(run.column + i, 0); };
  const auto copy = [&](int64_t i) {
    const int64_t column = column_of(i);
    std::fill_n(copies, across.taps * channels, 0.0F);
    const Range inside = {std::max<int64_t>(column, 0), std::min(column + across.taps, across.input)};
    if (inside.size() > 0)
      std::copy_n(line + inside.begin * channels, inside.size() * channels,
                  copies + (inside.begin - column) * channels);
    starts[i] = copies;
    copies += across.taps * channels;
  };
  Range whole = {0, run.count};
  while (whole.size() > 0 && column_of(whole.begin) < 0) copy(whole.begin++);
  while (whole.size() > 0 && column_of(whole.end - 1) + across.taps > across.input) copy(--whole.end);
  if (whole.size() == 0) return;
  list_rows(line + column_of(whole.begin) * channels, across.stride * channels, whole.size(),
            starts + whole.begin);
}

const float* const* Windows::locate(const Memory& memory, std::byte* workspace, Range pixels) const {
  float* copies = copies_.in(workspace);
  for_each_run(geometry_, pixels, [&](const Run& run) {
    const float** starts = starts_.in(workspace) + run.first;
    for (int64_t tap_row = 0; tap_row < geometry_.down.taps; ++tap_row) {
      const int64_t row = geometry_.down.position(run.row, tap_row);
      for (int64_t tap = 0; tap < segments_across(); ++tap, starts += pixels.size()) {
        if (joins_taps_ && geometry_.down.is_inside(row)) {
          locate_joined(input_.at(memory, run.batch, row, 0), run, starts, copies);
        } else {
          locate_tap(memory, run, tap_row, tap, starts);
        }
      }
    }
  });
  return starts_.in(workspace);
}

}  // namespace outpace::cpu
