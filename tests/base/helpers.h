#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/tensor.h"

// Helpers that need only the base library, for the tests of the modules at the bottom of the stack.
namespace outpace::basic_testing {

inline ::testing::AssertionResult fails_with(ErrorKind kind, std::string_view words,
                                             const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string_view(error.what()).find(words) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure()
           << "failed with kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "did not fail";
}

using Reals = std::vector<double>;

inline Reals reals_of(const Tensor& tensor) {
  Reals values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.real_at(i);
  return values;
}

// Holds 0, 1, 2 and so on.
inline Tensor counting(DType dtype, const Shape& shape) {
  Reals values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return Tensor::of(dtype, shape, values);
}

// Uniform over [-4, 4).
inline Tensor noise(DType dtype, const Shape& shape, std::mt19937& random) {
  Reals values(element_count(shape));
  for (double& value : values) value = std::uniform_real_distribution<double>(-4, 4)(random);
  return Tensor::of(dtype, shape, values);
}

inline int64_t between(int64_t lowest, int64_t highest, std::mt19937& random) {
  return std::uniform_int_distribution<int64_t>(lowest, highest)(random);
}

inline Shape coordinates_of(int64_t position, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    coordinates[axis] = position % shape[axis];
  return coordinates;
}

inline int64_t offset_of(const Shape& coordinates, const Shape& strides) {
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), int64_t{0});
}

class ScratchFolder {
 public:
  ScratchFolder() { ensure(mkdtemp(path_.data()) != nullptr, "a temporary folder can be made"); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = ::testing::TempDir() + "outpace-XXXXXX";
};

}  // namespace outpace::basic_testing
