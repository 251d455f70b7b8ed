// Storage types and vector memory access. No kernel includes a CUDA header, so that NVRTC is quick.
// OUTPACE_CAPABILITY is that of the GPU that was planned for, which a newer one may stand in for.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using f32 = float;
using f64 = double;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;
template <typename T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;
template <typename T>
constexpr bool kIsByte = kSame<T, u8> || kSame<T, i8>;

DEVICE constexpr int least(int a, int b) { return a < b ? a : b; }
DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// A positive number that arrives as an argument. Dividing by it takes a multiplication and a shift if the
// dividend has 32 bits; it must then be below 2^31.
struct Divisor {
  u64 value;
  u32 multiplier, shift;

  DEVICE operator int() const { return static_cast<int>(value); }
};

template <typename T>
DEVICE T operator/(T dividend, const Divisor& divisor) {
  if constexpr (sizeof(T) == 8) {
    return static_cast<u64>(dividend) / divisor.value;
  } else {
    return (__umulhi(dividend, divisor.multiplier) + dividend) >> divisor.shift;
  }
}

template <typename T>
DEVICE T operator%(T dividend, const Divisor& divisor) {
  return dividend - dividend / divisor * static_cast<T>(divisor.value);
}

// Which of `count` pieces of work goes in turn `turn`.
DEVICE u32 in_walking_order(u32 turn, u32 count, bool backwards) {
  return backwards ? count - 1 - turn : turn;
}

// Lets the next kernel start. It waits for all of this one before it touches what this run writes.
DEVICE void release_next_kernel() {
#if OUTPACE_CAPABILITY >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_previous_kernel() {
#if OUTPACE_CAPABILITY >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A stored element as the type that it is computed in.
template <typename T>
DEVICE T widen(T value) {
  return value;
}
DEVICE f32 widen(bf16 value) { return __uint_as_float(static_cast<u32>(value.bits) << 16); }
DEVICE f32 widen(f16 value) {
#ifdef __CUDA_ARCH__
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  return __builtin_bit_cast(_Float16, value.bits);
#endif
}

template <typename T, typename Wide>
DEVICE T narrow(Wide value) {
  if constexpr (kSame<T, bf16>) {
    const u32 bits = __float_as_uint(value);
    return {static_cast<u16>(value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (kSame<T, f16>) {
#ifdef __CUDA_ARCH__
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(static_cast<f32>(value)));
    return half;
#else
    return {__builtin_bit_cast(u16, static_cast<_Float16>(value))};
#endif
  } else {
    return static_cast<T>(value);
  }
}

template <typename T>
DEVICE u32 narrow_pair(f32 low, f32 high) {
#if OUTPACE_CAPABILITY >= 80
  u32 pair;
  if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return narrow<T>(low).bits | static_cast<u32>(narrow<T>(high).bits) << 16;
#endif
}

// Near this number the floats are whole, so their low bits are an integer. Adding it converts four times as
// fast as the instructions for conversion do.
constexpr f32 kWhole = 0x1.8p23F;
constexpr u32 kWholeBits = 0x4B400000;

// Elements that were read one by one.
template <typename T, int N>
struct Loose {
  T lanes[N];

  DEVICE auto operator[](int lane) const { return widen(lanes[lane]); }
  DEVICE f32 byte_as_float(int lane) const { return __uint_as_float(kWholeBits + lanes[lane]) - kWhole; }
  DEVICE i32 byte_as_integer(int lane) const { return lanes[lane]; }
  DEVICE void set(int lane, T value) { lanes[lane] = value; }
};

template <typename T>
constexpr int kPerWord = kIsHalf<T> ? 2 : (kIsByte<T> ? 4 : 1);

// Neighbouring elements, which move in accesses of up to 16 bytes.
template <typename T, int N, int PerWord = (N % kPerWord<T> == 0 ? kPerWord<T> : 1)>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack : Loose<T, N> {
  template <typename Wide>
  DEVICE static Pack of(const Wide (&values)[N]) {
    Pack pack;
    UNROLL for (int lane = 0; lane < N; ++lane) pack.lanes[lane] = narrow<T>(values[lane]);
    return pack;
  }
};

// Halves stay in pairs until they are used, so that a load needs few registers and nothing waits on it.
template <typename T, int N>
struct alignas(2 * N) Pack<T, N, 2> {
  u32 pairs[N / 2];

  DEVICE f32 operator[](int lane) const {
#ifdef __CUDA_ARCH__
    u16 halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pairs[lane / 2]));
    return widen(T{halves[lane % 2]});
#else
    return widen(T{static_cast<u16>(pairs[lane / 2] >> lane % 2 * 16)});
#endif
  }
  // The lane must hold zero.
  DEVICE void set(int lane, T value) { pairs[lane / 2] |= static_cast<u32>(value.bits) << lane % 2 * 16; }

  DEVICE static Pack of(const f32 (&values)[N]) {
    Pack pack;
    UNROLL for (int i = 0; i < N / 2; ++i) pack.pairs[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
    return pack;
  }
};

// Bytes stay in fours.
template <typename T, int N>
struct alignas(N < 16 ? N : 16) Pack<T, N, 4> {
  u32 words[N / 4];

  DEVICE T operator[](int lane) const { return static_cast<T>(words[lane / 4] >> lane % 4 * 8); }
  // A dot product picks the byte in one instruction, and leaves the integer unit to what follows.
  DEVICE i32 byte_as_integer(int lane) const {
#ifdef __CUDA_ARCH__
    if constexpr (kSame<T, i8>) return __dp4a(static_cast<i32>(words[lane / 4]), 1 << lane % 4 * 8, 0);
    return static_cast<i32>(__dp4a(words[lane / 4], 1U << lane % 4 * 8, 0U));
#else
    return static_cast<T>(words[lane / 4] >> lane % 4 * 8);
#endif
  }
  DEVICE f32 byte_as_float(int lane) const {
#ifdef __CUDA_ARCH__
    constexpr u32 kOffset = kSame<T, i8> ? 128 : 0;
    return __uint_as_float(
               __byte_perm(words[lane / 4] ^ kOffset * 0x01010101, kWholeBits, 0x7650 + lane % 4)) -
           (kWhole + kOffset);
#else
    return (*this)[lane];
#endif
  }
  // The byte's bits under `mask`, less a whole number. The lanes of a word share most of that work.
  DEVICE f32 code_less(int lane, u8 mask, f32 whole) const {
    const u32 word = words[lane / 4] & mask * 0x01010101U;
#ifdef __CUDA_ARCH__
    return __uint_as_float(__byte_perm(word, kWholeBits, 0x7650 + lane % 4)) - (kWhole + whole);
#else
    return static_cast<f32>(word >> lane % 4 * 8 & 0xFF) - whole;
#endif
  }
  // The lane must hold zero.
  DEVICE void set(int lane, T value) {
    words[lane / 4] |= static_cast<u32>(static_cast<u8>(value)) << lane % 4 * 8;
  }

  DEVICE static Pack of(const T (&values)[N]) {
    Pack pack = {};
#ifdef __CUDA_ARCH__
    UNROLL for (int i = 0; i < N; i += 4) {
      pack.words[i / 4] = __byte_perm(__byte_perm(values[i], values[i + 1], 0x40),
                                      __byte_perm(values[i + 2], values[i + 3], 0x40), 0x5410);
    }
#else
    for (int lane = 0; lane < N; ++lane) pack.set(lane, values[lane]);
#endif
    return pack;
  }
};

template <int N, typename T>
DEVICE Pack<T, N> load_pack(const T* source) {
  return *reinterpret_cast<const Pack<T, N>*>(source);
}

template <int N, typename T, typename Wide>
DEVICE void store_pack(T* destination, const Wide (&values)[N]) {
  *reinterpret_cast<Pack<T, N>*>(destination) = Pack<T, N>::of(values);
}

// Sixteen bytes of any type.
using Vector = Pack<u32, 4>;

DEVICE Vector load_vector(const void* source, bool exists) {
  return exists ? *static_cast<const Vector*>(source) : Vector{};
}

// With zeros after them.
DEVICE Vector first_bytes(Vector vector, int bytes) {
  UNROLL for (int word = 0; word < 4; ++word) {
    const int kept = bytes - 4 * word;
    vector.lanes[word] &= kept >= 4 ? ~0U : (kept <= 0 ? 0 : (1U << 8 * kept) - 1);
  }
  return vector;
}
