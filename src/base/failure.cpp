#include "base/failure.h"

#include <new>
#include <system_error>

#include "base/printable.h"

namespace outpace {

Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const MultilineError*>(&exception)) return *error;
  const std::string message = printable(exception.what());
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return {error->kind(), message};
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return {ErrorKind::device, "out of host memory. Use smaller input shapes, or free some memory."};
  }
  if (dynamic_cast<const std::system_error*>(&exception) != nullptr) return {ErrorKind::device, message};
  return {ErrorKind::internal, fmt::format("internal error: {}", message)};
}

}  // namespace outpace
