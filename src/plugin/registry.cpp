#include "plugin/registry.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "base/read_log.h"
#include "plugin/bound_node.h"
#include "plugin/library_pages.h"

namespace outpace::plugin {
namespace {

// Fields that are added later may be missing from an older caller's structure, and are then zero.
constexpr size_t kFirstReleasedSize = offsetof(outpace_operator, release) + sizeof(outpace_operator::release);

// Copies it, and releases the user's data with the last owner.
Definition adopt(const outpace_operator& given) {
  if (given.struct_size < kFirstReleasedSize) {
    fail(ErrorKind::bad_input, "a custom operator's struct_size is {}. Set it to sizeof(outpace_operator).",
         given.struct_size);
  }
  outpace_operator known = {};
  memcpy(&known, &given, std::min(given.struct_size, sizeof(known)));
  return {new outpace_operator(known), [](const outpace_operator* definition) {
            if (definition->release != nullptr) definition->release(definition->user);
            delete definition;
          }};
}

bool needs_later_release(const outpace_operator& given) {
  const auto* bytes = reinterpret_cast<const char*>(&given);
  return (given.flags & ~uint64_t{OUTPACE_OPERATOR_CAPTURABLE}) != 0 ||
         std::any_of(bytes + std::min(given.struct_size, sizeof(given)), bytes + given.struct_size,
                     [](char byte) { return byte != 0; });
}

struct Registration {
  Operators operators;
  std::exception_ptr failure;

  static outpace_status add(void* registry, const outpace_operator* definition) noexcept {
    Registration& self = *static_cast<Registration*>(registry);
    try {
      if (definition == nullptr) fail(ErrorKind::bad_input, "a custom operator is NULL");
      self.operators = with_operator(self.operators, *definition);
      return OUTPACE_OK;
    } catch (...) {
      self.failure = std::current_exception();
      return OUTPACE_BAD_INPUT;
    }
  }
};

// It is never closed, because a CUDA graph or a library's thread may still use its code.
void* open_library(const std::string& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable))
    fail(ErrorKind::bad_input, "there is no such file");
  // A name without a slash would be looked for in the system's folders.
  const std::string file = std::filesystem::absolute(path);
  ReadLog::note(path);
  static std::mutex loading;
  const std::lock_guard lock(loading);
  // One that is loaded already may be running.
  if (void* loaded = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) return loaded;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(ErrorKind::bad_input, "{}", dlerror());  // NOLINT(concurrency-mt-unsafe)
  detach_from_file(library);
  return library;
}

Operators with_library(const Operators& operators, void* library) {
  auto* entry =
      reinterpret_cast<decltype(&outpace_plugin_register)>(dlsym(library, "outpace_plugin_register"));
  if (entry == nullptr) {
    fail(ErrorKind::bad_input,
         "it does not define outpace_plugin_register. A plug-in for TensorRT or onnxruntime has to be ported "
         "to outpace/operator.h, though its kernels can stay");
  }
  Registration registration{operators};
  const outpace_status status = entry(Registration::add, &registration);
  if (registration.failure) std::rethrow_exception(registration.failure);
  if (status != OUTPACE_OK)
    fail(ErrorKind::bad_input, "outpace_plugin_register returned status {}", static_cast<int>(status));
  return registration.operators;
}

}  // namespace

Operators with_operator(const Operators& operators, const outpace_operator& definition) {
  const Definition owned = adopt(definition);
  if (owned->name == nullptr || *owned->name == '\0')
    fail(ErrorKind::bad_input, "a custom operator has no name");
  onnx::CustomOperator added{.domain = owned->domain != nullptr ? owned->domain : "",
                             .name = owned->name,
                             .shape_inputs = owned->shape_inputs,
                             .runs_on_host = owned->run_on_host != nullptr};
  const std::string name = onnx::full_name(added.domain, added.name);
  if (needs_later_release(definition))
    fail(ErrorKind::unsupported, "the custom operator '{}' needs a later release of Outpace", name);
  if (owned->run_on_host == nullptr && owned->run_on_cuda == nullptr)
    fail(ErrorKind::bad_input, "the custom operator '{}' has no function for the host nor for CUDA", name);
  added.bind = [owned, name](const onnx::CustomNode& node) { return bind_to_node(owned, name, node); };
  return onnx::CustomOperators::with(operators, std::move(added));
}

Operators with_plugin(const Operators& operators, const std::string& path) {
  try {
    return with_library(operators, open_library(path));
  } catch (const Error& error) {
    fail(error.kind(), "cannot load the plug-in {}: {}", path, error.what());
  }
}

Operators load_plugins(const std::vector<std::string>& paths) {
  Operators operators;
  for (const std::string& path : paths) operators = with_plugin(operators, path);
  return operators;
}

}  // namespace outpace::plugin
