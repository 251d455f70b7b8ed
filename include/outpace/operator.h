/* Custom operators and plug-ins. docs/custom-operators.md explains them with examples.
 *
 * Nothing here calls the library, so a plug-in need not link against it. A structure that begins with
 * `struct_size` may gain fields at its end in a later release. */
#ifndef OUTPACE_OPERATOR_H
#define OUTPACE_OPERATOR_H

#include <outpace/outpace.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming) */

/* The numbers are ONNX's. */
typedef enum outpace_attribute_kind {
  OUTPACE_ATTRIBUTE_FLOAT = 1,
  OUTPACE_ATTRIBUTE_INT = 2,
  OUTPACE_ATTRIBUTE_STRING = 3,
  OUTPACE_ATTRIBUTE_TENSOR = 4,
  OUTPACE_ATTRIBUTE_FLOATS = 6,
  OUTPACE_ATTRIBUTE_INTS = 7,
  OUTPACE_ATTRIBUTE_STRINGS = 8
} outpace_attribute_kind;

/* The array of its kind has `count` items, and the others are NULL. All of it is on the host. */
typedef struct outpace_attribute {
  const char* name;
  outpace_attribute_kind kind;
  size_t count;
  const float* floats;
  const int64_t* ints;
  const char* const* strings; /* each ends with a null character, and may hold others */
  const size_t* string_sizes;
  const outpace_tensor* tensor;
} outpace_attribute;

/* One node, as an operator's functions see it. It lasts until the function returns. */
typedef struct outpace_call outpace_call;
struct outpace_call {
  size_t struct_size;
  const char* node_name;
  int64_t opset; /* the model's version of the operator's domain, or 0 */
  size_t attribute_count;
  const outpace_attribute* attributes;

  /* Dense, row-major and of the model's types at any precision. An omitted one is OUTPACE_UNDEFINED. Inputs
   * must not be written. In `infer`, only those in `shape_inputs` have data, and `outputs` is NULL. */
  size_t input_count;
  const outpace_tensor* inputs;
  size_t output_count;
  const outpace_tensor* outputs;

  void* workspace; /* as many bytes as `infer` asked for, in the outputs' memory */
  void* stream;    /* a cudaStream_t, in `run_on_cuda` */
  int gpu;         /* there the current device, and otherwise -1 */

  /* For `infer`. An output that the node omits may be set too, and then has memory like the others. */
  outpace_status (*set_output)(const outpace_call* call, size_t index, outpace_type type,
                               const int64_t* shape, size_t rank);
  outpace_status (*set_workspace)(const outpace_call* call, size_t bytes);
  /* Copies the message for the user, and returns `status`, which the function should return. */
  outpace_status (*fail)(const outpace_call* call, outpace_status status, const char* message);
};

/* Any number of threads may be in it at once. */
typedef outpace_status (*outpace_operator_function)(void* user, const outpace_call* call);

/* `run_on_cuda` only enqueues work that a CUDA graph can record, and never waits. It is then called when a
 * graph is recorded, instead of in every run. */
#define OUTPACE_OPERATOR_CAPTURABLE 1u

/* Start from zeros. The outputs must depend on nothing but the inputs and attributes. */
struct outpace_operator {
  size_t struct_size; /* sizeof(outpace_operator) */
  const char* domain; /* NULL or "" for ONNX's own */
  const char* name;
  /* Sets the outputs' types and shapes. With NULL, each is like the first input. */
  outpace_operator_function infer;
  /* One may be NULL. Without `run_on_cuda`, a GPU engine copies the tensors to the host and back. */
  outpace_operator_function run_on_host;
  outpace_operator_function run_on_cuda;
  uint64_t flags;
  uint64_t shape_inputs; /* bit k is set if `infer` needs the values of input k */
  void* user;
  void (*release)(void* user); /* if not NULL, called once no options, engine or context needs `user` */
};

/* Like outpace_options_add_operator. */
typedef outpace_status (*outpace_add_operator)(void* registry, const outpace_operator* definition);

/* A plug-in defines this to add its operators. It is called each time that the plug-in is asked for. */
__attribute__((visibility("default"))) outpace_status outpace_plugin_register(outpace_add_operator add,
                                                                              void* registry);

/* NULL if the node has no such attribute. */
static inline const outpace_attribute* outpace_call_attribute(const outpace_call* call, const char* name) {
  for (size_t i = 0; i < call->attribute_count; ++i) {
    if (strcmp(call->attributes[i].name, name) == 0) return &call->attributes[i];
  }
  return NULL;
}

/* NULL if the node omits it. */
static inline const outpace_tensor* outpace_call_input(const outpace_call* call, size_t index) {
  if (index >= call->input_count || call->inputs[index].type == OUTPACE_UNDEFINED) return NULL;
  return &call->inputs[index];
}

static inline size_t outpace_element_count(const outpace_tensor* tensor) {
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

/* NOLINTEND(readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
