#include "cuda/driver/resources.h"

#include <atomic>

namespace outpace::cuda {
namespace {

int64_t mebibytes(int64_t bytes) { return ceil_div(bytes, int64_t{1} << 20); }

void check_allocation(CUresult result, int64_t bytes, std::string_view purpose) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    throw OutOfMemory(fmt::format("{} MiB are needed for {}", mebibytes(bytes), purpose));
  check(result, "allocate GPU memory");
}

std::shared_ptr<std::byte> allocate_without_pool(int64_t bytes, const Stream& stream) {
  const DeviceMemory memory(bytes, "a tensor");
  return own(static_cast<std::byte*>(as_pointer(memory.at(0))),
             [memory, stream](std::byte*) { driver().cuStreamSynchronize(stream.get()); });
}

// Unlike a std::thread::id, it is never given to a later thread.
uint64_t number_of_this_thread() {
  static std::atomic<uint64_t> threads = 0;
  thread_local const uint64_t number = ++threads;
  return number;
}

}  // namespace

DeviceMemory::DeviceMemory(int64_t bytes, std::string_view purpose) : bytes_(bytes) {
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, bytes + kAllocationAlignment);
  check_allocation(result, bytes, purpose);
  memory_ = own(as_pointer(address),
                [](void* memory) { driver().cuMemFree(reinterpret_cast<CUdeviceptr>(memory)); });
}

DeviceMemory DeviceMemory::part(int64_t offset, int64_t bytes) const {
  DeviceMemory part;
  part.memory_ = {memory_, as_pointer(at(offset))};
  part.bytes_ = bytes;
  return part;
}

PinnedMemory::PinnedMemory(int64_t bytes) {
  void* memory = nullptr;
  const CUresult result = driver().cuMemHostAlloc(&memory, bytes + kAllocationAlignment, 0);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail(ErrorKind::device,
         "out of pinned host memory: {} MiB are needed for the inputs and outputs; use a smaller batch, or "
         "pass tensors that are on the GPU",
         mebibytes(bytes));
  }
  check(result, "pin host memory");
  memory_ = own(memory, driver().cuMemFreeHost);
}

Event::Event(Use use) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, use == Use::timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
        "create an event");
  event_ = own(event, driver().cuEventDestroy);
}

double Event::milliseconds_since(const Event& earlier) const {
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, earlier.get(), get()), "read a GPU timer");
  return milliseconds;
}

Stream::Stream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  stream_ = own(stream, driver().cuStreamDestroy);
}

Stream::Stream(CUstream borrowed)
    : stream_(borrowed, [](CUstream) {}),
      thread_(borrowed == CU_STREAM_PER_THREAD ? number_of_this_thread() : 0) {}

bool Stream::is_another_threads() const { return thread_ != 0 && thread_ != number_of_this_thread(); }

CUstreamCaptureStatus Stream::capture_status() const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(get(), &status), "use a stream");
  return status;
}

void Stream::record(const Event& event) const {
  check(driver().cuEventRecord(event.get(), get()), "record an event");
}

void Stream::wait_for(const Event& event) const {
  check(driver().cuStreamWaitEvent(get(), event.get(), 0), "wait for an event");
}

void Stream::upload(CUdeviceptr to, const void* from, int64_t bytes) const {
  if (bytes > 0) check(driver().cuMemcpyHtoDAsync(to, from, bytes, get()), "copy to the GPU");
}

void Stream::download(void* to, CUdeviceptr from, int64_t bytes) const {
  if (bytes > 0) check(driver().cuMemcpyDtoHAsync(to, from, bytes, get()), "copy from the GPU");
}

void Stream::copy(CUdeviceptr to, CUdeviceptr from, int64_t bytes) const {
  if (bytes > 0) check(driver().cuMemcpyDtoDAsync(to, from, bytes, get()), "copy within the GPU");
}

void Stream::fill(CUdeviceptr to, uint8_t value, int64_t bytes) const {
  if (bytes > 0) check(driver().cuMemsetD8Async(to, value, bytes, get()), "fill GPU memory");
}

void Stream::finish(std::string_view action) const { check(driver().cuStreamSynchronize(get()), action); }

MemoryPool::MemoryPool(int ordinal) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = ordinal;
  CUmemoryPool pool = nullptr;
  const CUresult result = driver().cuMemPoolCreate(&pool, &properties);
  if (result == CUDA_ERROR_NOT_SUPPORTED) return;
  check(result, "create a memory pool");
  pool_ = own(pool, driver().cuMemPoolDestroy);
  cuuint64_t kept_bytes = UINT64_MAX;  // by default it would give everything back at each wait
  check(driver().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
        "set up a memory pool");
}

std::shared_ptr<std::byte> MemoryPool::allocate(int64_t bytes, const Stream& stream) const {
  if (!pool_) return allocate_without_pool(bytes, stream);
  CUdeviceptr address = 0;
  const CUresult result =
      driver().cuMemAllocFromPoolAsync(&address, bytes + kAllocationAlignment, pool_.get(), stream.get());
  if (result != CUDA_SUCCESS) driver().cuMemPoolTrimTo(pool_.get(), 0);  // it would keep what it did get
  check_allocation(result, bytes, "a tensor");
  return own(static_cast<std::byte*>(as_pointer(address)), [pool = pool_, stream](std::byte* memory) {
    driver().cuMemFreeAsync(reinterpret_cast<CUdeviceptr>(memory), stream.get());
  });
}

}  // namespace outpace::cuda
