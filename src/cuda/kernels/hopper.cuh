// Hopper's asynchronous barriers, tensor copies and clusters. Shared memory is addressed by number.
#pragma once

#include "common.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// True in one thread of a whole warp. Unlike a test of the lane, it tells the compiler so.
DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

DEVICE void barrier_init(u32 barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count));
}
DEVICE void barrier_expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void barrier_wait(u32 barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra RETRY; "
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
DEVICE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DEVICE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The same shared address in block `rank` of the cluster.
DEVICE u32 in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
DEVICE void cluster_barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// Writes 16 bytes to another block, and counts them on its barrier.
DEVICE void send(u32 destination, const f32* values, u32 barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          destination),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier)
      : "memory");
}

DEVICE void send(u32 destination, const i32* values, u32 barrier) {
  const f32 bits[] = {__int_as_float(values[0]), __int_as_float(values[1]), __int_as_float(values[2]),
                      __int_as_float(values[3])};
  send(destination, bits, barrier);
}

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void prefetch_tile(const TensorMap& map, int column, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(column), "r"(row)
               : "memory");
}
DEVICE void load_tile(u32 destination, const TensorMap& map, u32 barrier, int column, int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(destination),
      "l"(&map), "r"(barrier), "r"(column), "r"(row)
      : "memory");
}
DEVICE void load_tile(u32 destination, const TensorMap& map, u32 barrier, int column, int row, int head,
                      int batch) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
      "%6}], "
      "[%2];" ::"r"(destination),
      "l"(&map), "r"(barrier), "r"(column), "r"(row), "r"(head), "r"(batch)
      : "memory");
}
// Delivers the tile to the same address in every block of `blocks`, a bit mask.
DEVICE void multicast_tile(u32 destination, const TensorMap& map, u32 barrier, int column, int row,
                           u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(destination),
      "l"(&map), "r"(barrier), "r"(column), "r"(row), "h"(blocks)
      : "memory");
}
DEVICE void load_patches(u32 destination, const TensorMap& map, u32 barrier, int channel, int x, int y,
                         int image, u16 tap_x, u16 tap_y) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(destination),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(tap_x), "h"(tap_y)
      : "memory");
}
DEVICE void load_patches(u32 destination, const TensorMap& map, u32 barrier, int channel, int x, int y, int z,
                         int image, u16 tap_x, u16 tap_y, u16 tap_z) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(destination),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "h"(tap_x), "h"(tap_y),
      "h"(tap_z)
      : "memory");
}

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Describes to wgmma a tile whose rows are one swizzle span of 32, 64 or 128 bytes. A transposed operand
// may be several such tiles side by side, `panel_bytes` apart.
template <int RowBytes>
DEVICE u64 tile_descriptor(u32 address, u32 panel_bytes = 16) {
  constexpr u64 kSwizzle = RowBytes == 128 ? 1 : (RowBytes == 64 ? 2 : 3);
  return ((address & 0x3FFFF) >> 4) | (u64{panel_bytes >> 4} << 16) | (u64{8 * RowBytes >> 4} << 32) |
         (kSwizzle << 62);
}
