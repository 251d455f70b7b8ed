#include "support/kernel_library.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/files.h"

namespace outpace::testing {
namespace {

// Headers are pasted and not included, so that each set of macros can have a copy in its own namespace.
std::string with_headers_pasted(const std::string& text, std::set<std::string>& pasted) {
  std::string result;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const auto& headers = cuda::kernel_headers();
    const auto header = std::find_if(headers.begin(), headers.end(), [&](const cuda::KernelHeader& known) {
      return line == fmt::format("#include \"{}\"", known.name);
    });
    if (header == headers.end()) {
      if (line != "#pragma once") result += line + "\n";
    } else if (pasted.insert(line).second) {
      const bool has_instructions = header->name == std::string_view("warp_products.cuh");
      result += with_headers_pasted(
          has_instructions ? std::string(map_file(OUTPACE_HOST_WARP_PRODUCTS).view) : header->text, pasted);
    }
  }
  return result;
}

std::string undefinitions(const std::string& directives) {
  std::string result;
  std::istringstream words(directives);
  for (std::string word; words >> word;) {
    if (word == "#define" && words >> word) result += "#undef " + word + "\n";
  }
  return result;
}

std::string with_entry_point(std::string definition, const cuda::KernelLaunch& launch, size_t number) {
  constexpr std::string_view kLinkage = "extern \"C\" ";
  definition.erase(definition.find(kLinkage), kLinkage.size());
  std::string arguments;
  for (size_t i = 0; i < launch.arguments.size(); ++i)
    arguments += fmt::format("{}Argument{{arguments[{}]}}", i == 0 ? "" : ", ", i);
  return fmt::format(
      "namespace kernel{0} {{{1}"
      "extern \"C\" void run{0}(const outpace::testing::GpuThread* thread, void* const* arguments) {{\n"
      "running = thread;\n{2}({3});\n}}\n}}\n",
      number, definition, launch.name, arguments);
}

bool succeeds(std::vector<std::string> command) {
  std::vector<char*> words(command.size() + 1);
  std::transform(command.begin(), command.end(), words.begin(),
                 [](std::string& word) { return word.data(); });
  pid_t child = 0;
  int status = 0;
  return posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

std::shared_ptr<void> compile_and_load(const std::string& unit) {
  std::string folder = std::filesystem::temp_directory_path() / "outpace-shim-XXXXXX";
  ensure(mkdtemp(folder.data()) != nullptr, "a temporary folder can be made");
  const std::string source = folder + "/kernels.cpp", library = folder + "/kernels.so";
  write_file(source, {unit});
  if (!succeeds({OUTPACE_HOST_COMPILER, "-std=c++20", "-w", "-fwrapv", "-fsanitize=alignment,bounds",
                 "-fsanitize-undefined-trap-on-error", "-fno-exceptions", "-fPIC", "-shared", "-pipe",
                 "-include", OUTPACE_CUDA_SHIM, source, "-o", library})) {
    fail(ErrorKind::internal, "the host compiler rejects {}", source);
  }
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) fail(ErrorKind::internal, "{}", dlerror());
  // The files stay until the kernels have run, for a debugger to find after a crash.
  return {handle, [folder](void* loaded) {
            dlclose(loaded);
            std::filesystem::remove_all(folder);
          }};
}

}  // namespace

KernelLibrary::KernelLibrary(const std::vector<const cuda::KernelLaunch*>& launches) {
  std::map<std::string, std::string> by_directives;
  for (const cuda::KernelLaunch* launch : launches) {
    const size_t number = numbers_.size(), end = launch->source.find("\n\n");
    if (!numbers_.emplace(launch->source, number).second) continue;
    by_directives[launch->source.substr(0, end)] +=
        with_entry_point(launch->source.substr(end), *launch, number);
  }
  std::string unit;
  int group = 0;
  for (const auto& [directives, kernels] : by_directives) {
    std::set<std::string> pasted;
    unit += fmt::format("namespace group{} {{\n{}{}{}}}\n", group++, with_headers_pasted(directives, pasted),
                        kernels, undefinitions(directives));
  }
  handle_ = compile_and_load(unit);
}

HostKernel KernelLibrary::find(const cuda::KernelLaunch& launch) const {
  const std::string name = fmt::format("run{}", numbers_.at(launch.source));
  return reinterpret_cast<HostKernel>(dlsym(handle_.get(), name.c_str()));
}

}  // namespace outpace::testing
