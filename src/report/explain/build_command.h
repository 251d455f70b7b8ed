#pragma once

#include <string>
#include <vector>

#include "engine/options.h"

namespace outpace {

// The words as a POSIX shell reads them back.
std::string shell_line(const std::vector<std::string>& words);

// The arguments of `outpace build` that give these options, apart from samples and plug-ins.
std::vector<std::string> arguments_for(const EngineOptions& options);

}  // namespace outpace
