#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace outpace {

std::string byte_count(int64_t bytes);  // "512 B", "97.5 MiB"

// The most that this process could ever hold: what is installed, within its control group and its limits.
int64_t host_memory_capacity();

// Whether `bytes` more fit beside what the process holds. Where memory is overcommitted, an allocation
// that does not would succeed, and have the process killed later.
bool fits_host_memory(int64_t bytes);

[[noreturn]] void fail_for_host_memory(int64_t bytes, std::string_view purpose);

}  // namespace outpace
