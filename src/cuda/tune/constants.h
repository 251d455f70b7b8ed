#pragma once

#include <map>
#include <optional>
#include <string>

#include "cuda/driver/kernels.h"
#include "cuda/driver/resources.h"

namespace outpace::cuda {

// Where constants lie within an allocation, by key.
using ConstantOffsets = std::map<std::string, int64_t>;

// Names the contents at an address, if they are a constant buffer's or a packed constant's.
std::optional<std::string> constant_key(const Plan& plan, const Tactic& tactic, const Address& address);

// By constant_key. A constant buffer that is used as it is counts as packed into its own type.
using ConstantUses = std::map<std::string, PackedConstant>;

ConstantUses constants_used_by(const Plan& plan, const Tactics& tactics);

// The constants that launches refer to, on the host and in their final form.
class HostConstants {
 public:
  // Converts or packs those that are new, in parallel.
  void prepare(const ConstantUses& uses);
  void keep_only(const ConstantUses& uses);
  int64_t byte_size(const std::string& key) const { return tensors_.at(key).byte_size(); }
  // Gives each of these prepared constants one place.
  ConstantOffsets place(const ConstantUses& uses, Layout& layout) const;
  void upload(const ConstantOffsets& offsets, const DeviceMemory& memory, const Stream& stream) const;

 private:
  std::map<std::string, Tensor> tensors_;
};

}  // namespace outpace::cuda
