// What a new shape costs: which kernels it needs, and how many steps are lowered.
#include <gtest/gtest.h>

#include <bit>
#include <map>
#include <set>

#include "base/error.h"
#include "cuda/lower/buckets.h"
#include "cuda/lower/repeats.h"
#include "ir/builder.h"
#include "support/h100_plan.h"

namespace outpace::testing {
namespace {

// Weights whose values do not matter, but differ.
class Layers {
 public:
  Builder builder;

  Value weights(const Shape& shape) {
    Tensor tensor = Tensor::zeros(DType::f32, shape);
    tensor.data<float>()[0] = static_cast<float>(++count_);
    return builder.constant(tensor);
  }
  Value dense(Value x, int64_t width) { return matmul(x, weights({x.extent(-1), width})) + weights({width}); }
  Value normalized(Value x) { return norm(x, {{x.rank() - 1}, 1e-5, true}) * weights({x.extent(-1)}); }
  Value convolved(Value x, int64_t filters, int64_t taps, int64_t stride, int64_t groups = 1) {
    const Shape pads(2, taps / 2);
    const Value sums = conv(x, weights({filters, x.extent(1) / groups, taps, taps}),
                            {{stride, stride}, {1, 1}, pads, pads, groups});
    return maximum(sums + weights({filters, 1, 1}), 0);
  }

 private:
  int count_ = 0;
};

Graph small_transformer(int64_t batch, int64_t length, int layers = 1) {
  constexpr int64_t kHeads = 2, kWidth = 128;
  Layers make;
  Value x = take(make.weights({100, kWidth}), make.builder.input("tokens", DType::i64, {batch, length}), 0);
  const Value mask = (1 - make.builder.input("mask", DType::f32, {batch, 1, 1, length})) * -1e4;
  x = make.normalized(reshape(x, {batch * length, kWidth}));
  for (int layer = 0; layer < layers; ++layer) {
    const auto heads = [&] {
      return permute(reshape(make.dense(x, kWidth), {batch, length, kHeads, kWidth / kHeads}), {0, 2, 1, 3});
    };
    const Value query = heads(), key = heads(), value = heads();
    const Value mixed =
        attention(query, key, value, broadcast(mask, {batch, kHeads, length, length}), {0.125});
    x = make.normalized(x + make.dense(reshape(permute(mixed, {0, 2, 1, 3}), x.shape()), kWidth));
    x = make.normalized(x + make.dense(map(Op::gelu, {make.dense(x, 2 * kWidth)}), kWidth));
  }
  make.builder.output("hidden", x);
  make.builder.output("pooled", mean(reshape(x, {batch, length, kWidth}), {1}));
  return make.builder.finish();
}

Graph small_cnn(int64_t batch, int64_t height, int64_t width) {
  Layers make;
  Value x = make.convolved(make.builder.input("image", DType::f32, {batch, 3, height, width}), 32, 3, 2);
  x = make.convolved(make.convolved(x, 32, 3, 1, 32), 64, 1, 1);
  x = x + make.convolved(x, 64, 3, 1);
  make.builder.output("scores", make.dense(reshape(mean(x, {2, 3}), {batch, 64}), 10));
  return make.builder.finish();
}

// The extents that docs/limits.md gives for a warm-up, up to `most`: those at which a reduction unrolls, then
// each power of two and the next number.
Shape warm_up_extents(int64_t most) {
  constexpr int64_t kLongestUnrolled = 16;
  Shape extents;
  for (int64_t extent = 1; extent < most;) {
    extents.push_back(extent);
    const bool next_too = extent < kLongestUnrolled || std::has_single_bit<uint64_t>(extent);
    extent = next_too ? extent + 1 : 2 * (extent - 1);
  }
  extents.push_back(most);
  return extents;
}

class KnownKernels {
 public:
  // The source of the kernels that the graph needs and no earlier one did.
  std::string add(const Graph& graph) {
    std::string added;
    const Plan plan = plan_for_h100(graph);
    const std::vector<int> firsts = cuda::first_alike(plan);
    for (const int step : std::set(firsts.begin(), firsts.end())) {
      const auto candidates = cuda::propose(plan, plan.steps[step], cuda::DeviceSpec::h100(), {}, true);
      for (const cuda::Launch& launch : candidates.front().make().launches) {
        const std::string& source = std::get<cuda::KernelLaunch>(launch).source;
        if (sources_.insert(source).second) added += source;
      }
    }
    return added;
  }
  size_t size() const { return sources_.size(); }

 private:
  std::set<std::string> sources_;
};

TEST(Buckets, HoldTheirSizesAndAreAllReachedByAWarmUp) {
  for (const auto bucket_of : {cuda::fine_bucket, cuda::coarse_bucket}) {
    std::set<int64_t> reached;
    for (const int64_t extent : warm_up_extents(5000)) reached.insert(bucket_of(extent).most);
    for (int64_t size = 1; size <= 5000; ++size) {
      const auto [least, most] = bucket_of(size);
      ASSERT_TRUE(least <= size && size <= most && bucket_of(least).most == most &&
                  bucket_of(most).least == least)
          << size;
      ASSERT_TRUE(reached.contains(most)) << size;
    }
  }
}

TEST(WarmUp, LeavesATransformerNothingToCompile) {
  KnownKernels kernels;
  for (const int64_t batch : {1, 2, 8}) {
    for (const int64_t length : warm_up_extents(512)) kernels.add(small_transformer(batch, length));
    for (int64_t length = 1; length <= 512; length += batch == 1 ? 1 : 5)
      EXPECT_EQ(kernels.add(small_transformer(batch, length)), "") << batch << "x" << length;
  }
  EXPECT_LE(kernels.size(), 80);
}

TEST(WarmUp, LeavesACnnNothingToCompile) {
  KnownKernels kernels;
  Shape sides = warm_up_extents(256);
  std::erase_if(sides, [](int64_t side) { return side < 64; });
  for (const int64_t batch : warm_up_extents(8)) {
    for (const int64_t height : sides) {
      for (const int64_t width : sides) kernels.add(small_cnn(batch, height, width));
    }
  }
  for (int64_t seed = 0; seed < 200; ++seed) {
    const int64_t batch = 1 + seed % 8, height = 64 + seed * 37 % 193, width = 64 + seed * 101 % 191;
    EXPECT_EQ(kernels.add(small_cnn(batch, height, width)), "") << batch << "x" << height << "x" << width;
  }
  EXPECT_LE(kernels.size(), 45);
}

std::string addresses_in(const cuda::Tactic& tactic) {
  std::string text;
  const auto note = [&](const cuda::Address& address) {
    text += fmt::format("{}:{}+{} ", static_cast<int>(address.base), address.index, address.byte_offset);
  };
  for (const cuda::Launch& launch : tactic.launches) {
    if (const auto* call = std::get_if<cuda::CublasMatmul>(&launch)) {
      for (const auto& tensor : {std::optional(call->left), std::optional(call->right),
                                 std::optional(call->output), call->bias, call->residual}) {
        if (tensor) note(tensor->address);
      }
      continue;
    }
    for (const cuda::Argument& argument : std::get<cuda::KernelLaunch>(launch).arguments) {
      if (const auto* address = std::get_if<cuda::Address>(&argument)) note(*address);
      if (const auto* map = std::get_if<cuda::TensorMap>(&argument)) note(map->address);
      if (const auto* number = std::get_if<cuda::Number>(&argument))
        text += fmt::format("{} ", number->words[0]);
    }
  }
  for (const cuda::PackedConstant& packed : tactic.packed)
    text += fmt::format("{} {} {} ", packed.source, packed.form, packed.make().real_at(0));
  return text;
}

TEST(Repeats, EqualLayersAreLoweredOnce) {
  const auto distinct_steps = [](int layers) {
    const std::vector<int> firsts = cuda::first_alike(plan_for_h100(small_transformer(2, 40, layers)));
    return std::set(firsts.begin(), firsts.end()).size();
  };
  EXPECT_EQ(distinct_steps(6), distinct_steps(2));
}

TEST(Repeats, QuantizedLayersThatDifferOnlyInScalesShareTheirKernels) {
  const auto sources_with = [](double scale, double zero_point) {
    Layers make;
    const Value x = make.normalized(make.builder.input("x", DType::f32, {256, 128}));
    for (const Value each : {x, make.dense(x, 64)})
      make.builder.output("y", cast(map(Op::round, {each * scale}) + zero_point, DType::u8));
    const Plan plan = plan_for_h100(make.builder.finish());
    std::vector<std::string> sources;
    for (const Step& step : plan.steps) {
      const cuda::Tactic tactic = cuda::propose(plan, step, cuda::DeviceSpec::h100(), {}).front().make();
      sources.push_back(std::get<cuda::KernelLaunch>(tactic.launches.front()).source);
    }
    return sources;
  };
  EXPECT_EQ(sources_with(12.5, 3), sources_with(0.37, 120));
}

TEST(Repeats, AReboundTacticIsTheOneThatTheStepWouldGet) {
  const Plan plan = plan_for_h100(small_transformer(2, 40, 3));
  const std::vector<int> firsts = cuda::first_alike(plan);
  for (const std::set<std::string>& disabled : {std::set<std::string>{}, {"wgmma"}}) {
    const auto lowered = [&](const Step& step) {
      return cuda::propose(plan, step, cuda::DeviceSpec::h100(), switches_without(disabled), true)
          .front()
          .make();
    };
    for (size_t index = 0; index < firsts.size(); ++index) {
      const Step &first = plan.steps[firsts[index]], &step = plan.steps[index];
      EXPECT_EQ(cuda::tuning_key(plan, first), cuda::tuning_key(plan, step));
      EXPECT_EQ(addresses_in(cuda::rebound(lowered(first), first, step)), addresses_in(lowered(step)));
    }
  }
}

// Two groups of 8 channels and two taps of 8 channels both make a row of 16.
TEST(PackedWeights, EqualFormsHaveEqualContents) {
  Layers make;
  const Value weights =
      make.builder.constant(Tensor::of(DType::f32, {32, 8, 1, 2}, std::vector<double>(512, 1)));
  for (const int64_t groups : {1, 2}) {
    const Value x = make.builder.input(fmt::format("x{}", groups), DType::f32, {1, 8 * groups, 16, 16});
    make.builder.output(fmt::format("y{}", groups),
                        conv(x, weights, {{1, 1}, {1, 1}, {0, 0}, {0, 0}, groups}));
  }
  const Plan plan = plan_for_h100(make.builder.finish());
  std::map<std::string, std::string> contents;
  for (const Step& step : plan.steps) {
    for (const cuda::Candidate& candidate : cuda::propose(plan, step, cuda::DeviceSpec::h100(), {}, true)) {
      if (!candidate.name.starts_with("wgmma")) continue;
      const cuda::PackedConstant packed = candidate.make().packed.at(0);
      const Tensor made = packed.make();
      const std::string bytes(made.data<char>(), made.byte_size());
      EXPECT_TRUE(contents.try_emplace(packed.form, bytes).first->second == bytes) << packed.form;
    }
  }
  EXPECT_GE(contents.size(), 2);
}

}  // namespace
}  // namespace outpace::testing
