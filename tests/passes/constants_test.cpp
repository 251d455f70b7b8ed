#include <thread>

#include "ir/constant_cache.h"
#include "passes/fixture.h"

namespace outpace {
namespace {

constexpr int64_t kWidth = 96, kPositions = 80;

Tensor counting(const Shape& shape, double first) {
  Tensor tensor(DType::f32, shape);
  for (int64_t index = 0; index < tensor.size(); ++index) tensor.set(index, {std::sin(first + index)});
  return tensor;
}

// The start of a transformer: positions, a causal mask, sibling products, and weights divided by their norm.
class Encoder {
 public:
  Encoder() {
    for (int index = 0; index < 3; ++index) weights_.push_back(counting({kWidth, kWidth}, index));
  }

  Graph written(int64_t length) const {
    Builder builder;
    Value x = builder.input("x", DType::f32, {length, kWidth});
    x = x + builder.constant(counting({kWidth}, 5)) + slice_axis(builder.constant(positions_), 0, 0, length);
    std::vector<Value> products;
    for (const Tensor& tensor : weights_) {
      const Value weights = builder.constant(tensor);
      const Value normalized = weights / call(Op::sqrt, reduce(Op::add, weights * weights, {0}));
      products.push_back((matmul(x, normalized) + builder.constant(counting({kWidth}, 7))) * 0.5);
    }
    const Value row = builder.constant(counting({length}, 9));
    const Value mask = cast(map(Op::less, {row, reshape(row, {length, 1})}), DType::f32);
    builder.output("y", matmul(matmul(products[0], permute(products[1], {1, 0})) * mask, products[2]));
    return builder.finish();
  }

  Graph optimized(int64_t length) {
    return optimize(written(length), {.constants = &cache, .defers_shape_constants = true});
  }

  ConstantCache cache;

 private:
  std::vector<Tensor> weights_;
  Tensor positions_ = counting({kPositions, kWidth}, 3);
};

// Of all the constants but those no larger than a row of the mask.
std::set<const std::byte*> addresses_in(const Graph& graph) {
  std::set<const std::byte*> addresses;
  for (const Node& node : graph.nodes) {
    if (node.kind == Kind::constant && element_count(node.shape) > kPositions)
      addresses.insert(node.as<Tensor>().bytes());
  }
  return addresses;
}

TEST(SharedConstants, EveryShapeGetsTheSameTensorsAndComputesNoneAgain) {
  Encoder encoder;
  const Graph first = encoder.optimized(16);
  EXPECT_EQ(addresses_in(first).size(), 4);  // a shift, the positions, and merged weights and biases
  const ConstantCache::Counts before = encoder.cache.counts();
  for (int64_t length = 2; length < kPositions; ++length)
    EXPECT_EQ(addresses_in(encoder.optimized(length)), addresses_in(first)) << length;
  EXPECT_EQ(encoder.cache.counts().bytes_remembered, before.bytes_remembered);
  EXPECT_LE(encoder.cache.counts().entries, 3 * before.entries);
}

TEST(SharedConstants, WhatIsLeftToRunTimeGivesTheSameResults) {
  Encoder encoder;
  const Graph first = encoder.optimized(16);
  for (const int64_t length : {int64_t{1}, int64_t{3}, int64_t{70}, kPositions}) {
    const std::vector<Tensor> inputs = {counting({length, kWidth}, 11)};
    const Graph graph = encoder.optimized(length);
    verify(graph);
    EXPECT_LT(
        difference(evaluate(graph, inputs)[0], evaluate(encoder.written(length), inputs)[0]).relative_l2,
        1e-4);
  }
}

TEST(SharedConstants, ThreadsAgreeOnOneCopy) {
  Encoder encoder;
  std::vector<Graph> graphs(4);
  {
    std::vector<std::jthread> threads;
    for (int index = 0; index < graphs.size(); ++index)
      threads.emplace_back([&, index] { graphs[index] = encoder.optimized(8 + index); });
  }
  for (const Graph& graph : graphs) EXPECT_EQ(addresses_in(graph), addresses_in(graphs[0]));
}

TEST(SharedConstants, TheCacheKeepsNoResultAlive) {
  ConstantCache cache;
  std::optional<Tensor> held = cache.share(hash_bytes("key"), counting({kWidth, kWidth}, 0));
  EXPECT_EQ(cache.find(hash_bytes("key"), DType::f32, {kWidth * kWidth}).value().bytes(), held->bytes());
  held.reset();
  EXPECT_FALSE(cache.find(hash_bytes("key"), DType::f32, {kWidth * kWidth}));
}

TEST(SharedConstants, ANewTensorAtAnOldAddressIsNotTheOldOne) {
  ConstantCache cache;
  Tensor memory = counting({kWidth, kWidth}, 0);
  const Fingerprint old_key = cache.share(hash_bytes("key"), memory).identity();
  memory.set(0, {42});
  EXPECT_NE(memory.identity(), old_key);
}

TEST(SharedConstants, AnswersAreBoundedAndThoseInUseStay) {
  ConstantCache cache;
  int asked = 0;
  for (int index = 0; index < 50000; ++index) {
    cache.answer(hash_bytes(std::to_string(index)), "question", [] { return 0; });
    if (index % 1000 == 0) cache.answer(hash_bytes("weight"), "question", [&] { return ++asked; });
  }
  EXPECT_EQ(asked, 1);
  EXPECT_LT(cache.counts().entries, 35000);
}

TEST(SharedConstants, OperationsThatDifferOnlyInAttributesAreToldApart) {
  ConstantCache cache;
  const Tensor weights = counting({kWidth, kWidth}, 0);
  std::vector<Graph> results;
  for (const int variant : {0, 1, 2, 3}) {
    Builder builder;
    const Value stored = builder.constant(weights);
    const Value constant =
        variant < 2 ? softmax(stored, variant) : call(variant == 2 ? Op::exp : Op::tanh, stored);
    builder.output("y", constant);
    const Graph graph = builder.finish();
    results.push_back(optimize(graph, {.constants = &cache}));
    EXPECT_EQ(difference(evaluate(results.back(), {})[0], evaluate(graph, {})[0]).relative_l2, 0) << variant;
  }
}

TEST(Optimize, AChainThatCollapsesKeepsBoundedOrigins) {
  Model m;
  Value x = reduce(Op::add, m.input({4}), {0});
  for (int link = 0; link < 1000; ++link) {
    m.builder.set_origins({m.builder.add_origin({"link", "Mul"})});
    x = x * (1 + 0x1p-10);
  }
  EXPECT_EQ(m.optimized({x}), "reduce mul");
  for (const RewriteNote& note : m.notes) EXPECT_LE(note.origins.size(), 128);
}

}  // namespace
}  // namespace outpace
