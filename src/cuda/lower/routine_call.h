#pragma once

#include <string>
#include <vector>

#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

constexpr int kRoutineThreads = 256;  // as in kernels/routine.cuh

// A launch of hand-written functions.
class RoutineCall {
 public:
  RoutineCall(TacticWriter& tactic, const std::string& name) : kernel_(tactic, name) {}

  std::string at(const View& view) { return kernel_.pointer(view); }
  std::string number(DType dtype, Scalar value) { return kernel_.number(dtype, value); }
  std::string sizes(const Shape& values, DType dtype = DType::i64) {
    std::string names;
    for (const int64_t value : values)
      names += (names.empty() ? "" : ", ") + number(dtype, {.integer = value});
    return names;
  }

  // The elements of a braced list are made in order, and so are the parameters that they name.
  void add(const std::string& function, const std::vector<std::string>& arguments) {
    body_ += function + "(";
    for (const std::string& argument : arguments)
      body_ += (&argument == arguments.data() ? "" : ", ") + argument;
    body_ += ");\n";
  }

  // Such as "Runs{p1, p2}".
  static std::string braced(std::string type, const std::vector<std::string>& members) {
    type += "{";
    for (const std::string& member : members) type += member + ", ";
    return type + "}";
  }

  void launch(const std::string& header, const KernelWriter::Geometry& geometry) {
    kernel_.launch(header, "", body_, geometry);
  }
  // With at least so many threads in all.
  void launch(const std::string& header, int64_t threads, int block = kRoutineThreads) {
    launch(header, {.blocks = ceil_div(threads, block), .threads = block});
  }

 private:
  KernelWriter kernel_;
  std::string body_ = "release_next_kernel();\nawait_previous_kernel();\n";
};

}  // namespace outpace::cuda
