#include "api/status.h"

#include "base/failure.h"
#include "base/interruption.h"

namespace outpace::api {
namespace {

thread_local std::string last_message;

outpace_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_model: return OUTPACE_INVALID_MODEL;
    case ErrorKind::unsupported: return OUTPACE_UNSUPPORTED;
    case ErrorKind::bad_input: return OUTPACE_BAD_INPUT;
    case ErrorKind::device: return OUTPACE_DEVICE_ERROR;
    case ErrorKind::internal: break;
  }
  return OUTPACE_INTERNAL_ERROR;
}

}  // namespace

outpace_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Interrupted&) {
    last_message = "the work was cancelled by a callback";
    return OUTPACE_CANCELLED;
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    last_message = error.what();
    return status_of(error.kind());
  } catch (...) {
    last_message = "a callback threw an exception";
    return OUTPACE_BAD_INPUT;
  }
}

}  // namespace outpace::api

const char* outpace_last_error() { return outpace::api::last_message.c_str(); }
