#pragma once

#include <optional>
#include <vector>

#include "cuda/lower/epilogue.h"

namespace outpace::cuda {

// A step as a convolution over planes of pixels, and through their depth if it has three spatial axes. A
// convolution over one has a height of one, and a product is one with a single tap over a line of pixels.
struct PlanarConv {
  struct Axis {
    int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad_before = 0, pad_after = 0;

    bool is_pointwise() const { return taps == 1 && stride == 1 && pad_before == 0 && pad_after == 0; }
  };

  int64_t images = 1, groups = 1;
  int64_t channels = 0, filters = 0;  // of one group
  int64_t bundle = 1;  // groups of the model that make up each group here, as blocks on its diagonal
  int64_t pitch = 0;   // elements from one input pixel to the next
  Axis z, y, x;        // a pointwise depth counts among the images
  DType dtype = DType::f32;
  bool is_float8 = false;     // as codes in uint8
  bool is_split = false;      // see split_operands.h
  int64_t pair_distance = 0;  // if the epilogue reads partners
  View weights;               // [groups * filters, z.taps, y.taps, x.taps, channels / bundle]

  int64_t pixels() const { return images * z.output * y.output * x.output; }
  int64_t taps() const { return z.taps * y.taps * x.taps; }
  bool has_depth() const { return !z.is_pointwise(); }
  bool is_pointwise() const { return z.is_pointwise() && y.is_pointwise() && x.is_pointwise(); }
};

// Of a convolution with one to three spatial axes, or a product of two matrices.
PlanarConv planar_form(const Plan& plan, const Step& step);
bool has_countable_pixels(const PlanarConv& conv);  // in 32 bits

// Nothing unless the weights are constant, the input is not, and the pixels are countable.
std::optional<PlanarConv> as_planar_conv(const Plan& plan, const Step& step);

// The step's epilogue over [groups][pixels][filters of a group].
EpilogueCode emit_planar_epilogue(const Step& step, int64_t groups, int lanes, KernelWriter& kernel);

// Sets the constants for the geometry that the convolution kernels have in common.
Constants planar_constants(const PlanarConv& conv, KernelWriter& kernel);
void set_depth_constants(Constants& constants, const PlanarConv& conv, KernelWriter& kernel);
void set_input_extents(Constants& constants, const PlanarConv& conv, int64_t pitch, KernelWriter& kernel);

// Sets what kernels/plain_sum.cuh needs beyond those, and returns its operands. `weights` are dense and
// channels-last.
std::string set_plain_sums(Constants& constants, const PlanarConv& conv, const View& input,
                           const View& weights, KernelWriter& kernel);

}  // namespace outpace::cuda
