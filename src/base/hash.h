#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace outpace {

uint64_t hash_bytes(std::string_view bytes);
std::string digest(std::string_view bytes);  // 128 bits as 32 hexadecimal digits

}  // namespace outpace
