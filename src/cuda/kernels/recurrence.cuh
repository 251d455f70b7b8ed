// All steps of a recurrent layer, as ir/graph.h defines it. A cluster takes a few sequences of one direction.
// Each of its blocks computes 32 units, and sends their new state to all the blocks.
//
// The states have two sides, each with a barrier that counts the bytes that arrive. A block can send to a
// side only after it has heard from all the others, which by then have finished reading that side.
#pragma once

#include "hopper.cuh"
#include "recurrence_products.cuh"

enum class Cell { tanh, relu, gru_reset_before, gru_reset_after, lstm };

struct Layer {
  const f32 *driven, *weights, *bias, *initial;
  const i32* lengths;
  f32* result;
  int steps, batch, directions, units, sequences, starts_backward;  // `sequences` is of one cluster
  int cluster;  // at least two blocks, as sending requires
};

template <Cell kCell, int kGates, typename Products>
class Recurrence {
 public:
  DEVICE static void run(const Layer& layer) {
    __shared__ Shared shared;
    Recurrence(layer, shared).run_steps();
  }

 private:
  static constexpr int kOwned = Products::kOwned;
  using States = f32[kOwned];
  using Gates = f32[kOwned][4];

  struct Shared {
    typename Products::Shared products;
    u64 barriers[2];
  };

  DEVICE Recurrence(const Layer& layer, Shared& shared)
      : layer_(layer),
        shared_(shared),
        blocks_(ceil_div(layer.units, kUnitsOfABlock)),
        first_unit_(blockIdx.x % layer.cluster * kUnitsOfABlock),
        unit_(first_unit_ + Products::unit()),
        direction_(blockIdx.x / layer.cluster % layer.directions),
        first_item_(blockIdx.x / layer.cluster / layer.directions * layer.sequences),
        count_(least(layer.sequences, layer.batch - first_item_)),
        products_({layer.weights + direction_ * kGates * layer.units * layer.units, layer.units},
                  first_unit_) {
    UNROLL for (int gate = 0; gate < kGates; ++gate) bias_[gate] =
        unit_ < layer.units ? layer.bias[(direction_ * kGates + gate) * layer.units + unit_] : 0;
    UNROLL for (int cell = 0; cell < kOwned; ++cell) {
      lengths_[cell] = owns(cell) ? length_of(Products::sequence(cell)) : 0;
      hidden_[cell] = owns(cell) ? layer.initial[offset_of(0, cell)] : 0;
      memory_[cell] = owns(cell) && kCell == Cell::lstm ? layer.initial[offset_of(1, cell)] : 0;
    }
  }

  DEVICE void run_steps() {
    open_both_sides();
    if (first_unit_ >= layer_.units) return;
    int longest = 0;
    for (int each = 0; each < count_; ++each) longest = max(longest, length_of(each));
    Gates driven, next;
    fetch(next, 0);
    share(hidden_);
    _Pragma("unroll 1") for (int step = 0; step < longest; ++step) {
      UNROLL for (int i = 0; i < 4 * kOwned; ++i) driven[i / 4][i % 4] = next[i / 4][i % 4];
      fetch(next, step + 1);
      advance(driven, step);
      share(hidden_);
      UNROLL for (int cell = 0; cell < kOwned; ++cell) {
        if (step < lengths_[cell]) layer_.result[offset_of(time_of(step, cell), cell)] = hidden_[cell];
      }
    }
    receive();  // a block's shared memory ends with it
    UNROLL for (int cell = 0; cell < kOwned; ++cell) {
      if (!owns(cell)) continue;
      for (int time = lengths_[cell]; time < layer_.steps; ++time) layer_.result[offset_of(time, cell)] = 0;
      layer_.result[offset_of(layer_.steps, cell)] = hidden_[cell];
      if (kCell == Cell::lstm) layer_.result[offset_of(layer_.steps + 1, cell)] = memory_[cell];
    }
  }

  DEVICE bool owns(int cell) const { return Products::sequence(cell) < count_ && unit_ < layer_.units; }
  DEVICE int length_of(int each) const {
    return least(max(layer_.lengths[first_item_ + each], 0), layer_.steps);
  }
  DEVICE int time_of(int step, int cell) const {
    return layer_.starts_backward != 0 || direction_ > 0 ? lengths_[cell] - 1 - step : step;
  }
  DEVICE i64 offset_of(i64 plane, int cell) const {
    const i64 item = first_item_ + Products::sequence(cell);
    return ((plane * layer_.directions + direction_) * layer_.batch + item) * layer_.units + unit_;
  }

  DEVICE void fetch(Gates& driven, int step) const {
    UNROLL for (int cell = 0; cell < kOwned; ++cell) {
      const i64 item = i64{time_of(step, cell)} * layer_.batch + first_item_ + Products::sequence(cell);
      const f32* gates =
          layer_.driven + (item * layer_.directions + direction_) * kGates * layer_.units + unit_;
      UNROLL for (int gate = 0; gate < 4; ++gate) driven[cell][gate] =
          gate < kGates && step < lengths_[cell] ? gates[gate * layer_.units] : 0;
    }
  }

  DEVICE u32 barrier_of(int side) const { return shared_address(&shared_.barriers[side]); }
  DEVICE void expect_states(int side) const {
    barrier_expect(barrier_of(side), 4 * Products::sending_threads(count_) * blocks_);
  }

  DEVICE void open_both_sides() {
    u32* const words = reinterpret_cast<u32*>(&shared_.products);
    for (int i = threadIdx.x; i < sizeof(shared_.products) / 4; i += blockDim.x) words[i] = 0;
    if (threadIdx.x < 2) {
      barrier_init(barrier_of(threadIdx.x), 1);
      expect_states(threadIdx.x);
      publish_barriers();
    }
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  // Four threads gather their states, and each sends them to a quarter of the blocks.
  DEVICE void share(const States& states) const {
    if (threadIdx.x >= Products::sending_threads(count_)) return;
    States owned;
    UNROLL for (int cell = 0; cell < kOwned; ++cell) owned[cell] = owns(cell) ? states[cell] : 0;
    f32 words[4];
    UNROLL for (int i = 0; i < 4; ++i) words[i] =
        __uint_as_float(__shfl_sync(~0U, Products::word_of(owned), i, 4));
    const u32 place = shared_address(Products::place_of_four(shared_.products, turn_ % 2, unit_));
    UNROLL for (int first = 0; first < 8; first += 4) {
      const int block = first + threadIdx.x % 4;
      if (block < blocks_) send(in_block(place, block), words, in_block(barrier_of(turn_ % 2), block));
    }
  }

  // Waits for what all blocks shared last, and returns its side.
  DEVICE int receive() {
    const int side = turn_ % 2;
    barrier_wait(barrier_of(side), turn_++ / 2 % 2);
    if (threadIdx.x == 0) expect_states(side);
    return side;
  }

  DEVICE void advance(const Gates& driven, int step) {
    Gates sums;
    products_.template multiply<0, kCell == Cell::gru_reset_before ? 2 : kGates>(shared_.products, receive(),
                                                                                 count_, sums);
    const auto total = [&](int cell, int gate) {
      return driven[cell][gate] + (sums[cell][gate] + bias_[gate]);
    };
    if constexpr (kCell == Cell::gru_reset_before) {
      States reset;
      UNROLL for (int cell = 0; cell < kOwned; ++cell) reset[cell] =
          op_sigmoid(total(cell, 1)) * hidden_[cell];
      share(reset);
      products_.template multiply<2, 3>(shared_.products, receive(), count_, sums);
    }
    UNROLL for (int cell = 0; cell < kOwned; ++cell) {
      const f32 first = total(cell, 0);
      f32 hidden, memory = 0;
      if constexpr (kCell == Cell::tanh) {
        hidden = op_tanh(first);
      } else if constexpr (kCell == Cell::relu) {
        hidden = op_max(first, 0.0F);
      } else if constexpr (kCell == Cell::lstm) {
        memory = op_sigmoid(total(cell, 2)) * memory_[cell] + op_sigmoid(first) * op_tanh(total(cell, 3));
        hidden = op_sigmoid(total(cell, 1)) * op_tanh(memory);
      } else {
        const f32 reset = kCell == Cell::gru_reset_before ? 1 : op_sigmoid(total(cell, 1)),
                  kept = op_sigmoid(first);
        hidden =
            (1 - kept) * op_tanh(driven[cell][2] + reset * (sums[cell][2] + bias_[2])) + kept * hidden_[cell];
      }
      if (step < lengths_[cell]) hidden_[cell] = hidden, memory_[cell] = memory;
    }
  }

  const Layer& layer_;
  Shared& shared_;
  int blocks_, first_unit_, unit_, direction_, first_item_, count_;
  Products products_;
  f32 bias_[kGates];
  int lengths_[kOwned];
  States hidden_, memory_;
  u32 turn_ = 0;  // counts what was received
};
