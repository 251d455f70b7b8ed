#include "cuda/runtime/staging.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/interruption.h"
#include "base/parallel.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kChunkBytes = int64_t{1} << 20;
// A thread takes as long to start as a megabyte to copy, and a few of them outrun the bus.
constexpr int64_t kBytesPerThread = 3 * kChunkBytes, kMostThreads = 6;

}  // namespace

Staging::Staging(const std::vector<TensorInfo>& tensors) {
  for (int port = 0; port < tensors.size(); ++port) {
    const int64_t bytes =
        sizes_.emplace_back(element_count(tensors[port].shape) * size_of(tensors[port].dtype));
    const int64_t offset = offsets_.emplace_back(layout_.add(bytes));
    for (int64_t start = 0; start < bytes; start += kChunkBytes) {
      chunks_.push_back({port, start, std::min(kChunkBytes, bytes - start), offset + start});
    }
  }
}

void Staging::for_each_chunk(const std::vector<Tensor>& tensors,
                             const std::function<void(const Chunk&)>& work) const {
  ensure(std::ranges::equal(tensors, sizes_, {}, &Tensor::byte_size),
         "a run's tensors have the plan's sizes");
  const int64_t threads = std::min(bytes() / kBytesPerThread, kMostThreads);
  if (threads < 2) {
    std::ranges::for_each(chunks_, work);
    return;
  }
  const InterruptionScope uninterrupted({});  // or else the next run could overtake these copies
  CUcontext context = current_context();
  std::atomic<size_t> next = 0;
  parallel_for(threads, [&](int64_t) {
    const ContextScope scope(context);
    for (size_t index = next++; index < chunks_.size(); index = next++) work(chunks_[index]);
  });
}

void Staging::upload(const std::vector<Tensor>& tensors, std::byte* pinned, CUdeviceptr memory,
                     const Stream& stream) const {
  for_each_chunk(tensors, [&](const Chunk& chunk) {
    std::memcpy(pinned + chunk.offset, tensors[chunk.port].bytes() + chunk.start, chunk.bytes);
    stream.upload(memory + chunk.offset, pinned + chunk.offset, chunk.bytes);
  });
}

void Staging::start_download(CUdeviceptr memory, std::byte* pinned, const Stream& stream) const {
  for (const Chunk& chunk : chunks_) {
    stream.download(pinned + chunk.offset, memory + chunk.offset, chunk.bytes);
    stream.record(chunk.arrived);
  }
}

void Staging::finish_download(const std::byte* pinned, const std::vector<Tensor>& tensors,
                              std::string_view action) const {
  for_each_chunk(tensors, [&](const Chunk& chunk) {
    check(driver().cuEventSynchronize(chunk.arrived.get()), action);
    std::memcpy(tensors[chunk.port].bytes() + chunk.start, pinned + chunk.offset, chunk.bytes);
  });
}

}  // namespace outpace::cuda
