// The entry points of a build that found no CUDA headers.
#ifndef OUTPACE_WITH_CUDA

#include "base/error.h"
#include "cuda/driver/checksum.h"
#include "cuda/driver/compiler.h"
#include "cuda/driver/interop.h"
#include "cuda/runtime/backend.h"

namespace outpace::cuda {
namespace {

constexpr const char* kRemedy =
    "this program was built without CUDA; install CUDA 13 and cuDNN 9 and build it again, or use --device "
    "cpu";

[[noreturn]] void fail_without_cuda() { fail(ErrorKind::device, "no NVIDIA GPU can be used: {}", kRemedy); }

}  // namespace

int device_count() { return 0; }
std::string driver_trouble() { return ""; }
std::vector<std::string> notes_on_missing_libraries() { return {}; }
std::unique_ptr<Backend> make_backend(int, const std::string&) { fail_without_cuda(); }
std::vector<Component> components() { return {{.name = "CUDA back end", .remedy = kRemedy}}; }

bool compiler_available() { return false; }
Component compiler_component() { return {.name = "NVRTC", .remedy = kRemedy}; }
std::string compile_kernel(const std::string&, const DeviceSpec&) { fail_without_cuda(); }

std::unique_ptr<Checksum> make_checksum(int, std::span<const std::span<const std::byte>>) {
  fail_without_cuda();
}
int ordinal_of(const Backend&) { fail_without_cuda(); }
void move_mark(std::shared_ptr<Mark>&, int, void*) { fail_without_cuda(); }
bool is_in_stream(const Mark&, void*) { fail_without_cuda(); }
void order_after(const Mark&, void*) { fail_without_cuda(); }
void wait_for(const Mark&) { fail_without_cuda(); }
void prepare_release(const Mark&, std::optional<void*>) { fail_without_cuda(); }
void finish_all_streams(int) { fail_without_cuda(); }
int current_ordinal() { fail_without_cuda(); }
void copy_in_stream(void*, const void*, int64_t, void*) { fail_without_cuda(); }
void finish_stream(void*) { fail_without_cuda(); }
void copy_strided(int, void*, const DeviceTensor&, const void*, const Shape&) { fail_without_cuda(); }

DeviceSpec device_spec(int, const std::string&) { fail_without_cuda(); }
void compile_candidates(const Plan&, const DeviceSpec&, const BuildOptions&) { fail_without_cuda(); }

}  // namespace outpace::cuda

#endif
