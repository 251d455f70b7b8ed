/* Relu and Erf, which are right except at the node that PLANTED_NODE names. There they have the fault
 * PLANTED_FAULT. */
#include <math.h>
#include <outpace/operator.h>
#include <stdlib.h>
#include <string.h>

static int is_fault(const char* kind) { return strcmp(getenv("PLANTED_FAULT"), kind) == 0; }

static void spoil(const outpace_call* call, const float* x, float* y, size_t count) {
  const size_t row = call->inputs[0].shape[call->inputs[0].rank - 1];
  if (is_fault("unwritten tail")) memset(y + count - count / 50, 0, count / 50 * sizeof(float));
  if (is_fault("one NaN")) y[count / 2] = NAN;
  if (is_fault("shifted by one")) memmove(y + 1, y, (count - 1) * sizeof(float));
  for (size_t i = 0; i < count; ++i) {
    if (is_fault("wrong border") && i % row == row - 1) y[i] = y[i - 1];
    if (is_fault("saturation")) y[i] = fminf(y[i], 0.9F);
    if (is_fault("coarse rounding")) y[i] = roundf(16 * y[i]) / 16;
    if (is_fault("slight gain")) y[i] *= 1.01F;
    if (is_fault("stuck channel") && i < row * row) y[i] = 1;
    if (is_fault("lost sign")) y[i] = fabsf(y[i]);
    if (is_fault("rough approximation")) y[i] = tanhf(1.2F * x[i]);
  }
}

static outpace_status run(void* is_erf, const outpace_call* call) {
  const size_t count = outpace_element_count(call->inputs);
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  for (size_t i = 0; i < count; ++i) y[i] = is_erf ? erff(x[i]) : (x[i] < 0 ? 0 : x[i]);
  if (strcmp(call->node_name, getenv("PLANTED_NODE")) == 0) spoil(call, x, y, count);
  return OUTPACE_OK;
}

outpace_status outpace_plugin_register(outpace_add_operator add, void* registry) {
  static int yes;
  const outpace_operator relu = {.struct_size = sizeof relu, .name = "Relu", .run_on_host = run};
  const outpace_operator erf = {.struct_size = sizeof erf, .name = "Erf", .run_on_host = run, .user = &yes};
  add(registry, &relu);
  return add(registry, &erf);
}
