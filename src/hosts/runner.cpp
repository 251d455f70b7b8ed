#include "hosts/runner.h"

#include <map>
#include <mutex>

#include "cuda/runtime/backend.h"

namespace outpace::hosts {

void check(outpace_status status) {
  switch (status) {
    case OUTPACE_OK: return;
    case OUTPACE_INVALID_MODEL: throw Error(ErrorKind::invalid_model, outpace_last_error());
    case OUTPACE_UNSUPPORTED: throw Error(ErrorKind::unsupported, outpace_last_error());
    case OUTPACE_BAD_INPUT: throw Error(ErrorKind::bad_input, outpace_last_error());
    case OUTPACE_DEVICE_ERROR: throw Error(ErrorKind::device, outpace_last_error());
    default: throw Error(ErrorKind::internal, outpace_last_error());
  }
}

ContextHandle make_context(const outpace_engine& engine) {
  outpace_context* context = nullptr;
  check(outpace_context_create(&engine, &context));
  return {context, outpace_context_destroy};
}

Queue& default_queue(int gpu) {
  static std::mutex mutex;
  // Never destroyed, since a host may release its tensors as the process ends.
  static auto& queues = *new std::map<int, std::unique_ptr<Queue>>();
  const std::lock_guard lock(mutex);
  std::unique_ptr<Queue>& queue = queues[gpu];
  if (!queue) queue = cuda::make_backend(gpu).release()->make_queue(nullptr);
  return *queue;
}

void copy_with_gpu(int gpu, void* to, const void* from, int64_t bytes) {
  Queue& queue = default_queue(gpu);
  queue.copy(to, from, bytes);
  queue.finish();
}

}  // namespace outpace::hosts
