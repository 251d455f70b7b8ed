#include "cuda/device/queue.h"

namespace outpace::cuda {

std::shared_ptr<std::byte> CudaQueue::allocate(int64_t bytes) {
  const ContextScope scope(context_);
  return pool_.allocate(bytes, stream_);
}

void CudaQueue::copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(context_);
  check(driver().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes,
                               stream_.get()),
        "copy a tensor");
}

void CudaQueue::finish() {
  const ContextScope scope(context_);
  stream_.finish("run the model");
}

}  // namespace outpace::cuda
