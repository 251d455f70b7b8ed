#pragma once

#include <memory>
#include <string_view>

namespace outpace {

// Takes over a read-only mapping of a whole file, which ends with the last copy of the result.
std::shared_ptr<void> own_file_mapping(void* address, size_t size);

// Pages of such a mapping that lie within `bytes` stop being resident until they are read again. Any other
// memory is left alone.
void release_pages(std::string_view bytes);
// The same for all such mappings, whole.
void release_all_pages();

bool is_in_mapping(std::string_view bytes);

}  // namespace outpace
