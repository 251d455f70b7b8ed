/* Operators that try the corners of the C interface. */
#include <dlfcn.h>
#include <outpace/operator.h>

static size_t bytes_of(const outpace_call* call) {
  return outpace_element_count(call->inputs) * sizeof(float);
}

static outpace_status infer_with_workspace(void* user, const outpace_call* call) {
  (void)user;
  call->set_workspace(call, bytes_of(call));
  return call->set_output(call, 0, OUTPACE_FLOAT32, call->inputs[0].shape, call->inputs[0].rank);
}

static outpace_status reverse_and_add_opset(void* user, const outpace_call* call) {
  const size_t count = outpace_element_count(call->inputs);
  const float* scratch = memcpy(call->workspace, call->inputs[0].data, bytes_of(call));
  (void)user;
  for (size_t i = 0; i < count; ++i)
    ((float*)call->outputs[0].data)[i] = scratch[count - 1 - i] + call->opset;
  return OUTPACE_OK;
}

static outpace_status fail_silently(void* user, const outpace_call* call) {
  (void)user, (void)call;
  return OUTPACE_DEVICE_ERROR;
}

static outpace_status set_output_late(void* user, const outpace_call* call) {
  (void)user;
  call->set_output(call, 0, OUTPACE_FLOAT32, NULL, 0);
  return OUTPACE_OK;
}

/* Through the driver, so that this file needs none of CUDA's headers. */
static outpace_status cuda_copy(void* user, const outpace_call* call) {
  int (*copy)(void*, void*, size_t, void*) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyAsync");
  (void)user;
  if (copy(call->outputs[0].data, call->inputs[0].data, bytes_of(call), call->stream) == 0) return OUTPACE_OK;
  return call->fail(call, OUTPACE_DEVICE_ERROR, "the copy failed");
}

outpace_status outpace_plugin_register(outpace_add_operator add, void* registry) {
  outpace_operator operators[] = {
      {.name = "ReverseAndAddOpset", .infer = infer_with_workspace, .run_on_host = reverse_and_add_opset},
      {.name = "FailsSilently", .run_on_host = fail_silently},
      {.name = "SetsOutputLate", .run_on_host = set_output_late},
      {.name = "CudaCopy", .run_on_cuda = cuda_copy}};
  for (size_t i = 0; i < sizeof(operators) / sizeof(operators[0]); ++i) {
    operators[i].struct_size = sizeof(outpace_operator);
    operators[i].domain = "com.example";
    add(registry, &operators[i]);
  }
  return OUTPACE_OK;
}
