#include "passes/fixture.h"

namespace outpace {
namespace {

int64_t widest_window(const Graph& graph) {
  int64_t widest = 0;
  for (const Node& node : graph.nodes) {
    if (node.kind == Kind::window) widest = std::max(widest, element_count(node.as<Window>().taps));
  }
  return widest;
}

TEST(Separation, WidePoolsTakeFewTapsAtATime) {
  const Window windows[] = {{{13, 13}, {1, 1}, {1, 1}}, {{7, 9}, {2, 1}, {1, 3}}, {{1, 47}, {1, 2}, {1, 1}}};
  for (const Window& sliding : windows) {
    for (const Op op : {Op::add, Op::max}) {
      Model m;
      m.options.cpu_kernels = true;
      m.optimized({reduce(op, window(m.input({1, 2, 30, 120}), sliding), {4, 5})});
      EXPECT_LE(widest_window(m.result), 16);
    }
  }
}

TEST(Separation, LeavesPoolsThatHardlyOverlap) {
  Model m;
  m.options.cpu_kernels = true;
  m.optimized({reduce(Op::max, window(m.input({1, 2, 32, 32}), {{8, 8}, {6, 6}, {1, 1}}), {4, 5})});
  EXPECT_EQ(widest_window(m.result), 64);
}

TEST(Separation, ADepthwiseConvolutionOfAVolumeIsASumOverPlanes) {
  for (const auto& [stride, dilation] : {std::pair(1, 1), {2, 1}, {1, 2}}) {
    Model m;
    m.optimized({conv(m.input({2, 4, 7, 6, 5}), m.weights({4, 1, 3, 3, 2}),
                      {{stride, 1, 2}, {dilation, 1, 1}, {2, 1, 0}, {1, 1, 1}, 4})});
    EXPECT_EQ(m.first(Kind::conv).shape.size(), 4);
  }
}

}  // namespace
}  // namespace outpace
