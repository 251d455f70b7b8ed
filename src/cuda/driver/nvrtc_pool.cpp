#include "cuda/driver/nvrtc_pool.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <deque>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "cuda/driver/library_copy.h"
#include "cuda/driver/log.h"

namespace outpace::cuda {
namespace {

// NVRTC's first compilation in a process installs handlers that exit on SIGINT and SIGTERM, and puts the old
// ones back with other flags, after which Ctrl-C no longer wakes a waiting Python. So the first is a very
// short one, during which SIGINT is ignored: NVRTC leaves it so.
void get_past_nvrtcs_signal_handlers(const Nvrtc& api) {
  constexpr std::array kSignals = {SIGINT, SIGTERM, SIGXFSZ};
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, "#error nothing to compile\n", "empty.cu", 0, nullptr, nullptr));
  std::array<struct sigaction, kSignals.size()> actions{};
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], nullptr, &actions[i]);
  std::signal(SIGINT, SIG_IGN);
  const char* option = "--no-cache";
  api.nvrtcCompileProgram(program, 1, &option);
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &actions[i], nullptr);
  api.nvrtcDestroyProgram(&program);
}

class NvrtcPool {
 public:
  explicit NvrtcPool(const Nvrtc& installed) : installed_(installed) {}

  std::shared_ptr<const Nvrtc> borrow() {
    constexpr int kThreadsForALibrary = 3;
    constexpr size_t kMostLibraries = 6;
    std::unique_lock lock(mutex_);
    if (threads_++ == 0) getrlimit(RLIMIT_STACK, &stack_limit_);
    if (members_.empty()) get_past_nvrtcs_signal_handlers(members_.emplace_back(Member{installed_}).api);
    if (least_used().threads >= kThreadsForALibrary && members_.size() < kMostLibraries && may_grow_)
      grow(lock);
    Member& member = least_used();
    ++member.threads;
    return {&member.api, [this, &member](const Nvrtc*) { release(member); }};
  }

 private:
  struct Member {
    Nvrtc api;
    int threads = 0;
  };

  Member& least_used() { return *std::ranges::min_element(members_, {}, &Member::threads); }

  // One thread at a time, and never again after a failure. The others go on meanwhile.
  void grow(std::unique_lock<std::mutex>& lock) {
    may_grow_ = false;
    lock.unlock();
    std::optional<Nvrtc> copy;
    try {
      get_past_nvrtcs_signal_handlers(copy.emplace(load_copy_of_library(installed_.library.path())));
    } catch (const Error& error) {
      log_line("no copy of NVRTC: {}", error.what());
      copy.reset();
    }
    lock.lock();
    may_grow_ = copy.has_value();
    if (copy) members_.push_back({*copy});
  }

  // NVRTC lifts the process's limit on the stack while it parses. It leaves it so after an error, or if
  // another copy had lifted it first.
  void release(Member& member) {
    const std::lock_guard lock(mutex_);
    --member.threads;
    if (--threads_ == 0) setrlimit(RLIMIT_STACK, &stack_limit_);
  }

  const Nvrtc& installed_;
  std::mutex mutex_;
  std::deque<Member> members_;
  int threads_ = 0;
  rlimit stack_limit_ = {};  // from before those threads came
  bool may_grow_ = true;
};

}  // namespace

void Nvrtc::check(nvrtcResult result) const {
  if (result != NVRTC_SUCCESS) fail(ErrorKind::device, "NVRTC failed: {}", nvrtcGetErrorString(result));
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = [] {
    Nvrtc installed("libnvrtc.so.13");
    installed.library.open_siblings("libnvrtc-builtins.so.13");
    return installed;
  }();
  return api;
}

std::shared_ptr<const Nvrtc> borrow_nvrtc() {
  static NvrtcPool pool(nvrtc());
  return pool.borrow();
}

}  // namespace outpace::cuda
