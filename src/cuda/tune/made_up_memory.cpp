#include "cuda/tune/made_up_memory.h"

#include <algorithm>
#include <random>

namespace outpace::cuda {
namespace {

// A prime, so that the noise never repeats in step with a tensor's rows.
constexpr int64_t kNoisePeriod = 65537;

// Two periods long.
Tensor make_noise(DType dtype) {
  std::mt19937 generator(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::uniform_real_distribution<double> magnitude(1.0 / 64, 1);
  std::vector<double> values(2 * kNoisePeriod);
  for (int64_t index = 0; index < kNoisePeriod; ++index) {
    const auto bit = static_cast<double>(generator() % 2);
    values[index] = values[index + kNoisePeriod] =
        is_float(dtype) ? (2 * bit - 1) * magnitude(generator) : bit;
  }
  return Tensor::of(dtype, {2 * kNoisePeriod}, values);
}

}  // namespace

void Noise::fill(const Plan& plan, BufferId buffer, CUdeviceptr start, const Stream& stream) {
  const DType dtype = plan.buffers[buffer].dtype;
  if (!tensors_.contains(dtype)) tensors_[dtype] = make_noise(dtype);
  constexpr int64_t kPhaseStep = 7919;  // sets buffers apart
  const std::byte* noise = tensors_[dtype].bytes() + buffer * kPhaseStep % kNoisePeriod * size_of(dtype);
  const int64_t bytes = plan.buffers[buffer].byte_size();
  int64_t filled = std::min(bytes, kNoisePeriod * size_of(dtype));
  stream.upload(start, noise, filled);
  for (; filled < bytes; filled *= 2) stream.copy(start + filled, start, std::min(filled, bytes - filled));
}

int64_t scratch_before(const Tactic& tactic, size_t index) {
  Layout layout;
  for (size_t earlier = 0; earlier < index; ++earlier) layout.add(tactic.scratch_bytes.at(earlier));
  return layout.bytes();
}

int64_t most_scratch_bytes(const Tactics& tactics) {
  int64_t most = 0;
  for (const Tactic* tactic : tactics)
    most = std::max(most, scratch_before(*tactic, tactic->scratch_bytes.size()));
  return most;
}

int64_t most_counter_bytes(const Tactics& tactics) {
  int64_t most = 0;
  for (const Tactic* tactic : tactics) most = std::max(most, tactic->counters * size_of(DType::u32));
  return most;
}

}  // namespace outpace::cuda
