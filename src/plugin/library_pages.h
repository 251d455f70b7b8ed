#pragma once

namespace outpace::plugin {

// Moves the code and data of a library that dlopen has just loaded into the process's own memory, at the same
// addresses. Until then they are pages of its file, and `cp` onto that would crash whoever calls it.
// Loading a copy of the file instead would hide the libraries that it finds through $ORIGIN.
void detach_from_file(void* library);

}  // namespace outpace::plugin
