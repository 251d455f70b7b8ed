#pragma once

#include <cstdint>

#include "plan/backend.h"

// Work on other libraries' streams and tensors. Streams are CUstreams of GPU `ordinal`'s primary context.
namespace outpace::cuda {

// Of a back end from make_backend.
int ordinal_of(const Backend& backend);

// A point in a caller's stream. Unlike the stream's handle, it means the same in every thread, and can be
// waited for once the stream or its thread is gone.
struct Mark;

// Moves `mark`, which may be null, to the end of `stream`, which first waits for its old place. Other holders
// of the mark keep that place. A stream that is being captured into a graph is left alone.
void move_mark(std::shared_ptr<Mark>& mark, int ordinal, void* stream);

bool is_in_stream(const Mark& mark, void* stream);  // as this thread names it
// What `stream` is given from now on waits for the mark.
void order_after(const Mark& mark, void* stream);
void wait_for(const Mark& mark);
// Call this before releasing memory of the mark's stream. The release then follows the mark, and whatever
// `reader` holds now.
void prepare_release(const Mark& mark, std::optional<void*> reader = std::nullopt);

void finish_all_streams(int ordinal);

// These three are for a custom call, during which the engine's context is current.
int current_ordinal();
void copy_in_stream(void* to, const void* from, int64_t bytes, void* stream);  // either may be on the host
void finish_stream(void* stream);

// Fills `dense` from the elements at `source + dot(index, strides)`. One kernel serves every shape.
void copy_strided(int ordinal, void* stream, const DeviceTensor& dense, const void* source,
                  const Shape& strides);

}  // namespace outpace::cuda
