#include "cuda/lower/attention_tiling.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {
namespace {

// Dynamic or surveyed tiles are never fitted to the lengths: what overhangs a short one costs little.
constexpr int64_t kLong = 1024;
constexpr int kLongestRing = 4, kBarrierBytes = 16 * kLongestRing, kBytesOfTheDriver = 1024;

// The size, in sixteens and at most `most`, that covers `extent` in equal tiles.
int even_tile(int64_t extent, int most) {
  const int64_t sixteens = ceil_div(extent, 16);
  return static_cast<int>(ceil_div(sixteens, ceil_div(sixteens, most)));
}

class Tilings {
 public:
  Tilings(const Plan& plan, const Step& step, const DeviceSpec& device, bool dynamic)
      : step_(step),
        device_(device),
        dynamic_(dynamic),
        bytes_(size_of(dtype_of(plan, step.operands[0]))),
        queries_(dynamic || has_survey() ? kLong : step.region.extents[2]),
        keys_(dynamic || has_survey() ? kLong : step.operands[1].shape[2]),
        depth_(round_up(step.operands[1].shape[3], 16)),
        width_(round_up(step.operands[2].shape[3], 16)) {}

  // More warpgroups in a block read keys and values less often, but make fewer blocks.
  void offer_warpgroups() {
    const bool is_long = step_.region.extents[2] >= kLong && blocks_of(8) >= device_.multiprocessors;
    for (const int warps : is_long ? Axes{8, 12, 4} : Axes{4, 8, 12}) {
      if (queries_ <= 16 * (warps - 4) || (warps == 12 && keys_ < kLong / 2)) continue;
      for (const int keys : key_tiles_of_warpgroups()) {
        const int tile = 16 * even_tile(keys_, keys),
                  resident = std::min(2048 / (registers(tile) * warps), 4);
        if (resident > 0 || warps <= 8) offer({warps, tile, true, std::max(resident, 1)});
        const int overlapping = registers(tile) + tile / 4;
        if (step_.operands[1].shape[2] > 2 * tile && overlapping <= 256 && overlapping * warps <= 2048)
          offer({warps, tile, true, 2048 / (overlapping * warps), true});
      }
    }
  }

  // Single warps are slower than warpgroups, so one tiling is enough to confirm those.
  void offer_warps() {
    const size_t most = all.empty() ? SIZE_MAX : all.size() + 1;
    // Long tiles of keys are best for a single wave of blocks, which their shared memory spreads over the
    // GPU.
    const bool long_tiles =
        blocks_of(4) <= 2 * device_.multiprocessors && step_.operands[1].shape[2] > 64 && width_ <= 64;
    const Axes key_tiles = !dynamic_ ? Axes{4, 8, 2} : (long_tiles ? Axes{8, 4, 2} : Axes{2, 4, 8});
    for (const int warps : blocks_of(4) >= device_.multiprocessors ? Axes{4, 8} : Axes{2, 4, 1}) {
      for (const int keys : key_tiles) {
        if (all.size() < most) offer({even_tile(queries_, warps), 16 * even_tile(keys_, keys)});
      }
    }
  }

  std::vector<AttentionTiling> all;

 private:
  bool has_survey() const { return std::get<Attention>(step_.attributes).has_survey; }

  int64_t blocks_of(int warps) const {
    const Shape& shape = step_.region.extents;
    return shape[0] * shape[1] * ceil_div(shape[2], int64_t{16} * warps);
  }

  // In sixteens. The longest tiles of wide heads leave room for only one block.
  Axes key_tiles_of_warpgroups() const {
    if (std::max(depth_, width_) > 128) return {4, 2};
    if (dynamic_ && step_.operands[1].shape[2] <= 64) return {4, 6, 8};
    return std::max(depth_, width_) > 64 ? Axes{6, 8, 4} : Axes{8, 6, 4};
  }

  int registers(int tile) const {
    const auto& attention = std::get<Attention>(step_.attributes);
    int64_t count = tile / 2 + width_ / 2 + 48 + std::max<int64_t>(depth_ - 64, 0) / 4;
    const auto [bias, mask, length] = attention.extras_among(step_.operands);
    for (const std::optional<View>& view : {bias, mask}) {
      if (view) count += attention.has_survey ? 16 : tile / (has_one_row(*view) ? 4 : 2);
    }
    return static_cast<int>(round_up(count, 8));
  }

  // The queries come first and the ring after them. In the end, the results take the place of both.
  void offer(AttentionTiling tiling) {
    const auto row = [&](int64_t columns) {
      return tiling.by_warpgroups ? round_up(columns * bytes_, 128) : columns * bytes_ + 16;
    };
    const int64_t queries = int64_t{16} * tiling.warps, query_bytes = queries * (depth_ * bytes_ + 16);
    const int64_t stage = (row(depth_) + row(width_)) * tiling.keys;
    // A trial hides squares of 128, so tiles must not straddle those.
    if (has_survey() && (128 % queries != 0 || 128 % tiling.keys != 0)) return;
    const int64_t room = tiling.by_warpgroups ? (device_.shared_bytes + kBytesOfTheDriver) / tiling.resident -
                                                    kBytesOfTheDriver - kBarrierBytes - query_bytes
                                              : 0;
    tiling.stages =
        static_cast<int>(std::min(std::clamp<int64_t>(room / stage, tiling.overlaps ? 3 : 2, kLongestRing),
                                  ceil_div(keys_, tiling.keys)));
    const int64_t tiles = std::max(query_bytes + tiling.stages * stage, queries * (width_ + 8) * 4);
    tiling.barriers_after_ring = static_cast<int>(tiles - query_bytes);
    tiling.shared_bytes = static_cast<int>(tiles) + (tiling.by_warpgroups ? kBarrierBytes : 0);
    if (tiling.shared_bytes <= device_.shared_bytes &&
        std::ranges::count(all, tiling.name(), &AttentionTiling::name) == 0)
      all.push_back(tiling);
  }

  const Step& step_;
  const DeviceSpec& device_;
  bool dynamic_;
  int64_t bytes_, queries_, keys_, depth_, width_;
};

}  // namespace

std::string AttentionTiling::name() const {
  return fmt::format("flash {} queries, {} keys{}{}", 16 * warps, keys, by_warpgroups ? ", wgmma" : "",
                     overlaps ? ", overlapped" : "");
}

std::vector<AttentionTiling> attention_tilings(const Plan& plan, const Step& step, const DeviceSpec& device,
                                               const Switches& switches, bool dynamic) {
  Tilings tilings(plan, step, device, dynamic);
  if (device.capability == 90 && is_half(dtype_of(plan, step.operands[0])) && switches.wgmma)
    tilings.offer_warpgroups();
  tilings.offer_warps();
  return std::move(tilings.all);
}

}  // namespace outpace::cuda
