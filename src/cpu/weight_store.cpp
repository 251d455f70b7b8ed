#include "cpu/weight_store.h"

#include <algorithm>

namespace outpace::cpu {
namespace {

// oneDNN chooses a layout by the shape, and a slice of a constant may differ for every shape.
constexpr size_t kMostForms = 8;

}  // namespace

struct WeightStore::Forms {
  Tensor constant;
  std::mutex lock;
  std::vector<std::pair<std::string, Tensor>> by_name;  // the oldest first
};

WeightStore::Claim WeightStore::claim(const Tensor& constant) {
  const std::lock_guard lock(lock_);
  if (constants_.size() >= next_sweep_) {
    std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * constants_.size();
  }
  std::weak_ptr<Forms>& entry = constants_[{constant.bytes(), constant.size(), constant.dtype()}];
  Claim forms = entry.lock();
  if (!forms) {
    entry = forms = std::make_shared<Forms>();
    forms->constant = constant;
  }
  return forms;
}

Tensor WeightStore::form_of(const Claim& claim, const std::string& name,
                            const std::function<Tensor()>& make) {
  const std::lock_guard lock(claim->lock);
  auto& forms = claim->by_name;
  const auto found = std::ranges::find(
      forms, name, [](const auto& form) -> auto& { return form.first; });
  if (found != forms.end()) return found->second;
  if (forms.size() == kMostForms) forms.erase(forms.begin());
  return forms.emplace_back(name, make()).second;
}

}  // namespace outpace::cpu
