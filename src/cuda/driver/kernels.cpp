#include "cuda/driver/kernels.h"

#include <algorithm>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/printable.h"
#include "cuda/driver/compiler.h"

namespace outpace::cuda {
namespace {

// The message holds the compiler's log.
[[noreturn]] void fail_to_compile(const Error& failure) {
  throw MultilineError(failure.kind(), failure.what());
}

}  // namespace

Tactics pointers_to(const std::vector<Tactic>& tactics) {
  Tactics pointers;
  for (const Tactic& tactic : tactics) pointers.push_back(&tactic);
  return pointers;
}

const std::string& headers_digest() {
  static const std::string result = [] {
    std::string all;
    for (const KernelHeader& header : kernel_headers()) all += digest(header.name) + digest(header.text);
    return digest(all);
  }();
  return result;
}

Kernels::Kernels(DeviceSpec device, const Cubins& saved, KernelStore& store)
    : device_(std::move(device)), store_(store) {
  for (const auto& [key, cubin] : saved) kernels_[key] = std::make_shared<Kernel>(cubin);
}

std::string Kernels::key_of(const std::string& source) const {
  if (kernels_.contains(source)) return source;
  return digest(fmt::format("{} as {} {} {}", device_.architecture(), device_.capability, headers_digest(),
                            digest(source)));
}

std::map<std::string, const std::string*> Kernels::sources_of(const Tactics& tactics) const {
  std::map<std::string, const std::string*> sources;
  for (const Tactic* tactic : tactics) {
    for (const Launch& launch : tactic->launches) {
      if (const auto* kernel = std::get_if<KernelLaunch>(&launch))
        sources[key_of(kernel->source)] = &kernel->source;
    }
  }
  return sources;
}

void Kernels::compile(const Tactics& tactics, const BuildOptions& options) {
  std::vector<std::pair<std::string, const std::string*>> missing;
  for (const auto& [key, source] : sources_of(tactics)) {
    if (kernels_.contains(key) || failures_.contains(key)) continue;
    if (auto kernel = store_.find(key)) {
      kernels_[key] = std::move(kernel);
    } else {
      missing.emplace_back(key, source);
    }
  }
  if (missing.empty()) return;
  const Component compiler = compiler_component();
  if (!compiler.found)
    fail(ErrorKind::device, "NVRTC is needed to compile for the GPU: {}, or use --device cpu",
         compiler.remedy);

  // The longest go first, so that no core is left with one of them at the end.
  std::ranges::stable_sort(missing, std::greater(), [](const auto& entry) { return entry.second->size(); });
  int done = 0;
  std::mutex mutex;
  // What another build is compiling is passed over at first, and then waited for.
  const auto obtain = [&](int64_t index, bool waits) {
    auto& [key, source] = missing[index];
    if (source == nullptr) return;
    const auto turn = waits ? store_.compiling().lock(key) : store_.compiling().try_lock(key);
    if (!turn.lock.owns_lock()) return;
    const std::string cache_key = fmt::format("cubin {} by NVRTC {}", key, compiler.version);
    std::shared_ptr<Kernel> kernel = store_.find(key);
    std::optional<std::string> cubin = kernel ? std::nullopt : options.cache.find(cache_key);
    const bool is_new = !kernel && !cubin;
    std::optional<Error> failure;
    try {
      if (is_new) options.cache.store(cache_key, cubin.emplace(compile_kernel(*source, device_)));
      if (!kernel) kernel = std::make_shared<Kernel>(std::move(*cubin));
      if (!options.tune) store_.keep(key, kernel);
    } catch (const Error& error) {
      failure = error;
    }
    source = nullptr;
    const std::lock_guard lock(mutex);
    if (failure) {
      failures_.emplace(key, *failure);
    } else {
      kernels_[key] = std::move(kernel);
      compiled_count_ += is_new ? 1 : 0;
    }
    if (options.progress) options.progress("compiling", ++done, static_cast<int>(missing.size()));
  };
  parallel_for(std::ssize(missing), [&](int64_t index) { obtain(index, /*waits=*/false); });
  for (int64_t index = 0; index < std::ssize(missing); ++index) obtain(index, /*waits=*/true);
}

CUfunction Kernels::function(const KernelLaunch& launch) const {
  const std::string key = key_of(launch.source);
  if (const auto failure = failures_.find(key); failure != failures_.end()) fail_to_compile(failure->second);
  return kernels_.at(key)->function(launch, device_);
}

void Kernels::settle_on(std::vector<Tactic>& tactics) {
  std::map<std::string, std::shared_ptr<Kernel>> used;
  for (Tactic& tactic : tactics) {
    for (Launch& launch : tactic.launches) {
      auto* kernel = std::get_if<KernelLaunch>(&launch);
      if (kernel == nullptr) continue;
      std::string key = key_of(kernel->source);
      if (const auto failure = failures_.find(key); failure != failures_.end())
        fail_to_compile(failure->second);
      used[key] = kernels_.at(key);
      kernel->source.swap(key);
    }
  }
  kernels_ = std::move(used);
  for (const auto& [key, kernel] : kernels_) store_.keep(key, kernel);
}

std::map<std::string, std::string_view> Kernels::cubins() const {
  std::map<std::string, std::string_view> cubins;
  for (const auto& [key, kernel] : kernels_) cubins[key] = kernel->cubin();
  return cubins;
}

}  // namespace outpace::cuda
