// All steps of a recurrent layer, as ir/graph.h defines it. A job is a few sequences of one direction, and a
// team of blocks takes it through all its steps. Each block computes 32 units, and shares their new state
// with the others.
#pragma once

#include "recurrence_exchange.cuh"

enum class Cell { tanh, relu, gru_reset_before, gru_reset_after, lstm };

struct Layer {
  const f32 *driven, *weights, *bias, *initial;
  const i32* lengths;
  f32* result;
  int steps, batch, directions, units, starts_backward;
  int sequences, team;  // of a job, and the blocks that take it
};

// One block's part in one job.
template <Cell kCell, int kGates, typename Products, typename Exchange>
class Recurrence {
 public:
  DEVICE static void run(const Layer& layer, Exchange& exchange, int job) {
    Recurrence(layer, exchange, job).run_steps();
  }

 private:
  static constexpr int kOwned = Products::kOwned;
  using States = f32[kOwned];
  using Gates = f32[kOwned][4];

  DEVICE Recurrence(const Layer& layer, Exchange& exchange, int job)
      : layer_(layer),
        exchange_(exchange),
        first_unit_(blockIdx.x % layer.team * kUnitsOfABlock),
        unit_(first_unit_ + Products::unit()),
        direction_(job % layer.directions),
        first_item_(job / layer.directions * layer.sequences),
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
    exchange_.open(Products::sending_threads(count_));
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
    exchange_.receive();  // a block may not end, or share again, with a turn under way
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

  DEVICE void share(const States& states) const {
    States owned;
    UNROLL for (int cell = 0; cell < kOwned; ++cell) owned[cell] = owns(cell) ? states[cell] : 0;
    exchange_.share(Products::word_of(owned));
  }

  // Of the states that were shared last, by the weights of gates [kFirst, kEnd).
  template <int kFirst, int kEnd>
  DEVICE void multiply(Gates& sums) {
    products_.template multiply<kFirst, kEnd>(exchange_.states(), exchange_.receive(), count_, sums);
  }

  DEVICE void advance(const Gates& driven, int step) {
    Gates sums;
    multiply<0, kCell == Cell::gru_reset_before ? 2 : kGates>(sums);
    const auto total = [&](int cell, int gate) {
      return driven[cell][gate] + (sums[cell][gate] + bias_[gate]);
    };
    if constexpr (kCell == Cell::gru_reset_before) {
      States reset;
      UNROLL for (int cell = 0; cell < kOwned; ++cell) reset[cell] =
          op_sigmoid(total(cell, 1)) * hidden_[cell];
      share(reset);
      multiply<2, 3>(sums);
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
  Exchange& exchange_;
  int first_unit_, unit_, direction_, first_item_, count_;
  Products products_;
  f32 bias_[kGates];
  int lengths_[kOwned];
  States hidden_, memory_;
};

// With a cluster for each job. It has at least two blocks, as sending requires, so one may have no units.
template <Cell kCell, int kGates, typename Products>
DEVICE void recur_in_clusters(const Layer& layer) {
  using Exchange = ClusterExchange<Products>;
  __shared__ typename Exchange::Shared shared;
  Exchange exchange(shared, ceil_div(layer.units, kUnitsOfABlock), blockIdx.x % layer.team);
  Recurrence<kCell, kGates, Products, Exchange>::run(layer, exchange, blockIdx.x / layer.team);
}

// With no more teams than the GPU holds at once, so each may take several jobs.
template <Cell kCell, int kGates, typename Products>
DEVICE void recur_with_mailboxes(const Layer& layer, int jobs, u32* counters) {
  using Exchange = MailboxExchange<Products>;
  __shared__ typename Products::Shared states;
  Exchange exchange(states, layer.team, counters);
  for (int block = blockIdx.x; block < layer.team * jobs; block += gridDim.x)
    Recurrence<kCell, kGates, Products, Exchange>::run(layer, exchange, block / layer.team);
  exchange.close();
}
