#pragma once

#include <string>

#include "base/descriptor.h"
#include "base/files.h"

namespace outpace {

// What a regular file holds, where no other process can change it. A mapping of the file itself would show
// what is written there later, and fault if it shrinks.
//
// A large file is copied to one that has no name, and that is mapped, so that its pages can be released. A
// small one is read into memory, as is any for which no disk has room. Fails if the file keeps changing
// meanwhile. `path` is where `file` was opened.
Bytes private_copy(const Descriptor& file, const std::string& path);

}  // namespace outpace
