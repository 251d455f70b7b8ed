#include "cuda/driver/checksum.h"

#include <vector>

#include "api/status.h"

struct outpace_checksum {
  std::unique_ptr<outpace::cuda::Checksum> on_device;
};

namespace outpace::api {
extern "C" {

outpace_status outpace_checksum_create(int gpu, const void* const* starts, const size_t* sizes, size_t count,
                                       outpace_checksum** checksum) {
  return create(checksum, [&] {
    std::vector<std::span<const std::byte>> memory;
    for (size_t piece = 0; piece < count; ++piece) {
      memory.emplace_back(static_cast<const std::byte*>(given(starts, "the list of addresses")[piece]),
                          given(sizes, "the list of sizes")[piece]);
    }
    return std::make_unique<outpace_checksum>(outpace_checksum{cuda::make_checksum(gpu, memory)});
  });
}

outpace_status outpace_checksum_start(outpace_checksum* checksum, void* stream) {
  return guarded([&] { given(checksum, "the checksum")->on_device->start(stream); });
}

outpace_status outpace_checksum_finish(outpace_checksum* checksum, uint64_t* sum) {
  return guarded(
      [&] { *given(sum, "the place for the sum") = given(checksum, "the checksum")->on_device->finish(); });
}

void outpace_checksum_destroy(outpace_checksum* checksum) { delete checksum; }

}  // extern "C"
}  // namespace outpace::api
