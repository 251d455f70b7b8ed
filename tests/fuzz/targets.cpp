#include "fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/failure.h"

namespace outpace::fuzz {

const Target& chosen_target(int argc, const char* const* argv) {
  static constexpr Target kTargets[] = {{"onnx", take_model, mutate_model},
                                        {"engine", take_engine, mutate_engine},
                                        {"tensors", take_tensors},
                                        {"options", take_options},
                                        {"profile", take_profile}};
  std::string flags;
  for (const Target& target : kTargets) {
    const std::string flag = fmt::format("--target={}", target.name);
    for (int i = 1; i < argc; ++i) {
      if (argv[i] == flag) return target;
    }
    flags += " " + flag;
  }
  fmt::print(stderr, "give one of:{}\n", flags);
  std::exit(2);
}

std::string outcome_of(const std::function<void()>& action) {
  try {
    action();
    return "accepted";
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    expect(error.kind() != ErrorKind::internal, error.what());
    return error.what();
  }
}

void expect(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "finding: {}\n", what);
  std::abort();
}

std::string as_file(std::string_view content) {
  static const int descriptor = memfd_create("input", MFD_CLOEXEC);
  expect(ftruncate(descriptor, 0) == 0 &&
             pwrite(descriptor, content.data(), content.size(), 0) == std::ssize(content),
         "the input can be held in a file");
  return fmt::format("/proc/self/fd/{}", descriptor);
}

}  // namespace outpace::fuzz
