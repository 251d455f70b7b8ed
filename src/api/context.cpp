#include <algorithm>
#include <atomic>

#include "api/call.h"
#include "api/engine.h"
#include "api/status.h"
#include "base/interruption.h"
#include "cuda/driver/interop.h"
#include "engine/exclusive_use.h"

// NOLINTBEGIN(readability-identifier-naming)
struct outpace_context {
  explicit outpace_context(const outpace_engine& handle) : engine(handle.engine), execution(engine) {
    execution.prepare_ranges();
  }

  std::shared_ptr<const outpace::Engine> engine;
  outpace::ExecutionContext execution;
  outpace::api::Allocator allocator;
  outpace::InterruptCallback interrupt;
  std::unique_ptr<outpace::Queue> queue;          // on the stream of the last run
  std::shared_ptr<outpace::cuda::Mark> last_run;  // after all that its runs gave to callers' streams
  std::vector<outpace::api::Result> results;
  std::shared_ptr<const outpace::cuda::Mark> results_ready;  // if it holds GPU memory for any
  std::atomic<bool> in_use = false;
};

struct outpace_buffer {
  std::shared_ptr<std::byte> memory;
  std::optional<int> gpu;
  std::shared_ptr<const outpace::cuda::Mark> ready;  // if it is on a GPU
  std::atomic<bool> shared = false;
};
// NOLINTEND(readability-identifier-naming)

namespace outpace::api {
namespace {

template <typename Work>
outpace_status exclusively(outpace_context* context, const Work& work) {
  return guarded([&] {
    const ExclusiveUse use(given(context, "the context")->in_use);
    work();
  });
}

template <typename Work>
outpace_status interruptibly(outpace_context* context, const Work& work) {
  return exclusively(context, [&] {
    const InterruptionScope scope(context->interrupt);
    work();
  });
}

std::span<const outpace_tensor> span_of(const outpace_tensor* tensors, size_t count) {
  return {count > 0 ? given(tensors, "the array of tensors") : nullptr, count};
}

Queue& queue_on(outpace_context& context, void* stream) {
  if (!context.queue || context.queue->stream() != stream) {
    context.queue = context.engine->backend().make_queue(stream);
  }
  // Memory is released in the order of the stream that it came from, so the state follows the runs.
  if (State& state = context.execution.state();
      !state.is_empty() && context.last_run && !cuda::is_in_stream(*context.last_run, stream)) {
    cuda::wait_for(*context.last_run);
    state.move_to(*context.queue);
  }
  return *context.queue;
}

bool owns_gpu_memory(const Result& result) {
  return result.owned != nullptr && result.tensor.memory == OUTPACE_CUDA;
}

// Releases the last results, which a run in the stream `reader` may have taken as inputs.
void publish(outpace_context& context, std::vector<Result> results,
             std::optional<void*> reader = std::nullopt) {
  if (std::ranges::any_of(context.results, owns_gpu_memory))
    cuda::prepare_release(*context.results_ready, reader);
  context.results = std::move(results);
  context.results_ready = std::ranges::any_of(context.results, owns_gpu_memory) ? context.last_run : nullptr;
  for (Result& result : context.results) result.tensor.shape = result.shape.data();
}

void drop_state(outpace_context& context) {
  State& state = context.execution.state();
  if (context.last_run && !state.is_empty()) cuda::prepare_release(*context.last_run);
  state.reset();
}

// A call that fails may have put work into the stream too.
std::vector<Result> enqueue_in(outpace_context& context, Call& call, void* stream) {
  const auto mark_end = [&] {
    if (context.engine->device_kind() == DeviceKind::cuda)
      cuda::move_mark(context.last_run, cuda::ordinal_of(context.engine->backend()), stream);
  };
  std::vector<Result> results;
  try {
    results = call.enqueue(context.execution, queue_on(context, stream));
  } catch (...) {
    try {
      mark_end();
    } catch (const Error&) {
      // The call's own failure says more.
    }
    throw;
  }
  mark_end();
  return results;
}

std::unique_ptr<outpace_buffer> take_output(outpace_context& context, size_t index) {
  if (index >= context.results.size() || context.results[index].owned.use_count() == 0) {
    fail(ErrorKind::bad_input, "the context holds no memory for output {}.", index);
  }
  Result& result = context.results[index];
  auto buffer = std::make_unique<outpace_buffer>();
  buffer->memory = std::move(result.owned);
  if (result.tensor.memory == OUTPACE_CUDA) {
    buffer->gpu = cuda::ordinal_of(context.engine->backend());
    buffer->ready = context.results_ready;
  }
  return buffer;
}

}  // namespace

extern "C" {

outpace_status outpace_context_create(const outpace_engine* engine, outpace_context** context) {
  return create(context, [&] { return std::make_unique<outpace_context>(*given(engine, "the engine")); });
}

void outpace_context_destroy(outpace_context* context) {
  if (context != nullptr)
    guarded([&] {
      publish(*context, {});
      drop_state(*context);
    });
  delete context;
}

outpace_status outpace_context_set_allocator(outpace_context* context, outpace_allocator allocator,
                                             void* user) {
  return exclusively(context, [&] { context->allocator = {allocator, user}; });
}

outpace_status outpace_context_set_interrupt(outpace_context* context, outpace_interrupt interrupt,
                                             void* user) {
  return exclusively(context, [&] { context->interrupt = {interrupt, user}; });
}

outpace_status outpace_context_run(outpace_context* context, const outpace_tensor* inputs, size_t input_count,
                                   const outpace_tensor* outputs, size_t output_count) {
  return interruptibly(context, [&] {
    const Engine& engine = *context->engine;
    State& state = context->execution.state();
    Call call(engine, span_of(inputs, input_count), span_of(outputs, output_count), context->allocator,
              context->execution.state());
    if (engine.device_kind() == DeviceKind::cuda && !call.touches_gpu() && state.is_empty()) {
      return publish(*context, call.run_from_host(context->execution));
    }
    queue_on(*context, nullptr);
    const std::vector<Carried> before = state.carried();
    std::vector<Result> results = enqueue_in(*context, call, nullptr);
    try {
      context->execution.finish(*context->queue);
    } catch (const Error&) {
      state.assign(before);
      throw;
    }
    publish(*context, std::move(results));
  });
}

outpace_status outpace_context_enqueue(outpace_context* context, const outpace_tensor* inputs,
                                       size_t input_count, const outpace_tensor* outputs, size_t output_count,
                                       void* stream) {
  return interruptibly(context, [&] {
    Call call(*context->engine, span_of(inputs, input_count), span_of(outputs, output_count),
              context->allocator, context->execution.state());
    publish(*context, enqueue_in(*context, call, stream), stream);
  });
}

outpace_status outpace_context_wait(outpace_context* context) {
  return exclusively(context, [&] {
    if (context->last_run)
      cuda::wait_for(*context->last_run);  // the thread of a per-thread stream may be gone
    if (context->queue) context->execution.finish(*context->queue);
  });
}

outpace_status outpace_context_wait_for_runs(outpace_context* context) {
  return exclusively(context, [&] {
    if (!context->last_run) return;
    cuda::wait_for(*context->last_run);
    context->execution.check_finished_calls();
  });
}

outpace_status outpace_context_infer_outputs(outpace_context* context, const outpace_tensor* inputs,
                                             size_t input_count) {
  return interruptibly(
      context, [&] { publish(*context, infer_outputs(*context->engine, span_of(inputs, input_count))); });
}

const outpace_tensor* outpace_context_output(const outpace_context* context, size_t index) {
  return context != nullptr && index < context->results.size() ? &context->results[index].tensor : nullptr;
}

outpace_status outpace_context_carry(outpace_context* context, const char* output, const char* input) {
  return exclusively(context, [&] {
    State& state = context->execution.state();
    if (output == nullptr && input == nullptr) return state.link_usual_names();
    state.link(given(output, "the output's name"), given(input, "the input's name"));
  });
}

int64_t outpace_context_carried_to(const outpace_context* context, size_t output) {
  const Carried* carried = context != nullptr ? context->execution.state().of_output(output) : nullptr;
  return carried != nullptr ? static_cast<int64_t>(carried->input) : -1;
}

outpace_status outpace_context_reset_state(outpace_context* context) {
  return exclusively(context, [&] { drop_state(*context); });
}

outpace_status outpace_context_read_state(outpace_context* context, const char* input) {
  return exclusively(context, [&] {
    if (context->last_run) cuda::wait_for(*context->last_run);
    const std::unique_ptr<Queue> queue = context->engine->backend().make_queue(nullptr);
    publish(*context, {copy_of_state(*context->engine, context->execution.state(),
                                     given(input, "the input's name"), *queue)});
  });
}

outpace_status outpace_context_take_output(outpace_context* context, size_t index, outpace_buffer** buffer) {
  return create(buffer, [&] {
    const ExclusiveUse use(given(context, "the context")->in_use);
    return take_output(*context, index);
  });
}

outpace_status outpace_buffer_share(outpace_buffer* buffer, void* stream) {
  return guarded([&] {
    if (!given(buffer, "the buffer")->gpu || cuda::is_in_stream(*buffer->ready, stream)) return;
    buffer->shared = true;
    cuda::order_after(*buffer->ready, stream);
  });
}

void outpace_buffer_destroy(outpace_buffer* buffer) {
  if (buffer == nullptr) return;
  // The other streams may be gone by now, so there is no waiting for them alone.
  if (buffer->shared) guarded([&] { cuda::finish_all_streams(*buffer->gpu); });
  if (buffer->gpu) guarded([&] { cuda::prepare_release(*buffer->ready); });
  delete buffer;
}

}  // extern "C"
}  // namespace outpace::api
