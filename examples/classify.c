/* Runs a model with one float32 input into memory of its own, and prints the largest output.
 *
 *   cc classify.c $(pkg-config --cflags --libs outpace) -o classify && ./classify model.onnx */
#include <outpace/outpace.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostAxes = 8 };

static void check(outpace_status status) {
  if (status == OUTPACE_OK) return;
  fprintf(stderr, "error: %s\n", outpace_last_error());
  exit(1);
}

static size_t count_of(const outpace_tensor* tensor) {
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s MODEL\n", argv[0]);
    return 2;
  }
  outpace_engine* engine = NULL;
  outpace_context* context = NULL;
  check(outpace_engine_from_file(argv[1], NULL, &engine));
  check(outpace_context_create(engine, &context));

  const outpace_port* port = outpace_engine_input(engine, 0);
  if (port == NULL || port->rank < 0 || port->rank > kMostAxes ||
      outpace_engine_output(engine, 0)->type != OUTPACE_FLOAT32) {
    fprintf(stderr, "error: this example needs an input of known rank and a float32 output\n");
    return 1;
  }
  int64_t shape[kMostAxes];
  for (int axis = 0; axis < port->rank; ++axis) shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
  outpace_tensor input = {.type = OUTPACE_FLOAT32, .rank = (size_t)port->rank, .shape = shape};
  float* pixels = malloc(count_of(&input) * sizeof(float));
  for (size_t i = 0; i < count_of(&input); ++i) pixels[i] = (float)(i % 255) / 255;
  input.data = pixels;

  check(outpace_context_infer_outputs(context, &input, 1));
  outpace_tensor output = *outpace_context_output(context, 0);
  const size_t classes = count_of(&output);
  float* scores = malloc(classes * sizeof(float));
  output.data = scores;
  check(outpace_context_run(context, &input, 1, &output, 1));

  size_t best = 0;
  for (size_t i = 1; i < classes; ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("class %zu of %zu\n", best, classes);

  free(scores);
  free(pixels);
  outpace_context_destroy(context);
  outpace_engine_destroy(engine);
  return 0;
}
