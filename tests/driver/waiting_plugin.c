/* Copies that wait for the whole GPU while they are recorded, which spoils the recording as it would if
 * another thread did so. */
#include <dlfcn.h>
#include <outpace/operator.h>

static outpace_status wait_and_copy(void* user, const outpace_call* call) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  int (*wait)(void) = dlsym(driver, "cuCtxSynchronize");
  int (*copy)(void*, void*, size_t, void*) = dlsym(driver, "cuMemcpyAsync");
  int* waits = user;
  if ((*waits)-- > 0) wait();
  const size_t bytes = outpace_element_count(call->inputs) * sizeof(float);
  if (copy(call->outputs[0].data, call->inputs[0].data, bytes, call->stream) == 0) return OUTPACE_OK;
  return call->fail(call, OUTPACE_DEVICE_ERROR, "the copy failed");
}

outpace_status outpace_plugin_register(outpace_add_operator add, void* registry) {
  static int waits[] = {1, 1000};
  const char* names[] = {"WaitsForTheGpuOnce", "AlwaysWaitsForTheGpu"};
  for (int i = 0; i < 2; ++i) {
    const outpace_operator definition = {.struct_size = sizeof(outpace_operator),
                                         .domain = "com.example",
                                         .name = names[i],
                                         .flags = OUTPACE_OPERATOR_CAPTURABLE,
                                         .user = &waits[i],
                                         .run_on_cuda = wait_and_copy};
    add(registry, &definition);
  }
  return OUTPACE_OK;
}
