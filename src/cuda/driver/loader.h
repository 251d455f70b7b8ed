#pragma once

#include <functional>
#include <string>

#include "plan/backend.h"

namespace outpace::cuda {

constexpr const char* kDriverLibraryName = "libcuda.so.1";

// One of NVIDIA's libraries, open for the rest of the process. It is looked for by name, then under
// CUDA_HOME and /usr/local/cuda, then among pip's packages. If OUTPACE_LIBRARY_PATH is set, all but the
// driver are looked for in its folders alone.
class SharedLibrary {
 public:
  // A failure's message ends with `remedy`.
  SharedLibrary(const std::string& name, std::string remedy);

  // Avoids opening the library where it can, because some take long to load.
  static bool is_installed(const std::string& name);

  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }
  const std::string& path() const { return path_; }

  // Whether the library will find this part of itself: beside it, or by name.
  bool has_part(const std::string& name) const;

  // Opens the files beside this one whose names start with `prefix`, for a library that asks for them by
  // name.
  void open_siblings(const std::string& prefix) const;

 private:
  void* address_of(const char* symbol) const;

  void* handle_ = nullptr;
  std::string path_, remedy_;
};

// A component whose version and location `inspect` fills in. If that fails, its message is the remedy.
Component inspect_component(std::string name, const std::function<void(Component&)>& inspect);

}  // namespace outpace::cuda

// Declares a member that points to the function `name` of the member `library`. NVIDIA's headers rename
// functions by macros (cuMemAlloc is cuMemAlloc_v2), so the name is expanded before it is quoted.
#define OUTPACE_QUOTE(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OUTPACE_IMPORT(name) decltype(::name)* name = library.find<decltype(::name)>(OUTPACE_QUOTE(name))
