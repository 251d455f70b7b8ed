#include "cuda/runtime/weight_store.h"

#include "base/hash.h"

namespace outpace::cuda {
namespace {

// A larger tensor is known by its address, so that weights are not read again.
constexpr int64_t kMostHashedBytes = 64 << 10;
// Slices of a tensor can depend on the shape, and each is a form.
constexpr size_t kMostForms = 16;

std::string identity_of(const Tensor& tensor) {
  const std::string elements = tensor.byte_size() <= kMostHashedBytes
                                   ? digest({tensor.data<char>(), static_cast<size_t>(tensor.byte_size())})
                                   : fmt::format("{}", tensor.data<void>());
  return fmt::format("{} {} {}", elements, tensor.size(), name_of(tensor.dtype()));
}

}  // namespace

struct WeightStore::Forms {
  Tensor tensor;  // held, so that no other can take its address
  std::map<std::string, DeviceMemory> memory;
};

std::shared_ptr<WeightStore::Forms> WeightStore::forms_of(const Tensor& tensor) {
  std::weak_ptr<Forms>& entry = tensors_[identity_of(tensor)];
  std::shared_ptr<Forms> forms = entry.lock();
  if (!forms) entry = forms = std::make_shared<Forms>(Forms{tensor});
  return forms;
}

WeightStore::Weights WeightStore::provide(const Plan& plan, const Tactics& tactics, HostConstants& constants,
                                          const Stream& stream) {
  const std::lock_guard lock(mutex_);
  std::erase_if(tensors_, [](const auto& entry) { return entry.second.expired(); });
  Weights weights;
  ConstantUses missing;
  std::map<std::string, Forms*> owners;
  for (auto& [key, use] : constants_used_by(plan, tactics)) {
    Forms& forms = *weights.tensors.emplace_back(forms_of(plan.buffers[use.source].data));
    if (const auto found = forms.memory.find(use.form); found != forms.memory.end()) {
      weights.memory[key] = found->second;
    } else {
      owners[key] = &forms;
      missing[key] = std::move(use);
    }
  }
  if (!missing.empty()) {
    constants.prepare(missing);
    Layout layout;
    const ConstantOffsets offsets = constants.place(missing, layout);
    const DeviceMemory block(layout.bytes(), "the weights");
    constants.upload(offsets, block, stream);
    weights.uploaded_bytes = layout.bytes();
    for (const auto& [key, use] : missing) {
      weights.memory[key] = block.part(offsets.at(key), constants.byte_size(key));
      if (owners[key]->memory.size() < kMostForms) owners[key]->memory.emplace(use.form, weights.memory[key]);
    }
  }
  for (const auto& entry : weights.memory)
    weights.bytes += round_up(entry.second.bytes(), kAllocationAlignment);
  return weights;
}

}  // namespace outpace::cuda
