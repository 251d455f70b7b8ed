#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace outpace::cuda {

// A hash of fixed pieces of a GPU's memory, to notice writes by anyone. It runs beside its caller's stream.
class Checksum {
 public:
  virtual ~Checksum() = default;

  // Reads the memory as `stream` leaves it, without holding that stream up.
  virtual void start(void* stream) = 0;
  virtual uint64_t finish() = 0;
};

std::unique_ptr<Checksum> make_checksum(int ordinal, std::span<const std::span<const std::byte>> memory);

}  // namespace outpace::cuda
