// All steps of a recurrent layer, as ir/graph.h defines it. A cluster takes a few sequences of one direction.
// Each of its blocks holds the weights of 32 units in registers, and sends those units' new state to all the
// others.
#pragma once

#include "hopper.cuh"

enum class Cell { tanh, relu, gru_reset_before, gru_reset_after, lstm };

struct Layer {
  const f32 *driven, *weights, *bias, *initial;
  const i32* lengths;
  f32* result;
  int steps, batch, directions, units, sequences, starts_backward;  // `sequences` is of one cluster
};

// In a product, 16 threads share a unit, and each takes 4 columns of every 64. Between products, a thread
// owns one unit of one sequence.
template <Cell kCell, int kPasses>
class Recurrence {
 public:
  static constexpr int kGates = kCell == Cell::lstm ? 4 : (kCell <= Cell::relu ? 1 : 3);
  static constexpr int kUnits = 32, kTeam = 16, kSequences = 16, kWidth = 64 * kPasses;

  struct Shared {
    alignas(16) f32 states[2][kSequences][kWidth];
    f32 sums[kSequences][4][kUnits + 1];
  };

  DEVICE Recurrence(const Layer& layer, Shared& shared)
      : layer_(layer), shared_(shared), blocks_((layer.units + kUnits - 1) / kUnits) {
    const int cluster = blockIdx.x / blocks_, first_unit = blockIdx.x % blocks_ * kUnits;
    direction_ = cluster % layer.directions;
    first_item_ = cluster / layer.directions * layer.sequences;
    count_ = least(layer.sequences, layer.batch - first_item_);
    unit_ = first_unit + threadIdx.x % kUnits;
    owns_ = sequence() < count_ && unit_ < layer.units;
    const int row = first_unit + threadIdx.x / kTeam;
    UNROLL for (int gate = 0; gate < kGates; ++gate) {
      const f32* weights = layer.weights + ((direction_ * kGates + gate) * layer.units + row) * layer.units;
      UNROLL for (int i = 0; i < 4 * kPasses; ++i) {
        const int column = i / 4 * 64 + threadIdx.x % kTeam * 4 + i % 4;
        weights_[gate][i] = row < layer.units && column < layer.units ? weights[column] : 0;
      }
      bias_[gate] = owns_ ? layer.bias[(direction_ * kGates + gate) * layer.units + unit_] : 0;
    }
  }

  DEVICE void run() {
    for (int i = threadIdx.x; i < 2 * kSequences * kWidth; i += blockDim.x) (&shared_.states[0][0][0])[i] = 0;
    int longest = 0;
    for (int each = 0; each < count_; ++each) longest = max(longest, length_of(each));
    const int length = owns_ ? length_of(sequence()) : 0;
    f32 hidden = owns_ ? layer_.initial[offset_of(0)] : 0;
    f32 memory = owns_ && kCell == Cell::lstm ? layer_.initial[offset_of(1)] : 0;
    arrive();
    wait();
    share(hidden);
    for (int step = 0; step < longest; ++step) {
      const int time = layer_.starts_backward != 0 || direction_ > 0 ? length - 1 - step : step;
      const i64 row =
          (static_cast<i64>(time) * layer_.batch + first_item_ + sequence()) * layer_.directions + direction_;
      f32 driven[kGates];
      UNROLL for (int gate = 0; gate < kGates; ++gate) {
        driven[gate] = step < length ? layer_.driven[(row * kGates + gate) * layer_.units + unit_] : 0;
      }
      wait();
      f32 new_memory = memory;
      const f32 new_hidden = advanced(driven, hidden, new_memory);
      if (step < length) {
        hidden = new_hidden;
        memory = new_memory;
      }
      share(hidden);
      if (step < length) layer_.result[offset_of(time)] = hidden;
    }
    wait();  // a block's shared memory ends with it
    if (!owns_) return;
    for (int time = length; time < layer_.steps; ++time) layer_.result[offset_of(time)] = 0;
    layer_.result[offset_of(layer_.steps)] = hidden;
    if (kCell == Cell::lstm) layer_.result[offset_of(layer_.steps + 1)] = memory;
  }

 private:
  DEVICE static int sequence() { return threadIdx.x / kUnits; }
  DEVICE static void arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
  DEVICE static void wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

  DEVICE int length_of(int each) const {
    return least(max(layer_.lengths[first_item_ + each], 0), layer_.steps);
  }
  DEVICE i64 offset_of(i64 plane) const {
    return ((plane * layer_.directions + direction_) * layer_.batch + first_item_ + sequence()) *
               layer_.units +
           unit_;
  }

  // Into the states that no block is reading. They are whole after the next `wait`.
  DEVICE void share(f32 value) {
    current_ ^= 1;
    const auto address =
        static_cast<u32>(__cvta_generic_to_shared(&shared_.states[current_][sequence()][unit_]));
    for (int block = 0; owns_ && block < blocks_; ++block)
      asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(in_block(address, block)), "f"(value) : "memory");
    arrive();
  }

  // Half of a team's threads go on with each of two sums.
  DEVICE static f32 halved(f32 first, f32 second, int distance) {
    const bool takes_second = (threadIdx.x & distance) != 0;
    return (takes_second ? second : first) + __shfl_xor_sync(~0U, takes_second ? first : second, distance);
  }

  template <int kFirst, int kEnd>
  DEVICE void multiply() {
    _Pragma("unroll 2") for (int each = 0; each < count_; ++each) {
      f32 sums[4] = {};
      UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        const Pack<f32, 4> state =
            load_pack<4>(&shared_.states[current_][each][64 * pass + threadIdx.x % kTeam * 4]);
        UNROLL for (int gate = kFirst; gate < kEnd; ++gate) {
          UNROLL for (int i = 0; i < 4; ++i) sums[gate] += weights_[gate][4 * pass + i] * state[i];
        }
      }
      f32 sum = halved(halved(sums[0], sums[2], 8), halved(sums[1], sums[3], 8), 4);
      sum += __shfl_xor_sync(~0U, sum, 2);
      sum += __shfl_xor_sync(~0U, sum, 1);
      if (threadIdx.x % 4 == 0) shared_.sums[each][threadIdx.x % kTeam / 4][threadIdx.x / kTeam] = sum;
    }
    __syncthreads();
  }

  DEVICE f32 recurred(int gate) const {
    return owns_ ? shared_.sums[sequence()][gate][threadIdx.x % kUnits] + bias_[gate] : 0;
  }

  DEVICE f32 advanced(const f32 (&driven)[kGates], f32 hidden, f32& memory) {
    multiply<0, kCell == Cell::gru_reset_before ? 2 : kGates>();
    const auto total = [&](int gate) { return driven[gate] + recurred(gate); };
    const f32 first = total(0);
    if constexpr (kCell == Cell::tanh) {
      return op_tanh(first);
    } else if constexpr (kCell == Cell::relu) {
      return op_max(first, 0.0F);
    } else if constexpr (kCell == Cell::lstm) {
      memory = op_sigmoid(total(2)) * memory + op_sigmoid(first) * op_tanh(total(3));
      return op_sigmoid(total(1)) * op_tanh(memory);
    } else {
      f32 reset = op_sigmoid(total(1));
      if constexpr (kCell == Cell::gru_reset_before) {
        share(reset * hidden);
        wait();
        multiply<2, 3>();
        reset = 1;
      }
      const f32 kept = op_sigmoid(first);
      return (1 - kept) * op_tanh(driven[2] + reset * recurred(2)) + kept * hidden;
    }
  }

  const Layer& layer_;
  Shared& shared_;
  int blocks_, direction_, first_item_, count_, unit_, current_ = 0;
  bool owns_;
  f32 weights_[kGates][4 * kPasses], bias_[kGates];
};

template <Cell kCell, int kPasses>
DEVICE void recur(const Layer& layer) {
  __shared__ typename Recurrence<kCell, kPasses>::Shared shared;
  Recurrence<kCell, kPasses>(layer, shared).run();
}
