#include "cuda/driver/interop.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "cuda/driver/device_graph.h"
#include "cuda/driver/utility_kernel.h"

namespace outpace::cuda {
namespace {

constexpr int kMostAxes = 32;

// As in cuda/kernels/strided_copy.cuh.
struct StridedSource {
  const void* data;
  int64_t count, element_size, rank;
  std::array<int64_t, kMostAxes> extents, strides;
};

StridedSource describe(const DeviceTensor& dense, const void* data, const Shape& strides) {
  StridedSource source{data, element_count(dense.shape), size_of(dense.dtype), 0};
  for (size_t axis = strides.size(); axis-- > 0;) {
    if (dense.shape[axis] == 1) continue;
    if (source.rank == kMostAxes)
      fail(ErrorKind::unsupported, "a strided tensor has over {} axes", kMostAxes);
    source.extents[source.rank] = dense.shape[axis];
    source.strides[source.rank++] = strides[axis];
  }
  return source;
}

// The legacy default stream has two handles.
CUstream usual_handle(CUstream stream) { return stream == nullptr ? CU_STREAM_LEGACY : stream; }

}  // namespace

struct Mark {
  CUcontext context;
  Stream stream;
  Event reached{Event::Use::ordering};
};

void move_mark(std::shared_ptr<Mark>& mark, int ordinal, void* stream) {
  CUcontext context = mark ? mark->context : primary_context(ordinal);
  const ContextScope scope(context);
  const Stream borrowed(static_cast<CUstream>(stream));
  if (borrowed.capture_status() != CU_STREAM_CAPTURE_STATUS_NONE) return;
  if (mark) order_after(*mark, stream);
  if (mark.use_count() != 1) mark = std::make_shared<Mark>(Mark{context, borrowed});
  mark->stream = borrowed;
  borrowed.record(mark->reached);
}

bool is_in_stream(const Mark& mark, void* stream) {
  return !mark.stream.is_another_threads() &&
         usual_handle(mark.stream.get()) == usual_handle(static_cast<CUstream>(stream));
}

void order_after(const Mark& mark, void* stream) {
  if (is_in_stream(mark, stream)) return;
  const ContextScope scope(mark.context);
  Stream(static_cast<CUstream>(stream)).wait_for(mark.reached);
}

void wait_for(const Mark& mark) {
  const ContextScope scope(mark.context);
  check(driver().cuEventSynchronize(mark.reached.get()), "run the model");
}

void prepare_release(const Mark& mark, std::optional<void*> reader) {
  order_after(mark, mark.stream.get());
  if (!reader || is_in_stream(mark, *reader)) return;
  const ContextScope scope(mark.context);
  const Event read(Event::Use::ordering);
  Stream(static_cast<CUstream>(*reader)).record(read);
  mark.stream.wait_for(read);
}

void finish_all_streams(int ordinal) {
  const ContextScope scope(primary_context(ordinal));
  const std::lock_guard lock(recordings_mutex());
  check(driver().cuCtxSynchronize(), "wait for the GPU");
}

int current_ordinal() {
  CUdevice device = 0;
  check(driver().cuCtxGetDevice(&device), "identify the GPU");
  return device;
}

void copy_in_stream(void* to, const void* from, int64_t bytes, void* stream) {
  if (bytes == 0) return;
  check(driver().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes,
                               static_cast<CUstream>(stream)),
        "copy a tensor");
}

void finish_stream(void* stream) { Stream(static_cast<CUstream>(stream)).finish("run the model"); }

void copy_strided(int ordinal, void* stream, const DeviceTensor& dense, const void* source,
                  const Shape& strides) {
  if (dense.byte_size() == 0) return;
  const ContextScope scope(primary_context(ordinal));
  StridedSource described = describe(dense, source, strides);
  void* target = dense.data.get();
  launch_utility_kernel("strided_copy", described.count, 1, {&target, &described},
                        static_cast<CUstream>(stream));
}

}  // namespace outpace::cuda
