#include "cpu/tile/program.h"

#include <algorithm>
#include <limits>
#include <map>

namespace outpace::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int kForever = std::numeric_limits<int>::max();

void run_all(const std::vector<Operation>& operations, const Tile& tile) {
  for (const Operation& operation : operations) operation.action(tile, operation);
}

void move_to_columns(Tile& tile, const Tiling& tiling, int64_t column_tile) {
  tile.first_column = column_tile * tiling.columns;
  tile.columns = static_cast<int>(
      std::min<int64_t>(tiling.columns, tiling.region.extents[Tiling::kColumn] - tile.first_column));
}

void sweep(const std::vector<Operation>& operations, const Tiling& tiling, Tile tile) {
  const int64_t column_tiles = tiling.reduces_columns() ? tiling.column_tiles() : 1;
  for (tile.turn = 0; tile.turn < tiling.region.extents[Tiling::kTurn]; ++tile.turn) {
    for (int64_t column_tile = 0; column_tile < column_tiles; ++column_tile) {
      if (column_tiles > 1) move_to_columns(tile, tiling, column_tile);
      run_all(operations, tile);
    }
  }
}

enum class Needed : uint8_t { none, some, all };

Needed needed_among(const Tiling& tiling, int64_t blocks_across, Index::Span blocks, const Shape& bounds) {
  const Shape& extents = tiling.region.extents;
  const auto points = [](int64_t first, int64_t last, int64_t size, int64_t extent) {
    return Index::Span{first * size, std::min((last + 1) * size, extent) - 1};
  };
  const int64_t top = blocks.first / blocks_across, bottom = blocks.last / blocks_across;
  const Index::Span loops[] = {points(top, bottom, tiling.rows, extents[Tiling::kRow]),
                               top == bottom && blocks_across > 1
                                   ? points(blocks.first % blocks_across, blocks.last % blocks_across,
                                            tiling.columns, extents[Tiling::kColumn])
                                   : Index::Span{0, extents[Tiling::kColumn] - 1},
                               {0, extents[Tiling::kTurn] - 1}};
  Needed needed = Needed::all;
  for (const Limit& limit : tiling.region.limits) {
    const auto [first, last] = limit.coordinate.span_over(loops);
    const int64_t bound = bounds[limit.bound];
    if (limit.keeps_below ? first >= bound : last < bound) return Needed::none;
    if (limit.keeps_below ? last >= bound : first < bound) needed = Needed::some;
  }
  return needed;
}

// The first and last positions, in program order, at which a register must hold its value.
struct Lifetime {
  int first = -1, last = -1;
};

std::vector<Lifetime> lifetimes_of(const TileProgram& program, size_t registers) {
  std::vector<Lifetime> lifetimes(registers);
  int position = 0;
  // What a repeated list takes from before it must last until `end`.
  const auto visit = [&](const std::vector<Operation>& operations, int repeated_from, int end) {
    for (const Operation& operation : operations) {
      std::vector<Register> touched = operation.operands;
      touched.push_back(operation.result);
      for (const Register used : touched) {
        Lifetime& lifetime = lifetimes[used];
        if (lifetime.first < 0) lifetime.first = position;
        lifetime.last = std::max(lifetime.last, lifetime.first < repeated_from ? end : position);
      }
      ++position;
    }
  };
  visit(program.prologue, 0, 0);
  const int prologue_end = position;
  for (const Stage& stage : program.stages) {
    visit(stage.operations, stage.is_sweep ? position : 0,
          position + static_cast<int>(stage.operations.size()));
  }
  for (Lifetime& lifetime : lifetimes) {
    if (lifetime.first < prologue_end && lifetime.last >= prologue_end) lifetime.last = kForever;
  }
  return lifetimes;
}

}  // namespace

// It halves what is partly needed, but not without end, since the padding of an inner axis is everywhere.
std::vector<Index::Span> TileProgram::needed_blocks(const Shape& bounds) const {
  constexpr int64_t kMostParts = 128;
  const int64_t count = blocks(), across = count / tiling.row_tiles();
  std::vector<Index::Span> runs, pending = {{0, count - 1}};
  while (!pending.empty()) {
    const auto [first, last] = pending.back();
    pending.pop_back();
    const Needed needed = needed_among(tiling, across, {first, last}, bounds);
    if (needed == Needed::some && last - first > count / kMostParts) {
      pending.insert(pending.end(), {{(first + last) / 2 + 1, last}, {first, (first + last) / 2}});
    } else if (needed != Needed::none) {
      if (runs.empty() || runs.back().last + 1 < first) runs.push_back({first, last});
      runs.back().last = last;
    }
  }
  return runs;
}

void TileProgram::run(std::byte* const* buffers, std::byte* workspace, int64_t begin, int64_t end) const {
  Tile tile{.rows = tiling.rows,
            .columns = tiling.columns,
            .buffers = buffers,
            .workspace = workspace,
            .homes = homes.data(),
            .values = reinterpret_cast<const void**>(workspace)};
  run_all(prologue, tile);
  const int64_t blocks_across = blocks() / tiling.row_tiles();
  for (int64_t block = begin; block < end; ++block) {
    tile.first_row = block / blocks_across * tiling.rows;
    tile.rows = static_cast<int>(
        std::min<int64_t>(tiling.rows, tiling.region.extents[Tiling::kRow] - tile.first_row));
    move_to_columns(tile, tiling, block % blocks_across);
    for (const Stage& stage : stages) {
      if (stage.is_sweep) {
        sweep(stage.operations, tiling, tile);
      } else {
        run_all(stage.operations, tile);
      }
    }
  }
}

void assign_homes(TileProgram& program, const std::vector<int64_t>& register_bytes) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(program, register_bytes.size());
  std::map<int, Register> by_birth;
  for (size_t id = 0; id < lifetimes.size(); ++id) by_birth[lifetimes[id].first] = static_cast<Register>(id);

  struct Home {
    int64_t offset, bytes;
    int taken_until;
  };
  std::vector<Home> homes;
  program.homes.resize(register_bytes.size());
  program.workspace_bytes = round_up(static_cast<int64_t>(register_bytes.size() * sizeof(void*)), kCacheLine);
  for (const auto& [birth, id] : by_birth) {
    const int64_t bytes = round_up(register_bytes[id], kCacheLine);
    auto home = std::ranges::find_if(
        homes, [&, now = birth](const Home& old) { return old.bytes == bytes && old.taken_until < now; });
    if (home == homes.end()) {
      home = homes.insert(home, {program.workspace_bytes, bytes, 0});
      program.workspace_bytes += bytes;
    }
    home->taken_until = lifetimes[id].last;
    program.homes[id] = home->offset;
  }
}

}  // namespace outpace::cpu
