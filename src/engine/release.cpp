#include "engine/release.h"

namespace outpace {

std::string_view release() { return OUTPACE_RELEASE; }

}  // namespace outpace
