#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace outpace {

// Takes over a read-only mapping of a file, which ends with the last copy of the result.
std::shared_ptr<void> own_file_mapping(void* address, size_t size);

// Pages of such a mapping that lie within `bytes` stop being resident until they are read again. Any other
// memory is left alone.
void release_pages(std::string_view bytes);

}  // namespace outpace
