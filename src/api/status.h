#pragma once

#include <outpace/outpace.h>

#include "base/error.h"

namespace outpace::api {

// Records the message of the exception that is being handled.
outpace_status status_of_current_exception() noexcept;

template <typename Work>
outpace_status guarded(const Work& work) noexcept {
  try {
    work();
    return OUTPACE_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

template <typename Object>
Object* given(Object* pointer, const char* what) {
  if (pointer == nullptr) fail(ErrorKind::bad_input, "{} is NULL", what);
  return pointer;
}

// Stores what `make` returns in `*result`, or NULL if it fails.
template <typename Object, typename Make>
outpace_status create(Object** result, const Make& make) noexcept {
  return guarded([&] {
    *given(result, "the place for the result") = nullptr;
    *result = make().release();
  });
}

}  // namespace outpace::api
