#pragma once

#include <string_view>

namespace outpace {

std::string_view release();  // such as "0.1.0"

}  // namespace outpace
