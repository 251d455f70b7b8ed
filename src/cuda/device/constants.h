#pragma once

#include <map>
#include <optional>
#include <string>

#include "cuda/device/kernels.h"
#include "cuda/device/resources.h"

namespace outpace::cuda {

// Where constants lie within an allocation, by key.
using ConstantOffsets = std::map<std::string, int64_t>;

// Names the contents at an address, if they are a constant buffer's or a packed constant's.
std::optional<std::string> constant_key(const Plan& plan, const Tactic& tactic, const Address& address);

// The constants that launches refer to, on the host and in their final form.
class Constants {
 public:
  explicit Constants(const Plan& plan) : plan_(plan) {}

  // Converts or packs those that are new, in parallel.
  void prepare(const Tactics& tactics);
  // Gives each prepared constant of these tactics one place.
  ConstantOffsets place(const Tactics& tactics, Layout& layout) const;
  void upload(const ConstantOffsets& offsets, const DeviceMemory& memory, const Stream& stream) const;

 private:
  std::map<std::string, std::function<Tensor()>> makers_of(const Tactics& tactics) const;

  const Plan& plan_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace outpace::cuda
