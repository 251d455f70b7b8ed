#pragma once

#include <cstdint>
#include <functional>
#include <string>

// The bound on a cache folder's size.
namespace outpace {

// OUTPACE_CACHE_SIZE, or else 1 GiB. Fails if that variable is not a size.
int64_t cache_size_limit();

// To be called before an entry of `bytes` is stored in `folder`, and says whether it may be. It deletes
// entries, those with the oldest time of modification first. Only a file that is named by a digest and for
// which `is_entry` holds is deleted. Other processes may use and trim the folder meanwhile.
bool make_room_in_cache(const std::string& folder, int64_t bytes,
                        const std::function<bool(const std::string& name)>& is_entry);

}  // namespace outpace
