#include "cuda/driver/queue.h"

#include "cuda/driver/corner_copies.h"
#include "cuda/driver/interop.h"

namespace outpace::cuda {

std::shared_ptr<std::byte> CudaQueue::allocate(int64_t bytes) {
  const ContextScope scope(context_);
  return pool_.allocate(bytes, stream_);
}

void CudaQueue::copy(void* to, const void* from, int64_t bytes) {
  const ContextScope scope(context_);
  copy_in_stream(to, from, bytes, stream_.get());
}

void CudaQueue::copy_corner(const DeviceTensor& to, const DeviceTensor& from) {
  const ContextScope scope(context_);
  CornerCopies copies;
  if (to.byte_size() > from.byte_size()) {
    copies.insert(to.data.get(), to.shape, from, /*clears_rest=*/true);
  } else {
    copies.extract(to, from.data.get(), from.shape);
  }
  copies.enqueue(stream_.get());
}

void CudaQueue::finish() {
  const ContextScope scope(context_);
  stream_.finish("run the model");
}

}  // namespace outpace::cuda
