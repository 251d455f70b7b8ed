#pragma once

#include <exception>

#include "base/error.h"

namespace outpace {

// Any exception as an Error, for a front end to report. Its message is safe to print on a terminal.
Error as_error(const std::exception& exception);

}  // namespace outpace
