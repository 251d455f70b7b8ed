#include "cuda/driver/loader.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

#include "base/environment.h"
#include "base/error.h"

namespace outpace::cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr int kOpenFlags = RTLD_NOW | RTLD_LOCAL;

Paths entries_of(const fs::path& folder, const std::string& prefix) {
  Paths entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) entries.push_back(entry->path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

void add_pip_folders(const fs::path& site_packages, Paths& folders) {
  for (const fs::path& package : entries_of(site_packages / "nvidia", "")) folders.push_back(package / "lib");
}

void add_environment_folders(const fs::path& root, Paths& folders) {
  for (const fs::path& python : entries_of(root / "lib", "python3")) {
    add_pip_folders(python / "site-packages", folders);
  }
}

bool have_same_owner(const fs::path& first, const fs::path& second) {
  struct stat a = {}, b = {};
  return stat(first.c_str(), &a) == 0 && stat(second.c_str(), &b) == 0 && a.st_uid == b.st_uid;
}

// Covers build/bin/outpace beside .venv, and a Python extension inside site-packages. A folder that
// someone else put in a shared parent, such as /tmp, is no place to load code from.
void add_folders_near(const fs::path& file, Paths& folders) {
  constexpr int kLevels = 3;
  fs::path parent = file;
  for (int level = 0; level < kLevels; ++level) {
    parent = parent.parent_path();
    if (have_same_owner(file, parent / "nvidia")) add_pip_folders(parent, folders);
    if (have_same_owner(file, parent / ".venv")) add_environment_folders(parent / ".venv", folders);
  }
}

Paths search_folders() {
  Paths folders;
  for (const fs::path& root : {fs::path(environment("CUDA_HOME")), fs::path("/usr/local/cuda")}) {
    if (!root.empty()) folders.insert(folders.end(), {root / "lib64", root / "lib"});
  }
  for (const fs::path& root : {fs::path(environment("VIRTUAL_ENV")), fs::path(environment("CONDA_PREFIX"))}) {
    if (!root.empty()) add_environment_folders(root, folders);
  }
  std::error_code error;
  if (const fs::path program = fs::canonical("/proc/self/exe", error); !error)
    add_folders_near(program, folders);
  Dl_info module = {};
  if (dladdr(reinterpret_cast<void*>(&search_folders), &module) != 0 && module.dli_fname != nullptr &&
      module.dli_fname[0] == '/') {
    add_folders_near(module.dli_fname, folders);
  }
  return folders;
}

// Empty unless the user has said where this library is.
Paths chosen_folders(const std::string& name) {
  const char* list = std::getenv("OUTPACE_LIBRARY_PATH");
  if (list == nullptr || name == kDriverLibraryName) return {};
  Paths folders;
  std::istringstream text(list);
  for (std::string folder; std::getline(text, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

Paths files_named(const std::string& name) {
  const Paths chosen = chosen_folders(name);
  Paths files;
  std::error_code error;
  for (const fs::path& folder : chosen.empty() ? search_folders() : chosen) {
    if (fs::exists(folder / name, error)) files.push_back(folder / name);
  }
  return files;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& name, std::string remedy)
    : path_(name), remedy_(std::move(remedy)) {
  std::string reason = name + " is not in OUTPACE_LIBRARY_PATH";
  const auto open = [&](const fs::path& file) {
    handle_ = dlopen(file.c_str(), kOpenFlags);
    if (handle_ == nullptr) reason = dlerror();
    return handle_ != nullptr;
  };
  if (!(chosen_folders(name).empty() && open(name)) && std::ranges::none_of(files_named(name), open))
    fail(ErrorKind::device, "{}; {}", reason, remedy_);
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0) path_ = map->l_name;
}

bool SharedLibrary::is_installed(const std::string& name) {
  return !files_named(name).empty() ||
         (chosen_folders(name).empty() && dlopen(name.c_str(), kOpenFlags) != nullptr);
}

bool SharedLibrary::has_part(const std::string& name) const {
  std::error_code error;
  return fs::exists(fs::path(path_).parent_path() / name, error) ||
         dlopen(name.c_str(), kOpenFlags) != nullptr;
}

void SharedLibrary::open_siblings(const std::string& prefix) const {
  for (const fs::path& file : entries_of(fs::path(path_).parent_path(), prefix))
    dlopen(file.c_str(), kOpenFlags);
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail(ErrorKind::device, "{} is too old (it lacks {}); {}", path_, symbol, remedy_);
  return address;
}

Component inspect_component(std::string name, const std::function<void(Component&)>& inspect) {
  Component component{.name = std::move(name)};
  try {
    inspect(component);
    component.found = true;
  } catch (const Error& error) {
    component.remedy = error.what();
  }
  return component;
}

}  // namespace outpace::cuda
