#pragma once

#include <string_view>

#include "api/options.h"

namespace outpace::hosts {

// Applies an option that a host gives as text: precision, threads, shapes, tune, cache_folder or plugin.
// Fails with the list of them for any other.
void apply_setting(std::string_view name, const std::string& value, outpace_options& options);

}  // namespace outpace::hosts
