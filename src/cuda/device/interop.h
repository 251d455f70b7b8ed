#pragma once

#include <cstdint>

#include "plan/backend.h"

// Work on other libraries' streams and tensors. Streams are CUstreams of GPU `ordinal`'s primary context.
namespace outpace::cuda {

// Of a back end from make_backend.
int ordinal_of(const Backend& backend);

// The legacy default stream has two handles, 0 and 1.
inline bool is_same_stream(void* first, void* second) {
  return first == second || (reinterpret_cast<uintptr_t>(first) | reinterpret_cast<uintptr_t>(second)) == 1;
}

// What `then` is given from now on waits for what `first` holds now.
void order_streams(int ordinal, void* first, void* then);

void finish_all_streams(int ordinal);

// These three are for a custom call, during which the engine's context is current.
int current_ordinal();
void copy_in_stream(void* to, const void* from, int64_t bytes, void* stream);  // either may be on the host
void finish_stream(void* stream);

// Fills `dense` from the elements at `source + dot(index, strides)`. One kernel serves every shape.
void copy_strided(int ordinal, void* stream, const DeviceTensor& dense, const void* source,
                  const Shape& strides);

}  // namespace outpace::cuda
