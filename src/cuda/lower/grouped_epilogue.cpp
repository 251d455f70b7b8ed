// The host side of kernels/grouped_epilogue.cuh.
#include "cuda/lower/grouped_epilogue.h"

#include <numeric>

#include "base/error.h"
#include "cuda/lower/planar.h"

namespace outpace::cuda {

void add_grouped_epilogue(TacticWriter& tactic, const View& input, const View& weights, const View& sums) {
  constexpr int kThreads = 256;
  const PlanarConv conv = planar_form(tactic.plan(), tactic.step());
  const int64_t filters = conv.groups * conv.filters;
  const auto lanes = static_cast<int>(std::gcd(filters, 16 / size_of(conv.dtype)));
  KernelWriter kernel(tactic, "grouped_epilogue");
  const std::string results = kernel.pointer(sums);
  const EpilogueCode epilogue = emit_planar_epilogue(tactic.step(), 1, lanes, kernel);
  Constants constants = planar_constants(conv, kernel);
  set_depth_constants(constants, conv, kernel);
  constants.set("kSlidTaps", 1)
      .set("kLanes", lanes)
      .set("kVectors", filters / lanes)
      .set("kThreads", kThreads);
  constants.size("rows", conv.pixels(), kernel);
  set_input_extents(constants, conv, input.strides.back(), kernel);
  const std::string plain = set_plain_sums(constants, conv, input, weights, kernel);
  kernel.launch("grouped_epilogue.cuh", constants.as_struct() + epilogue.definition,
                fmt::format("grouped_epilogue<Config, {}>({}, {}, {}, {});\n", storage_type(conv.dtype),
                            constants.instance(), results, plain, epilogue.instance),
                {ceil_div(conv.pixels() * (filters / lanes), kThreads), kThreads});
}

}  // namespace outpace::cuda
