// Linked into every program of the instrumented build. Asking for too much memory is an error that Outpace
// reports, so it must fail as it does elsewhere, where AddressSanitizer would end the process.

#include <new>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1:handle_abort=1"; }
extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }
// NOLINTEND(readability-identifier-naming)

void* operator new(std::size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
