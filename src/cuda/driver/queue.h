#pragma once

#include "cuda/driver/resources.h"
#include "plan/backend.h"

namespace outpace::cuda {

class CudaQueue final : public Queue {
 public:
  CudaQueue(CUcontext context, Stream stream, MemoryPool pool)
      : context_(context), stream_(std::move(stream)), pool_(std::move(pool)) {}

  std::shared_ptr<std::byte> allocate(int64_t bytes) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void copy_corner(const DeviceTensor& to, const DeviceTensor& from) override;
  void finish() override;
  void* stream() const override { return stream_.get(); }

 private:
  CUcontext context_;
  Stream stream_;
  MemoryPool pool_;
};

}  // namespace outpace::cuda
