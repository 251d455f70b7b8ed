// The two ways in which a team, the blocks that share a recurrent layer's units, pass their states around.
// They take turns: each block shares one word a thread, and receives those of the whole team in its shared
// memory.
//
// Turns alternate between two sides. A block shares to a side again only after it has heard from all the
// others, which by then have finished reading that side.
#pragma once

#include "hopper.cuh"
#include "recurrence_products.cuh"

template <typename Products>
DEVICE void clear_states(typename Products::Shared& states) {
  u32* const words = reinterpret_cast<u32*>(&states);
  for (int i = threadIdx.x; i < sizeof(states) / 4; i += blockDim.x) words[i] = 0;
}

// From Hopper on, the team is a cluster, whose blocks write to one another's shared memory. Each side has a
// barrier that counts the bytes that arrive.
template <typename Products>
class ClusterExchange {
 public:
  struct Shared {
    typename Products::Shared products;
    u64 barriers[2];
  };

  DEVICE ClusterExchange(Shared& shared, int blocks, int rank)
      : shared_(shared), blocks_(blocks), rank_(rank) {}

  DEVICE typename Products::Shared& states() const { return shared_.products; }

  // For a job in which the first `senders` threads of each block have a word. A cluster takes only one.
  DEVICE void open(int senders) {
    senders_ = senders;
    clear_states<Products>(states());
    if (threadIdx.x == 0) {
      UNROLL for (int side = 0; side < 2; ++side) {
        barrier_init(barrier_of(side), 1);
        expect_states(side);
      }
      publish_barriers();
    }
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  // Four threads gather their words, and each sends them to a quarter of the blocks.
  DEVICE void share(u32 word) const {
    if (threadIdx.x >= senders_) return;
    f32 words[4];
    UNROLL for (int i = 0; i < 4; ++i) words[i] = __uint_as_float(__shfl_sync(~0U, word, i, 4));
    const u32 place = shared_address(Products::place_of_word(states(), turn_ % 2, rank_)) / 16 * 16;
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

 private:
  DEVICE u32 barrier_of(int side) const { return shared_address(&shared_.barriers[side]); }
  DEVICE void expect_states(int side) const { barrier_expect(barrier_of(side), 4 * senders_ * blocks_); }

  Shared& shared_;
  int blocks_, rank_, senders_ = 0;
  u32 turn_ = 0;  // counts what was received
};

// Before Hopper the words go through global memory, so the launch must be cooperative. A thread has a mailbox
// on each side, and watches those of the same thread in the other blocks. A letter is a word stamped with the
// number of its turn, which spares the wait for a fence and a flag.
template <typename Products>
class MailboxExchange {
 public:
  // `counters` are zeros: for each team, two words and then its mailboxes.
  DEVICE MailboxExchange(typename Products::Shared& states, int blocks, u32* counters)
      : states_(states),
        blocks_(blocks),
        rank_(blockIdx.x % blocks),
        finished_(counters + blockIdx.x / blocks * 2 * (1 + mailbox_count())) {
    clear_states<Products>(states);
    __syncthreads();
  }

  DEVICE typename Products::Shared& states() const { return states_; }
  DEVICE void open(int senders) { senders_ = senders; }

  DEVICE void share(u32 word) const {
    if (threadIdx.x >= senders_) return;
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(mailbox() + rank_ * kMailboxesOfABlock),
                 "l"(stamped(word))
                 : "memory");
    *Products::place_of_word(states_, turn_ % 2, rank_) = word;
  }

  DEVICE int receive() {
    if (threadIdx.x < senders_) collect();
    __syncthreads();
    return turn_++ % 2;
  }

  // The team's last block to get here leaves the counters as the next run expects them.
  DEVICE void close() const {
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(finished_, blocks_ - 1) == blocks_ - 1)) return;
    __threadfence();
    for (int i = threadIdx.x; i < mailbox_count(); i += Products::kThreads) mailboxes()[i] = 0;
  }

 private:
  static constexpr int kMostBlocks = Products::kColumns / kUnitsOfABlock,
                       kMailboxesOfABlock = 2 * Products::kThreads;

  // Nothing is stored before all has arrived. A store between the loads would make them wait for one another.
  DEVICE void collect() const {
    const u64* const first = mailbox();
    u64 letters[kMostBlocks];
    UNROLL for (int block = 0; block < kMostBlocks; ++block) letters[block] =
        is_other(block) ? 0 : stamped(0);
    for (bool waits = true; waits;) {
      UNROLL for (int block = 0; block < kMostBlocks; ++block) {
        if (is_current(letters[block])) continue;
        asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];"
                     : "=l"(letters[block])
                     : "l"(first + block * kMailboxesOfABlock)
                     : "memory");
      }
      waits = false;
      UNROLL for (int block = 0; block < kMostBlocks; ++block) waits |= !is_current(letters[block]);
    }
    UNROLL for (int block = 0; block < kMostBlocks; ++block) {
      if (is_other(block))
        *Products::place_of_word(states_, turn_ % 2, block) = static_cast<u32>(letters[block]);
    }
  }

  DEVICE u64 stamped(u32 word) const { return u64{turn_ + 1} << 32 | word; }
  DEVICE bool is_current(u64 letter) const { return static_cast<u32>(letter >> 32) == turn_ + 1; }
  DEVICE bool is_other(int block) const { return block < blocks_ && block != rank_; }
  DEVICE int mailbox_count() const { return blocks_ * kMailboxesOfABlock; }
  DEVICE u64* mailboxes() const { return reinterpret_cast<u64*>(finished_ + 2); }
  // This thread's for this turn, in the team's first block.
  DEVICE u64* mailbox() const { return mailboxes() + (turn_ % 2 * Products::kThreads + threadIdx.x); }

  typename Products::Shared& states_;
  int blocks_, rank_, senders_ = 0;
  u32* finished_;  // counts the team's blocks
  u32 turn_ = 0;   // counts what was received, over all jobs
};
