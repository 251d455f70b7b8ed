#pragma once

#include <string>

namespace outpace::cuda {

// Why a driver that is installed cannot be used. Empty if it can, if there is none, or if it shows no GPU.
std::string driver_trouble();

}  // namespace outpace::cuda
