#pragma once

#define ORT_API_MANUAL_INIT  // we link no library of onnxruntime's, and get its functions when it loads us
#include <onnxruntime_cxx_api.h>

#include <string>

#include "base/failure.h"
#include "base/printable.h"

namespace outpace::provider {

constexpr const char* kName = "OutpaceExecutionProvider";

// Runs the body of a function that onnxruntime calls.
template <typename Work>
OrtStatus* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::Status(error).release();
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    const OrtErrorCode code = error.kind() == ErrorKind::bad_input ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL;
    return Ort::Status(in_one_line(error).c_str(), code).release();
  }
}

inline void log(const Ort::Logger& logger, OrtLoggingLevel level, const std::string& message) {
  logger.LogMessage(level, "", 0, kName, printable(message).c_str());
}

}  // namespace outpace::provider
