#include "cuda/tune/constants.h"

#include "base/parallel.h"
#include "cuda/tune/launcher.h"

namespace outpace::cuda {

std::optional<std::string> constant_key(const Plan& plan, const Tactic& tactic, const Address& address) {
  if (address.base == Address::Base::packed) {
    const PackedConstant& packed = tactic.packed.at(address.index);
    return fmt::format("packed {} {}", packed.source, packed.form);
  }
  if (address.base == Address::Base::buffer && plan.buffers.at(address.index).space == Space::constant) {
    return fmt::format("buffer {}", address.index);
  }
  return std::nullopt;
}

ConstantUses constants_used_by(const Plan& plan, const Tactics& tactics) {
  ConstantUses uses;
  for (const Tactic* tactic : tactics) {
    for (const Address& address : addresses_of(*tactic)) {
      const auto key = constant_key(plan, *tactic, address);
      if (!key) continue;
      if (address.base == Address::Base::packed) {
        uses[*key] = tactic->packed[address.index];
      } else {
        const Buffer& buffer = plan.buffers[address.index];
        uses[*key] = {address.index, std::string(name_of(buffer.dtype)),
                      [&buffer] { return buffer.data.converted(buffer.dtype); }};
      }
    }
  }
  return uses;
}

void HostConstants::prepare(const ConstantUses& uses) {
  std::vector<const ConstantUses::value_type*> missing;
  for (const auto& use : uses) {
    if (!tensors_.contains(use.first)) missing.push_back(&use);
  }
  std::vector<Tensor> made(missing.size());
  parallel_for(std::ssize(missing), [&](int64_t index) { made[index] = missing[index]->second.make(); });
  for (size_t index = 0; index < made.size(); ++index) tensors_[missing[index]->first] = made[index];
}

void HostConstants::keep_only(const ConstantUses& uses) {
  std::erase_if(tensors_, [&](const auto& entry) { return !uses.contains(entry.first); });
}

ConstantOffsets HostConstants::place(const ConstantUses& uses, Layout& layout) const {
  ConstantOffsets offsets;
  for (const auto& use : uses) offsets[use.first] = layout.add(byte_size(use.first));
  return offsets;
}

void HostConstants::upload(const ConstantOffsets& offsets, const DeviceMemory& memory,
                           const Stream& stream) const {
  for (const auto& [key, offset] : offsets) {
    const Tensor& tensor = tensors_.at(key);
    stream.upload(memory.at(offset), tensor.bytes(), tensor.byte_size());
  }
  stream.finish("copy weights to the GPU");
}

}  // namespace outpace::cuda
