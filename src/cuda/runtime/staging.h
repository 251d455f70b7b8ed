#pragma once

#include <vector>

#include "cuda/driver/resources.h"
#include "plan/plan.h"

namespace outpace::cuda {

// Carries a plan's inputs or its outputs between host tensors and a block of device memory, by way of
// pinned memory of the same layout. Large tensors go in chunks, so the host's copying overlaps the GPU's.
class Staging {
 public:
  explicit Staging(const std::vector<TensorInfo>& tensors);

  int64_t offset_of(int port) const { return offsets_.at(port); }
  int64_t bytes() const { return layout_.bytes(); }

  // `pinned` and `memory` each hold bytes().
  void upload(const std::vector<Tensor>& tensors, std::byte* pinned, CUdeviceptr memory,
              const Stream& stream) const;
  void start_download(CUdeviceptr memory, std::byte* pinned, const Stream& stream) const;
  void finish_download(const std::byte* pinned, const std::vector<Tensor>& tensors,
                       std::string_view action) const;

 private:
  struct Chunk {
    int port;
    int64_t start, bytes;  // within the tensor
    int64_t offset;        // within the block
    Event arrived{Event::Use::ordering};
  };

  void for_each_chunk(const std::vector<Tensor>& tensors,
                      const std::function<void(const Chunk&)>& work) const;

  Layout layout_;
  std::vector<int64_t> offsets_, sizes_;
  std::vector<Chunk> chunks_;
};

}  // namespace outpace::cuda
