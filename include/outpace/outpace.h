/* Outpace's C API. docs/c-api.md explains it with examples.
 *
 * Later releases add functions and enumerators. They change no signature, number or public structure. */
#ifndef OUTPACE_OUTPACE_H
#define OUTPACE_OUTPACE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming) */

/* ---- Statuses ---- */

typedef enum outpace_status {
  OUTPACE_OK = 0,
  OUTPACE_INVALID_MODEL = 1, /* it breaks ONNX's rules, or is not a model */
  OUTPACE_UNSUPPORTED = 2,   /* it is valid, but beyond what Outpace implements */
  OUTPACE_BAD_INPUT = 3,     /* a tensor, path, option or call */
  OUTPACE_DEVICE_ERROR = 4,  /* the GPU, its libraries, memory or the file system */
  OUTPACE_INTERNAL_ERROR = 5,
  OUTPACE_CANCELLED = 6
} outpace_status;

/* The message of this thread's last failure. It lasts until the thread's next one. */
const char* outpace_last_error(void);

const char* outpace_version(void);

/* OUTPACE_OK if `device` ("cpu", "cuda" or "cuda:N") can be used. Otherwise the message says why not. */
outpace_status outpace_check_device(const char* device);

/* Does what the `outpace` program does, and returns its exit status. */
int outpace_command_line(int argc, const char* const* argv);

/* ---- Tensors ---- */

/* The numbers are ONNX's. A type of fewer than 8 bits takes one byte for each element. */
typedef enum outpace_type {
  OUTPACE_UNDEFINED = 0,
  OUTPACE_FLOAT32 = 1,
  OUTPACE_UINT8 = 2,
  OUTPACE_INT8 = 3,
  OUTPACE_UINT16 = 4,
  OUTPACE_INT16 = 5,
  OUTPACE_INT32 = 6,
  OUTPACE_INT64 = 7,
  OUTPACE_BOOL = 9,
  OUTPACE_FLOAT16 = 10,
  OUTPACE_FLOAT64 = 11,
  OUTPACE_UINT32 = 12,
  OUTPACE_UINT64 = 13,
  OUTPACE_BFLOAT16 = 16,
  OUTPACE_FLOAT8_E4M3FN = 17,
  OUTPACE_FLOAT8_E4M3FNUZ = 18,
  OUTPACE_FLOAT8_E5M2 = 19,
  OUTPACE_FLOAT8_E5M2FNUZ = 20,
  OUTPACE_UINT4 = 21,
  OUTPACE_INT4 = 22,
  OUTPACE_FLOAT4_E2M1FN = 23,
  OUTPACE_FLOAT8_E8M0FNU = 24,
  OUTPACE_UINT2 = 25,
  OUTPACE_INT2 = 26
} outpace_type;

/* In bytes, or 0 for a number that is not a type. */
size_t outpace_type_size(outpace_type type);

typedef enum outpace_memory {
  OUTPACE_HOST = 0,
  OUTPACE_CUDA = 1 /* of the engine's GPU */
} outpace_memory;

/* A view of an array. It owns nothing. */
typedef struct outpace_tensor {
  void* data;
  outpace_type type;
  outpace_memory memory;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements, and of any sign; NULL for dense and row-major */
} outpace_tensor;

/* An input or output as the model declares it. It lives as long as its engine. */
typedef struct outpace_port {
  const char* name;
  outpace_type type;
  int rank;                   /* -1 if the model leaves it open */
  const int64_t* shape;       /* -1 for an extent that is not fixed */
  const char* const* symbols; /* the name of each extent, or "" */
} outpace_port;

/* ---- Options. Setters copy their arguments. ---- */

typedef struct outpace_options outpace_options;

/* Called during a build, from any thread but from one at a time. Anything but 0 cancels the build. */
typedef int (*outpace_progress)(void* user, const char* phase, int done, int total);

/* Called about five times a second during a long build or run, on the thread that started it. Anything but
 * 0 stops the work with OUTPACE_CANCELLED. */
typedef int (*outpace_interrupt)(void* user);

outpace_status outpace_options_create(outpace_options** options);
void outpace_options_destroy(outpace_options* options);

/* "auto", "cpu", "cuda" or "cuda:N". */
outpace_status outpace_options_set_device(outpace_options* options, const char* device);
/* "fp32", "tf32", "fp16" or "bf16"; or "int8" or "fp8", which need samples. */
outpace_status outpace_options_set_precision(outpace_options* options, const char* precision);
/* The error that "int8" and "fp8" may cause, relative to the spread of each output. */
outpace_status outpace_options_set_max_error(outpace_options* options, double error);
/* Of one run on the CPU; 0 for all usable cores. */
outpace_status outpace_options_set_threads(outpace_options* options, int threads);
outpace_status outpace_options_set_tuning(outpace_options* options, int tune);
/* Makes the random numbers of the engine's first, second and later runs the same as those of any other
 * engine of this model and seed. Without a seed they never repeat. An engine file does not hold it. */
outpace_status outpace_options_set_seed(outpace_options* options, uint64_t seed);
/* Where kernels and tactics are cached; NULL for nowhere. */
outpace_status outpace_options_set_cache_folder(outpace_options* options, const char* folder);
/* Where an ONNX model's external data is; NULL for beside its file. */
outpace_status outpace_options_set_data_folder(outpace_options* options, const char* folder);
outpace_status outpace_options_set_progress(outpace_options* options, outpace_progress progress, void* user);
outpace_status outpace_options_set_interrupt(outpace_options* options, outpace_interrupt interrupt,
                                             void* user);
/* Declares the shape of an input in set number `set` of the shapes that are tuned ahead of their use. Sets
 * count from 0 without gaps. `name` may be NULL if the model has one input. */
outpace_status outpace_options_set_shape(outpace_options* options, size_t set, const char* name,
                                         const int64_t* shape, size_t rank);
/* The same for all the shapes from `lowest` to `highest`. Each size within a set's ranges then finds its plan
 * and its kernels ready. */
outpace_status outpace_options_set_shape_range(outpace_options* options, size_t set, const char* name,
                                               const int64_t* lowest, const int64_t* highest, size_t rank);
/* The budget for the plans that the engine keeps of undeclared shapes. An engine file does not hold it. */
outpace_status outpace_options_set_plan_memory(outpace_options* options, size_t bytes);
/* Switches an optimization off by name. */
outpace_status outpace_options_disable(outpace_options* options, const char* optimization);
/* Below fp32, a build compares the engine with float32 and keeps the nodes that diverge in float32.
 * 0 switches that off. */
outpace_status outpace_options_set_precision_check(outpace_options* options, int check);
/* Keeps a node, or a module of them, in float32. '*' and '?' are wildcards. */
outpace_status outpace_options_pin(outpace_options* options, const char* pattern);
/* Gives that check real data, on the host, for an input of sample number `sample`. Samples count as sets of
 * shapes do, and the first one's shapes are declared if no others are. Tensors without a name fill inputs in
 * order. */
outpace_status outpace_options_add_sample(outpace_options* options, size_t sample, const char* name,
                                          const outpace_tensor* tensor);

/* Replaces the elements of the initializer or Constant `name`, in subgraphs too. The tensor is on the host,
 * and has the initializer's type and shape. */
outpace_status outpace_options_set_initializer(outpace_options* options, const char* name,
                                               const outpace_tensor* tensor);
/* The same for all the tensors of a safetensors file, or all the initializers of an ONNX file. Later files,
 * and then tensors that are set singly, take precedence. */
outpace_status outpace_options_add_weights(outpace_options* options, const char* path);

/* Builds the engine to take an input of floats as "float16", "bfloat16", "float32" or "uint8", and with
 * ":hwc" after that, with its second axis last. A NULL name stands for all inputs of floats. Shapes and
 * samples then have that format. */
outpace_status outpace_options_set_input_format(outpace_options* options, const char* name,
                                                const char* format);
/* The same for an output, which cannot be "uint8". */
outpace_status outpace_options_set_output_format(outpace_options* options, const char* name,
                                                 const char* format);
/* A byte of a "uint8" input becomes (byte / 255 * white - mean) / deviation. `count` is 1 or the number of
 * channels. Without this call, bytes become 0 to 1. */
outpace_status outpace_options_set_pixel_scaling(outpace_options* options, double white, const double* means,
                                                 const double* deviations, size_t count);

/* outpace/operator.h defines it. */
typedef struct outpace_operator outpace_operator;

/* Adds a custom operator, in place of any earlier one of its domain and name. Its `release` is called exactly
 * once, even if this fails. */
outpace_status outpace_options_add_operator(outpace_options* options, const outpace_operator* definition);
/* Adds the operators of a plug-in, a shared library, which stays loaded for the life of the process. */
outpace_status outpace_options_add_plugin(outpace_options* options, const char* path);

/* ---- Engines. Any number of threads may share one. ---- */

typedef struct outpace_engine outpace_engine;

/* Compiles an ONNX file or loads an engine file, told apart by content. `options` may be NULL. */
outpace_status outpace_engine_from_file(const char* path, const outpace_options* options,
                                        outpace_engine** engine);
/* The same from bytes, which it copies. External data is looked for in `folder`, or if that is NULL
 * in the options' data folder. */
outpace_status outpace_engine_from_memory(const void* bytes, size_t size, const char* folder,
                                          const outpace_options* options, outpace_engine** engine);
/* A new engine with the initializers and weights of `options`, and with the tactics, kernels and settings of
 * `engine`, which goes on serving. Of the other options, only the samples, the check and the two callbacks
 * count. */
outpace_status outpace_engine_refit(const outpace_engine* engine, const outpace_options* options,
                                    outpace_engine** refitted);
outpace_status outpace_engine_save(const outpace_engine* engine, const char* path);
/* Gets the next piece of an engine file. Anything but 0 stops the writing with OUTPACE_CANCELLED. */
typedef int (*outpace_writer)(void* user, const void* bytes, size_t size);
outpace_status outpace_engine_write(const outpace_engine* engine, outpace_writer writer, void* user);
/* Its contexts stay usable. */
void outpace_engine_destroy(outpace_engine* engine);

/* These give NULL for an index past the end. */
size_t outpace_engine_input_count(const outpace_engine* engine);
size_t outpace_engine_output_count(const outpace_engine* engine);
const outpace_port* outpace_engine_input(const outpace_engine* engine, size_t index);
const outpace_port* outpace_engine_output(const outpace_engine* engine, size_t index);
/* The inputs that have an initializer as their default, which a run may override. They are not among the
 * inputs above. A model of IR version 3 or earlier has none. */
size_t outpace_engine_overridable_input_count(const outpace_engine* engine);
const outpace_port* outpace_engine_overridable_input(const outpace_engine* engine, size_t index);
/* The names that outpace_options_set_initializer takes. */
const char* outpace_engine_initializer_name(const outpace_engine* engine, size_t index);
/* What the user should know about the build. */
const char* outpace_engine_note(const outpace_engine* engine, size_t index);

/* What an ONNX file says of itself. It lives as long as its engine. */
typedef struct outpace_metadata {
  const char *producer_name, *producer_version, *graph_name, *domain, *description;
  int64_t version;
  size_t count; /* of its own properties */
  const char* const* keys;
  const char* const* values;
} outpace_metadata;

const outpace_metadata* outpace_engine_metadata(const outpace_engine* engine);

const char* outpace_engine_device(const outpace_engine* engine); /* "cpu" or "cuda:N" */
const char* outpace_engine_precision(const outpace_engine* engine);

/* Work that an engine has done since its creation began, and did not find in a cache. */
typedef enum outpace_counter {
  OUTPACE_PLANS_BUILT = 0,
  OUTPACE_KERNELS_COMPILED = 1,
  OUTPACE_STEPS_TUNED = 2,
  OUTPACE_WEIGHT_BYTES_PREPARED = 3 /* converted or packed, and on a GPU uploaded */
} outpace_counter;

int64_t outpace_engine_counter(const outpace_engine* engine, outpace_counter counter);

/* ---- Contexts. One holds the memory of a run, and belongs to one thread at a time. ---- */

typedef struct outpace_context outpace_context;

/* Provides the memory for output `index` during a run. `output` has all but its data. NULL fails the run,
 * unless `bytes` is 0. */
typedef void* (*outpace_allocator)(void* user, size_t index, const outpace_tensor* output, size_t bytes);

outpace_status outpace_context_create(const outpace_engine* engine, outpace_context** context);
void outpace_context_destroy(outpace_context* context);
/* NULL restores the context's own. */
outpace_status outpace_context_set_allocator(outpace_context* context, outpace_allocator allocator,
                                             void* user);
/* For its runs, with the planning that they do. The context stays usable after one is stopped. What was
 * given to a GPU by then still runs. NULL removes it. */
outpace_status outpace_context_set_interrupt(outpace_context* context, outpace_interrupt interrupt,
                                             void* user);

/* Runs the model and waits. Inputs and outputs are in graph order.
 *
 * The inputs may be followed by a tensor for each overridable input. One of type OUTPACE_UNDEFINED keeps its
 * default. The first run that overrides a set of them is planned as a new shape is.
 *
 * An output that has data is written there. It must be dense, of exactly the result's type and shape, and
 * apart from the other tensors. One whose data is NULL is allocated in its `memory`, and its other fields
 * are ignored. With no outputs given, all are allocated: on the GPU if any input is there.
 *
 * If any tensor is on the GPU, the work follows what is in CUDA's default stream. */
outpace_status outpace_context_run(outpace_context* context, const outpace_tensor* inputs, size_t input_count,
                                   const outpace_tensor* outputs, size_t output_count);
/* The same in `stream`, a cudaStream_t, without waiting unless a size or a branch depends on data. The
 * tensors' memory must stay until the work is done, and the stream until the memory that the context
 * allocated in it is released. On the CPU, the stream is ignored and the work is done on return.
 * NULL is the legacy default stream, and cudaStreamPerThread is that of the calling thread. */
outpace_status outpace_context_enqueue(outpace_context* context, const outpace_tensor* inputs,
                                       size_t input_count, const outpace_tensor* outputs, size_t output_count,
                                       void* stream);
/* Waits for the stream of the last outpace_context_enqueue. An index out of range in an enqueued run fails
 * this call, or a later run on the context, which is then not started. */
outpace_status outpace_context_wait(outpace_context* context);
/* The same, but it waits only for the context's runs, and not for what their stream was given since. That
 * stream may have been destroyed. */
outpace_status outpace_context_wait_for_runs(outpace_context* context);
/* Finds the outputs' types and shapes from those of the inputs, whose data is ignored. It gives
 * OUTPACE_UNSUPPORTED for a model in which a size depends on data. */
outpace_status outpace_context_infer_outputs(outpace_context* context, const outpace_tensor* inputs,
                                             size_t input_count);

/* An output of the last run, enqueue or infer_outputs that succeeded, or NULL. It, and memory that the
 * context allocated for it, last until the next of them returns, so it may be an input of that. */
const outpace_tensor* outpace_context_output(const outpace_context* context, size_t index);

/* ---- State: outputs that a context feeds back into inputs, and keeps on its device ---- */

/* From now on a run may give `input` as a tensor of type OUTPACE_UNDEFINED. It then takes what `output` was
 * in the last run that succeeded, and at first zeros, with no extent on an axis that grows. A tensor that is
 * given replaces that. The run's `output` has no data, and what is given for it is ignored. With two NULLs,
 * each output "present..." feeds its "past_key_values..." or "past...". */
outpace_status outpace_context_carry(outpace_context* context, const char* output, const char* input);
/* The position of the input that output number `output` feeds, or -1. */
int64_t outpace_context_carried_to(const outpace_context* context, size_t output);
/* The next run starts afresh. */
outpace_status outpace_context_reset_state(outpace_context* context);
/* Waits, and makes a copy on the host of what the next run would take as `input`. That is then output 0. */
outpace_status outpace_context_read_state(outpace_context* context, const char* input);

/* ---- Buffers, which keep an output's memory for longer ---- */

typedef struct outpace_buffer outpace_buffer;

/* Takes over the memory that the context allocated for an output. */
outpace_status outpace_context_take_output(outpace_context* context, size_t index, outpace_buffer** buffer);
/* Lets another stream than the run's use the buffer: it waits for the run, and destroying the buffer then
 * waits for the GPU. */
outpace_status outpace_buffer_share(outpace_buffer* buffer, void* stream);
void outpace_buffer_destroy(outpace_buffer* buffer);

/* ---- Checksums of GPU memory, with which a framework can tell that an engine's weights have changed. ----
 */

typedef struct outpace_checksum outpace_checksum;

/* Over `count` pieces of the memory of GPU number `gpu`. It is for one thread at a time. */
outpace_status outpace_checksum_create(int gpu, const void* const* starts, const size_t* sizes, size_t count,
                                       outpace_checksum** checksum);
/* Starts to read the memory as `stream` leaves it. What that stream is given next runs meanwhile. */
outpace_status outpace_checksum_start(outpace_checksum* checksum, void* stream);
outpace_status outpace_checksum_finish(outpace_checksum* checksum, uint64_t* sum);
void outpace_checksum_destroy(outpace_checksum* checksum);

/* NOLINTEND(readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
