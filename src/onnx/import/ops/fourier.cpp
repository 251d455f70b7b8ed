#include "onnx/import/ops/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

// A length that the routine does not take is one product with a matrix up to here, and is split beyond.
constexpr int64_t kLongestDirect = 512;
constexpr int64_t kLongestTransform = int64_t{1} << 26;

using Complex = std::complex<double>;

// Exact on the axes, so that the bins of a real signal that should be real are.
Complex root_of_unity(int64_t step, int64_t length, bool inverse) {
  step %= length;
  Complex root =
      std::polar(1.0, 2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(length));
  if (4 * step % length == 0) root = {std::round(root.real()), std::round(root.imag())};
  return inverse ? root : std::conj(root);
}

// In half a spectrum, a frequency stands for its mirror image too, unless it is its own.
double weight_of(const Transform& transform, int64_t input) {
  const bool mirrored = transform.gives_reals() && input > 0 && 2 * input != transform.length;
  return transform.inverse ? (mirrored ? 2 : 1) / static_cast<double>(transform.length) : 1;
}

// [input, its part, output, its part]
Tensor transform_matrix(const Transform& transform, int64_t inputs, int64_t input_parts) {
  Tensor matrix(DType::f64, {inputs, input_parts, transform.outputs(), transform.output_parts()});
  std::vector<Complex> roots(transform.length);
  for (int64_t step = 0; step < transform.length; ++step)
    roots[step] = root_of_unity(step, transform.length, transform.inverse);
  auto* entry = matrix.data<double>();
  for (int64_t row = 0; row < inputs * input_parts; ++row) {
    const int64_t input = row / input_parts;
    const Complex unit = (row % input_parts == 1 ? Complex(0, 1) : Complex(1)) * weight_of(transform, input);
    for (int64_t output = 0; output < transform.outputs(); ++output) {
      const Complex term = unit * roots[input * output % transform.length];
      *entry++ = term.real();
      if (transform.output_parts() == 2) *entry++ = term.imag();
    }
  }
  return matrix;
}

Value by_matrix(Value x, const Transform& transform) {
  const int axis = x.rank() - 2;
  const Value matrix = x.builder->constant(transform_matrix(transform, x.extent(axis), x.extent(-1)));
  return reshape(matmul(as_matrix(x, axis), as_matrix(matrix, 2)),
                 joined({extents_between(x, 0, axis), extents_between(matrix, 2, 4)}));
}

// [count, part]
Value complex_table(Builder& builder, int64_t count, const std::function<Complex(int64_t)>& entry) {
  Tensor table(DType::f64, {count, 2});
  for (int64_t index = 0; index < count; ++index) table.data<Complex>()[index] = entry(index);
  return builder.constant(table);
}

// Of [signal, sample, part].
Value by_routine(Value x, int64_t frequencies) {
  const int64_t length = x.extent(1);
  return fourier(
      x, complex_table(*x.builder, length, [&](int64_t step) { return root_of_unity(step, length, false); }),
      frequencies);
}

Value complex_product(Value left, Value right) {
  const auto part = [](Value x, int index) { return slice_axis(x, x.rank() - 1, index, 1); };
  return concat({part(left, 0) * part(right, 0) - part(left, 1) * part(right, 1),
                 part(left, 0) * part(right, 1) + part(left, 1) * part(right, 0)},
                left.rank() - 1);
}

Value forward(Value x);

Value conjugate(Value x) { return x * constant_vector(*x.builder, DType::f64, {1, -1}); }

// Cooley and Tukey's: down the columns of a matrix of the samples, and then along its rows.
Value by_factors(Value x, int64_t height) {
  const int64_t count = x.extent(0), length = x.extent(1), width = length / height;
  const Value columns = permute(reshape(x, {count, height, width, 2}), {0, 2, 1, 3});
  const Value twiddles = complex_table(*x.builder, length, [&](int64_t index) {
    return root_of_unity(index / height * (index % height), length, false);
  });
  const Value turned =
      complex_product(reshape(forward(reshape(columns, {count * width, height, 2})), x.shape()), twiddles);
  const Value rows = permute(reshape(turned, {count, width, height, 2}), {0, 2, 1, 3});
  const Value spectra = forward(reshape(rows, {count * height, width, 2}));
  return reshape(permute(reshape(spectra, {count, height, width, 2}), {0, 2, 1, 3}), x.shape());
}

// Bluestein's, for a prime length: a convolution with a chirp, by transforms of a power of two.
Value by_chirps(Value x) {
  const int64_t length = x.extent(1);
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  const auto chirp = [&](int64_t index) { return root_of_unity(index * index, 2 * length, false); };
  const Value chirps = complex_table(*x.builder, length, chirp);
  const Value kernel = complex_table(*x.builder, padded, [&](int64_t index) {
    return std::conj(chirp(std::min(index, padded - index))) / static_cast<double>(padded);
  });
  const Value spectrum = forward(pad_axis(complex_product(x, chirps), 1, 0, padded - length));
  const Value filtered = complex_product(spectrum, forward(insert_axis(kernel, 0)));
  return complex_product(slice_axis(conjugate(forward(conjugate(filtered))), 1, 0, length), chirps);
}

// The whole forward transform of complex [signal, sample, part].
Value forward(Value x) {
  const int64_t length = x.extent(1);
  if (Fourier::takes(length)) return by_routine(x, length);
  if (length <= kLongestDirect) return by_matrix(x, {length, false, false});
  auto height = static_cast<int64_t>(std::sqrt(length));
  while (length % height != 0) --height;
  return height > 1 ? by_factors(x, height) : by_chirps(x);
}

Value in_stages(Value x, const Transform& transform) {
  const Shape leading = extents_between(x, 0, x.rank() - 2);
  x = reshape(x, {element_count(leading), x.extent(-2), x.extent(-1)});
  if (transform.inverse) {
    std::vector<double> weights(x.extent(1));
    for (int64_t input = 0; input < weights.size(); ++input) weights[input] = weight_of(transform, input);
    x = x * along_axis(constant_vector(*x.builder, DType::f64, weights), 1, 3);
  }
  if (!transform.inverse && Fourier::takes(transform.length))
    return reshape(by_routine(pad_axis(x, 1, 0, transform.length - x.extent(1)), transform.outputs()),
                   joined({leading, {transform.outputs(), 2}}));
  x = pad(x, {0, 0, 0}, {0, transform.length - x.extent(1), 2 - x.extent(2)}, scalar_like(x, 0));
  const Value whole = transform.inverse ? conjugate(forward(conjugate(x))) : forward(x);
  const Shape kept = {transform.outputs(), transform.output_parts()};
  return reshape(slice(whole, {0, 0, 0}, {1, 1, 1}, joined({{x.extent(0)}, kept})), joined({leading, kept}));
}

}  // namespace

// Doubles keep small bins accurate beside large ones at any precision setting.
Value transformed(Value x, const Transform& transform) {
  require(transform.length > 0, "the length must be positive");
  require(x.extent(-1) == 1 || x.extent(-1) == 2, "the last axis must hold a real or a complex number");
  if (transform.length > kLongestTransform)
    refuse("transforms of more than {} points are not supported", kLongestTransform);
  const int axis = x.rank() - 2;
  const Value used = cast(slice_axis(x, axis, 0, std::min(x.extent(axis), transform.inputs())), DType::f64);
  const bool is_product = transform.length <= kLongestDirect && !Fourier::takes(transform.length);
  return cast(is_product ? by_matrix(used, transform) : in_stages(used, transform), x.dtype());
}

}  // namespace outpace::onnx
