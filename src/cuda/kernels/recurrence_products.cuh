// The two ways in which a block of recurrence.cuh multiplies the state by the weights of its 32 units, which
// it holds in registers. Each says which cells, of one unit and one sequence, a thread owns. Their
// new states make one word, and neighbouring threads' words are neighbours in shared memory.
#pragma once

#include "warp_products.cuh"

constexpr int kUnitsOfABlock = 32;

// Of one direction, with zeros beyond its units.
struct RecurrentWeights {
  const f32* elements;
  int units;

  DEVICE f32 at(int gate, int unit, int column) const {
    const f32* const row = elements + (gate * units + unit) * units;
    return unit < units && column < units ? row[column] : 0;
  }
};

// In float32. In a product, 16 threads share a unit, and each takes 4 columns of every 64.
template <int kGates, int kPasses>
class ExactProducts {
 public:
  static constexpr int kOwned = 1, kSequences = 16, kThreads = kSequences * kUnitsOfABlock,
                       kColumns = 64 * kPasses;

  struct Shared {
    alignas(16) f32 states[2][kSequences][kColumns];
    f32 sums[kSequences][4][kUnitsOfABlock + 1];
  };

  DEVICE static int unit() { return threadIdx.x % kUnitsOfABlock; }
  DEVICE static int sequence(int /*cell*/) { return threadIdx.x / kUnitsOfABlock; }
  DEVICE static int sending_threads(int sequences) { return sequences * kUnitsOfABlock; }
  DEVICE static u32 word_of(const f32 (&states)[kOwned]) { return __float_as_uint(states[0]); }
  DEVICE static u32* place_of_word(Shared& shared, int side, int block) {
    return reinterpret_cast<u32*>(&shared.states[side][sequence(0)][block * kUnitsOfABlock + unit()]);
  }

  DEVICE ExactProducts(const RecurrentWeights& weights, int first_unit) {
    UNROLL for (int gate = 0; gate < kGates; ++gate) {
      UNROLL for (int i = 0; i < 4 * kPasses; ++i) weights_[gate][i] = weights.at(
          gate, first_unit + threadIdx.x / kSharers, i / 4 * 64 + threadIdx.x % kSharers * 4 + i % 4);
    }
  }

  template <int kFirst, int kEnd>
  DEVICE void multiply(Shared& shared, int side, int sequences, f32 (&results)[kOwned][4]) const {
#if OUTPACE_CAPABILITY >= 90
    __syncthreads();  // all have read the last sums, which receiving from a cluster does not promise
#endif
    _Pragma("unroll 2") for (int each = 0; each < sequences; ++each) {
      f32 sums[4] = {};
      UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        const Pack<f32, 4> state =
            load_pack<4>(&shared.states[side][each][64 * pass + threadIdx.x % kSharers * 4]);
        UNROLL for (int gate = kFirst; gate < kEnd; ++gate) {
          UNROLL for (int i = 0; i < 4; ++i) sums[gate] += weights_[gate][4 * pass + i] * state[i];
        }
      }
      f32 sum = halved(halved(sums[0], sums[2], 8), halved(sums[1], sums[3], 8), 4);
      sum += __shfl_xor_sync(~0U, sum, 2);
      sum += __shfl_xor_sync(~0U, sum, 1);
      if (threadIdx.x % 4 == 0) shared.sums[each][threadIdx.x % kSharers / 4][threadIdx.x / kSharers] = sum;
    }
    __syncthreads();
    UNROLL for (int gate = kFirst; gate < kEnd; ++gate) results[0][gate] =
        sequence(0) < sequences ? shared.sums[sequence(0)][gate][unit()] : 0;
  }

 private:
  static constexpr int kSharers = 16;

  // Half of a unit's threads go on with each of two sums.
  DEVICE static f32 halved(f32 first, f32 second, int distance) {
    const bool takes_second = (threadIdx.x & distance) != 0;
    return (takes_second ? second : first) + __shfl_xor_sync(~0U, takes_second ? first : second, distance);
  }

  f32 weights_[kGates][4 * kPasses];
};

// In 16 bits on tensor cores, for 8 sequences. A warp's tile of 16 rows is two gates of 8 units, so that a
// thread gets all the sums of its cells.
template <typename T, int kGates, int kPasses>
class HalfProducts {
 public:
  static constexpr int kOwned = 2, kThreads = 4 * kUnitsOfABlock, kColumns = 64 * kPasses;

  struct Shared {
    alignas(16) T states[2][kColumns][8];
  };

  DEVICE static int unit() { return threadIdx.x / 4; }
  DEVICE static int sequence(int cell) { return threadIdx.x % 4 * 2 + cell; }
  DEVICE static int sending_threads(int /*sequences*/) { return kThreads; }
  DEVICE static u32 word_of(const f32 (&states)[kOwned]) { return narrow_pair<T>(states[0], states[1]); }
  DEVICE static u32* place_of_word(Shared& shared, int side, int block) {
    return reinterpret_cast<u32*>(&shared.states[side][block * kUnitsOfABlock + unit()][sequence(0)]);
  }

  // A warp's 8 rows of each gate pass through shared memory, so that its lanes load neighbouring weights.
  DEVICE HalfProducts(const RecurrentWeights& weights, int first_unit) {
    __shared__ __align__(16) T rows[kUnitsOfABlock][kColumns + 8];
    const int first_row = threadIdx.x / 32 * 8, lane = threadIdx.x % 32;
    UNROLL for (int gate = 0; gate < kGates; ++gate) {
      UNROLL for (int row = 0; row < 8; ++row) {
        UNROLL for (int column = 0; column < kColumns; column += 32) rows[first_row + row][column + lane] =
            narrow<T>(weights.at(gate, first_unit + first_row + row, column + lane));
      }
      __syncwarp();
      UNROLL for (int step = 0; step < kSteps; step += 2) {
        u32 pairs[4];
        load_matrices(pairs, &rows[first_row + lane % 8][16 * step + lane / 8 * 8]);
        UNROLL for (int i = 0; i < 4; ++i) weights_[gate / 2][step + i / 2][i % 2 * 2 + gate % 2] = pairs[i];
      }
      __syncwarp();
    }
  }

  // Even and odd steps are summed apart, which halves the chain of products that wait for one another.
  template <int kFirst, int kEnd>
  DEVICE void multiply(const Shared& shared, int side, int /*sequences*/, f32 (&results)[kOwned][4]) const {
    f32 sums[2][2][4] = {};
    UNROLL for (int step = 0; step < kSteps; step += 2) {
      u32 states[4];
      load_matrices_transposed(states, shared.states[side][16 * step + threadIdx.x % 32]);
      UNROLL for (int tile = kFirst / 2; 2 * tile < kEnd; ++tile) {
        mma<T>(sums[tile][0], weights_[tile][step], states[0], states[1]);
        mma<T>(sums[tile][1], weights_[tile][step + 1], states[2], states[3]);
      }
    }
    UNROLL for (int gate = kFirst; gate < kEnd; ++gate) {
      UNROLL for (int cell = 0; cell < kOwned; ++cell) results[cell][gate] =
          sums[gate / 2][0][gate % 2 * 2 + cell] + sums[gate / 2][1][gate % 2 * 2 + cell];
    }
  }

 private:
  static constexpr int kSteps = 4 * kPasses;

  u32 weights_[(kGates + 1) / 2][kSteps][4] = {};
};
