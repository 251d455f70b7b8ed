#pragma once

#include "ir/builder.h"

// Activations that are operators of their own and also parts of others.
namespace outpace::onnx {

Value leaky_relu(Value x, double alpha);
Value thresholded_relu(Value x, double alpha);
Value elu(Value x, double alpha);
Value hard_sigmoid(Value x, double alpha, double beta);
Value softsign(Value x);
Value swish(Value x, double alpha);

}  // namespace outpace::onnx
