// Takes the place of kernels/warp_products.cuh on the host. A copy spoils its destination at once, and
// arrives only when it is awaited, so a mistake in a kernel's pipeline shows.
#include "common.cuh"

alignas(1024) static u8 shared_memory[256 << 10];

DEVICE u8* dynamic_shared() { return shared_memory; }

struct CopiesInFlight {
  static constexpr int kMost = 256;
  struct Copy {
    void* destination;
    Vector contents;
    int batch;
  };
  Copy copies[kMost];
  int started, arrived, batches;
};
static CopiesInFlight copies_of_thread[256];

template <bool IsReadAgain = false>
DEVICE void start_copy(void* destination, const void* source, int bytes) {
  CopiesInFlight& own = copies_of_thread[threadIdx.x];
  own.copies[own.started++ % own.kMost] = {destination, first_bytes(load_vector(source, bytes > 0), bytes),
                                           own.batches};
  __builtin_memset(destination, 0xFF, sizeof(Vector));
}

DEVICE void commit_copies() { ++copies_of_thread[threadIdx.x].batches; }

template <int Pending>
DEVICE void await_copies() {
  CopiesInFlight& own = copies_of_thread[threadIdx.x];
  for (; own.arrived < own.started; ++own.arrived) {
    const auto& copy = own.copies[own.arrived % own.kMost];
    if (copy.batch >= own.batches - Pending) break;
    *static_cast<Vector*>(copy.destination) = copy.contents;
  }
}

DEVICE void load_matrices(u32 (&parts)[4], const void* row) {
  u32 rows[32][4];
  running->gather(row, sizeof rows[0], rows);
  for (int i = 0; i < 4; ++i) parts[i] = rows[8 * i + threadIdx.x % 32 / 4][threadIdx.x % 4];
}

template <typename T>
DEVICE u32 as_operand(u32 bits) {
  return kSame<T, f32> && (bits & 0x7F800000) != 0x7F800000 ? bits + 0x1000 & ~0x1FFF : bits;
}

template <typename Sum, typename T>
DEVICE Sum element_of(u32 word, int index) {
  T elements[4 / sizeof(T)];
  __builtin_memcpy(elements, &word, sizeof word);
  if constexpr (kIsByte<T> && kSame<Sum, f32>) {
    const int exponent = elements[index] >> 3 & 15, fraction = elements[index] & 7;
    const f32 magnitude = exponent == 0 ? ldexpf(fraction, -9) : ldexpf(8 + fraction, exponent - 10);
    return exponent == 15 && fraction == 7 ? NAN : (elements[index] & 0x80 ? -magnitude : magnitude);
  } else {
    return widen(elements[index]);
  }
}

template <typename T, typename Sum>
DEVICE void mma(Sum* sums, const u32 (&left)[4], u32 right_low, u32 right_high) {
  const u32 own[6] = {left[0], left[1], left[2], left[3], right_low, right_high};
  u32 lanes[32][6];
  running->gather(own, sizeof own, lanes);
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + i % 2;
    for (int word = 0; word < 8; ++word) {
      const u32 a = lanes[4 * row + word % 4][word / 4 * 2 + i / 2],
                b = lanes[4 * column + word % 4][4 + word / 4];
      for (int k = 0; k < 4 / sizeof(T); ++k)
        sums[i] += element_of<Sum, T>(a, k) *
                   (kSame<Sum, i32> ? element_of<Sum, i8>(b, k) : element_of<Sum, T>(b, k));
    }
  }
}
