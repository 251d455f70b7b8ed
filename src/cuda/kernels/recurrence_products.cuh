// The two ways in which a block of recurrence.cuh multiplies the state by the weights of its 32 units, which
// it holds in registers. Each says which cells, of one unit and one sequence, a thread owns. Four
// neighbouring threads' new states are 16 neighbouring bytes.
#pragma once

#include "warp_products.cuh"

constexpr int kUnitsOfABlock = 32;

// Of one direction, with zeros beyond its units.
struct RecurrentWeights {
  const f32* elements;
  int units;

  DEVICE f32 at(int gate, int unit, int column) const {
    return unit < units && column < units ? elements[(gate * units + unit) * units + column] : 0;
  }
};

// In float32. In a product, 16 threads share a unit, and each takes 4 columns of every 64.
template <int kGates, int kPasses>
class ExactProducts {
 public:
  static constexpr int kOwned = 1, kTeam = 16, kSequences = 16;

  struct Shared {
    alignas(16) f32 states[2][kSequences][64 * kPasses];
    f32 sums[kSequences][4][kUnitsOfABlock + 1];
  };

  DEVICE static int unit() { return threadIdx.x % kUnitsOfABlock; }
  DEVICE static int sequence(int /*cell*/) { return threadIdx.x / kUnitsOfABlock; }
  DEVICE static int sending_threads(int sequences) { return sequences * kUnitsOfABlock; }
  DEVICE static u32 word_of(const f32 (&states)[kOwned]) { return __float_as_uint(states[0]); }
  DEVICE static const void* place_of_four(const Shared& shared, int side, int unit) {
    return &shared.states[side][sequence(0)][unit / 4 * 4];
  }

  DEVICE ExactProducts(const RecurrentWeights& weights, int first_unit) {
    UNROLL for (int gate = 0; gate < kGates; ++gate) {
      UNROLL for (int i = 0; i < 4 * kPasses; ++i) weights_[gate][i] =
          weights.at(gate, first_unit + threadIdx.x / kTeam, i / 4 * 64 + threadIdx.x % kTeam * 4 + i % 4);
    }
  }

  template <int kFirst, int kEnd>
  DEVICE void multiply(Shared& shared, int side, int sequences, f32 (&results)[kOwned][4]) const {
    _Pragma("unroll 2") for (int each = 0; each < sequences; ++each) {
      f32 sums[4] = {};
      UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        const Pack<f32, 4> state =
            load_pack<4>(&shared.states[side][each][64 * pass + threadIdx.x % kTeam * 4]);
        UNROLL for (int gate = kFirst; gate < kEnd; ++gate) {
          UNROLL for (int i = 0; i < 4; ++i) sums[gate] += weights_[gate][4 * pass + i] * state[i];
        }
      }
      f32 sum = halved(halved(sums[0], sums[2], 8), halved(sums[1], sums[3], 8), 4);
      sum += __shfl_xor_sync(~0U, sum, 2);
      sum += __shfl_xor_sync(~0U, sum, 1);
      if (threadIdx.x % 4 == 0) shared.sums[each][threadIdx.x % kTeam / 4][threadIdx.x / kTeam] = sum;
    }
    __syncthreads();
    UNROLL for (int gate = kFirst; gate < kEnd; ++gate) results[0][gate] =
        sequence(0) < sequences ? shared.sums[sequence(0)][gate][unit()] : 0;
  }

 private:
  // Half of a team's threads go on with each of two sums.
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
  static constexpr int kOwned = 2;

  struct Shared {
    alignas(16) T states[2][64 * kPasses][8];
  };

  DEVICE static int unit() { return threadIdx.x / 4; }
  DEVICE static int sequence(int cell) { return threadIdx.x % 4 * 2 + cell; }
  DEVICE static int sending_threads(int /*sequences*/) { return 4 * kUnitsOfABlock; }
  DEVICE static u32 word_of(const f32 (&states)[kOwned]) { return narrow_pair<T>(states[0], states[1]); }
  DEVICE static const void* place_of_four(const Shared& shared, int side, int unit) {
    return shared.states[side][unit];
  }

  DEVICE HalfProducts(const RecurrentWeights& weights, int first_unit) {
    UNROLL for (int gate = 0; gate < kGates; ++gate) {
      UNROLL for (int i = 0; i < 2 * kSteps; ++i) {
        const int row = first_unit + unit(), column = 8 * i + threadIdx.x % 4 * 2;
        weights_[gate / 2][i / 2][i % 2 * 2 + gate % 2] =
            narrow_pair<T>(weights.at(gate, row, column), weights.at(gate, row, column + 1));
      }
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
