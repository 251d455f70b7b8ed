#include "cuda/device/constants.h"

#include "base/parallel.h"
#include "cuda/device/launcher.h"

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

std::map<std::string, std::function<Tensor()>> Constants::makers_of(const Tactics& tactics) const {
  std::map<std::string, std::function<Tensor()>> makers;
  for (const Tactic* tactic : tactics) {
    for (const Address& address : addresses_of(*tactic)) {
      const auto key = constant_key(plan_, *tactic, address);
      if (!key) continue;
      if (address.base == Address::Base::packed) {
        makers[*key] = [&packed = tactic->packed[address.index]] { return packed.make(); };
      } else {
        makers[*key] = [&buffer = plan_.buffers[address.index]] {
          return buffer.data.converted(buffer.dtype);
        };
      }
    }
  }
  return makers;
}

void Constants::prepare(const Tactics& tactics) {
  std::vector<std::pair<std::string, std::function<Tensor()>>> missing;
  for (const auto& maker : makers_of(tactics)) {
    if (!tensors_.contains(maker.first)) missing.emplace_back(maker);
  }
  std::vector<Tensor> made(missing.size());
  parallel_for(std::ssize(missing), [&](int64_t index) { made[index] = missing[index].second(); });
  for (size_t index = 0; index < made.size(); ++index) tensors_[missing[index].first] = made[index];
}

ConstantOffsets Constants::place(const Tactics& tactics, Layout& layout) const {
  ConstantOffsets offsets;
  for (const auto& maker : makers_of(tactics))
    offsets[maker.first] = layout.add(tensors_.at(maker.first).byte_size());
  return offsets;
}

void Constants::upload(const ConstantOffsets& offsets, const DeviceMemory& memory,
                       const Stream& stream) const {
  for (const auto& [key, offset] : offsets) {
    const Tensor& tensor = tensors_.at(key);
    stream.upload(memory.at(offset), tensor.bytes(), tensor.byte_size());
  }
  stream.finish("copy weights to the GPU");
}

}  // namespace outpace::cuda
