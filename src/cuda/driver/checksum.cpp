#include "cuda/driver/checksum.h"

#include <algorithm>
#include <vector>

#include "cuda/driver/resources.h"
#include "cuda/driver/utility_kernel.h"

namespace outpace::cuda {
namespace {

constexpr size_t kPieceBytes = 128 << 10;  // for one block
constexpr int64_t kBlockThreads = 256;

// As in cuda/kernels/checksum.cuh.
struct Piece {
  const std::byte* start;
  uint64_t bytes;
};

class DeviceChecksum : public Checksum {
 public:
  DeviceChecksum(CUcontext context, const std::vector<Piece>& pieces)
      : context_(context),
        count_(std::ssize(pieces)),
        table_bytes_(count_ * int64_t{sizeof(Piece)}),
        memory_(table_bytes_ + kTotalBytes, "a checksum") {
    stream_.upload(memory_.at(0), pieces.data(), table_bytes_);
    stream_.finish(kAction);
  }

  void start(void* stream) override {
    const ContextScope scope(context_);
    CUdeviceptr table = memory_.at(0), total = memory_.at(table_bytes_);
    Stream(static_cast<CUstream>(stream)).record(ready_);
    stream_.fill(total, 0, kTotalBytes);
    stream_.wait_for(ready_);
    launch_utility_kernel("checksum", std::max<int64_t>(count_, 1) * kBlockThreads, 1,
                          {&table, &count_, &total}, stream_.get());
    stream_.download(result_.at(0), total, kTotalBytes);
  }

  uint64_t finish() override {
    const ContextScope scope(context_);
    stream_.finish(kAction);
    return *reinterpret_cast<const uint64_t*>(result_.at(0));
  }

 private:
  static constexpr int64_t kTotalBytes = sizeof(uint64_t);
  static constexpr const char* kAction = "compute a checksum";

  CUcontext context_;
  int64_t count_, table_bytes_;
  DeviceMemory memory_;  // the pieces, and then their total
  PinnedMemory result_{kTotalBytes};
  Stream stream_;
  Event ready_{Event::Use::ordering};
};

}  // namespace

std::unique_ptr<Checksum> make_checksum(int ordinal, std::span<const std::span<const std::byte>> memory) {
  std::vector<Piece> pieces;
  for (const std::span<const std::byte> whole : memory) {
    for (size_t first = 0; first < whole.size(); first += kPieceBytes)
      pieces.push_back({whole.data() + first, std::min(kPieceBytes, whole.size() - first)});
  }
  CUcontext context = primary_context(ordinal);
  const ContextScope scope(context);
  return std::make_unique<DeviceChecksum>(context, pieces);
}

}  // namespace outpace::cuda
