#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "cpu/routines.h"
#include "cpu/threads.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kFewestForRadix = 256, kFewestCandidates = 64, kMostInserted = 16;
constexpr double kCyclesPerElement = 8;

// An unsigned number that sorts as `value` does.
template <typename T>
auto key_of(T value) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(value == 0 ? T{0} : value);
    return std::isnan(value) ? ~Key{0} : ((bits & kSign) != 0 ? ~bits : bits | kSign);
  } else {
    return static_cast<Key>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

// Sorts entries, which hold a key above a position, by their keys and stably. Returns where they end up.
template <typename Entry>
Entry* radix_sorted(Entry* entries, Entry* spare, int64_t count) {
  for (int shift = 4 * sizeof(Entry); shift < 8 * sizeof(Entry); shift += 8) {
    const auto digit = [&](int64_t i) { return static_cast<uint8_t>(entries[i] >> shift); };
    std::array<int64_t, 256> starts{};
    for (int64_t i = 0; i < count; ++i) ++starts[digit(i)];
    if (starts[digit(0)] == count) continue;
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i) spare[starts[digit(i)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

// The first position in [begin, end) whose value `holds` is false for, or else `end`.
template <typename T, typename Predicate>
int64_t first_unless(const T* row, int64_t begin, int64_t end, Predicate holds) {
  constexpr int kBlock = 16;
  for (; begin + kBlock <= end; begin += kBlock) {
    int holding = 0;
    for (int i = 0; i < kBlock; ++i)
      holding += holds(row[begin + i]) ? 1 : 0;  // which the compiler vectorizes
    if (holding < kBlock) break;
  }
  return std::find_if_not(row + begin, row + end, holds) - row;
}

template <typename T>
struct RowSorter {
  using Key = decltype(key_of(T{}));
  using Entry = std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>;

  int64_t length, count;
  Key flip;

  int64_t capacity() const { return std::min(length, std::max(4 * count, kFewestCandidates)); }

  Entry entry_at(const T* row, int64_t position) const {
    return Entry{key_of(row[position]) ^ flip} << (8 * sizeof(Key)) | static_cast<Key>(position);
  }

  // The first position from `start` on whose value may sort before that of the earlier entry `bar`.
  int64_t next_candidate(const T* row, int64_t start, Entry bar) const {
    const T value = row[static_cast<Key>(bar)];
    return flip == 0 ? first_unless(row, start, length, [value](T x) { return x >= value; })
                     : first_unless(row, start, length, [value](T x) { return x <= value; });
  }

  // So few are quickest kept in order all along.
  void insert_best(const T* row, Entry* entries) const {
    const auto insert = [&](Entry entry, int64_t place) {
      for (; place > 0 && entries[place - 1] > entry; --place) entries[place] = entries[place - 1];
      entries[place] = entry;
    };
    for (int64_t i = 0; i < count; ++i) insert(entry_at(row, i), i);
    for (int64_t i = count; (i = next_candidate(row, i, entries[count - 1])) < length; ++i) {
      if (entry_at(row, i) < entries[count - 1]) insert(entry_at(row, i), count - 1);
    }
  }

  // Whenever the candidates fill up, the best stay and the worst of those bars the rest. Returns where they
  // end up.
  Entry* select_best(const T* row, Entry* entries) const {
    const int64_t most = capacity();
    int64_t held = 0, next = most;
    for (; held < most; ++held) entries[held] = entry_at(row, held);
    while (next < length) {
      std::nth_element(entries, entries + count - 1, entries + held);
      const Entry bar = entries[count - 1];
      for (held = count; held < most && (next = next_candidate(row, next, bar)) < length; ++next)
        entries[held++] = entry_at(row, next);
    }
    if (most == length && length >= kFewestForRadix) return radix_sorted(entries, entries + length, length);
    std::nth_element(entries, entries + count, entries + held);
    std::sort(entries, entries + count);
    return entries;
  }

  void sort(const T* row, int64_t* positions, Entry* entries) const {
    if (count <= kMostInserted) {
      insert_best(row, entries);
    } else {
      entries = select_best(row, entries);
    }
    for (int64_t i = 0; i < count; ++i) positions[i] = static_cast<int64_t>(static_cast<Key>(entries[i]));
  }
};

}  // namespace

Kernel sort_kernel(const Step& step, DType dtype, int available_threads) {
  const View& x = step.operands[0];
  const View& result = step.results[0];
  const int64_t elements = element_count(x.shape);
  const int threads = threads_for(static_cast<double>(elements) * kCyclesPerElement, available_threads);
  return with_routine_type(dtype, [&]<typename T>(T) -> Kernel {
    using Key = typename RowSorter<T>::Key;
    using Entry = typename RowSorter<T>::Entry;
    const RowSorter<T> sorter{x.shape.back(), result.shape.back(),
                              std::get<Sort>(step.attributes).descending ? ~Key{0} : Key{0}};
    const auto launch = [=](const Memory& memory) {
      share_out(threads, elements / sorter.length, [&](int thread, int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          sorter.sort(elements_of<T>(memory, x) + row * sorter.length,
                      elements_of<int64_t>(memory, result) + row * sorter.count,
                      reinterpret_cast<Entry*>(memory.workspaces[thread]));
        }
      });
    };
    return {"sort", launch, 2 * sorter.capacity() * int64_t{sizeof(Entry)}};
  });
}

}  // namespace outpace::cpu
