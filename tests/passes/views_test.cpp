#include <numeric>

#include "passes/fixture.h"

namespace outpace {
namespace {

TEST(Views, AWindowPartitionCancelsAgainstItsInverse) {
  Model m;
  const auto swap = [](Value x, const Shape& split, const Shape& shape) {
    return reshape(permute(reshape(x, split), {0, 1, 3, 2, 4, 5}), shape);
  };
  const Value tiles = swap(m.input({2, 6, 9, 4}), {2, 2, 3, 3, 3, 4}, {12, 9, 4});
  EXPECT_EQ(m.optimized({swap(relu(tiles), {2, 2, 3, 3, 3, 4}, {2, 6, 9, 4})}), "max");
}

TEST(Views, APermuteOfUnitAxesIsAReshape) {
  Model m;
  EXPECT_EQ(m.optimized({to_nhwc(m.input({2, 5, 1, 1}))}), "reshape");
}

TEST(Views, PadsMergeOnlyWithEqualFills) {
  Model m;
  const Value x = m.input({3});
  EXPECT_EQ(m.optimized({padded(padded(x, {1}, {0}), {1}, {2}), padded(padded(x, {2}, {0}, 1), {1}, {2})}),
            "pad pad pad");
}

TEST(Views, APoolOfOneTapIsASlice) {
  Model m;
  EXPECT_EQ(m.optimized({pool(Op::max, m.input({1, 2, 5, 6}), 1, 2)}), "slice");
}

TEST(Slices, UndoAConcatOrAPad) {
  Model m;
  const Value a = m.input({2, 3}), b = m.input({2, 4});
  EXPECT_EQ(
      m.optimized({slice_axis(concat({a, b}, 1), 1, 3, 4), slice_axis(padded(a, {0, 2}, {0, 1}), 1, 2, 3)}),
      "");
}

TEST(Slices, RejoinAroundTheirMaps) {
  Model m;
  const Value x = m.input({1, 4, 4, 3});
  std::vector<Value> planes;
  for (int channel = 0; channel < 3; ++channel) {
    planes.push_back((slice_axis(x, 3, channel, 1) - (channel + 1.0)) * (channel + 2.0));
  }
  EXPECT_EQ(m.optimized({concat(planes, 3)}), "add mul");
}

TEST(Slices, GoBeforeAMapThatNothingElseReads) {
  Model m;
  const Value x = m.input({4, 6}), shared = relu(x);
  EXPECT_EQ(m.optimized({shared, slice_axis(shared, 0, 1, 2), slice_axis(call(Op::exp, x), 0, 1, 2)}),
            "max slice slice exp");
}

TEST(Slices, InAnotherOrderStayApart) {
  Model m;
  const Value x = m.input({2, 4});
  EXPECT_EQ(m.optimized({concat({slice_axis(x, 1, 2, 2), slice_axis(x, 1, 0, 2)}, 1)}), "slice slice concat");
}

TEST(Slices, ReplaceEvenlySpacedGathers) {
  Model m;
  const Value x = m.input({3, 7});
  const auto columns = [&](const Shape& indices) {
    return take(x, m.builder.constant(Tensor::of_integers({std::ssize(indices)}, indices)), 1);
  };
  EXPECT_EQ(m.optimized({columns({-1, 4, 2}), columns({0, 1, 3})}), "slice gather");
}

TEST(Sinking, TransposesAroundEveryOpCancel) {
  Model m;
  const Value x = m.input({2, 3, 6, 7});
  Value y = relu(to_nhwc(m.convolve(x, 4, 3)) * m.weights({4}) + m.weights({4}));
  y = concat({y, call(Op::tanh, to_nhwc(x))}, 3);
  y = slice_axis(padded(y, {0, 1, 1, 0}, {0, 1, 1, 0}, 2), 0, 1, 1);
  m.optimized({to_nchw(reduce(Op::max, y, {1}))});
  EXPECT_EQ(m.count(Kind::permute), 0);
  EXPECT_EQ(m.outline().find("mul"), std::string::npos);
}

TEST(Sinking, ABiasAndActivationLandOnTheProduct) {
  Model m;
  EXPECT_EQ(m.optimized({m.linear(relu(m.linear(m.input({2, 3, 4}), 5)), 6)}),
            "reshape matmul add max matmul add reshape");
}

TEST(Sinking, ASumOverAShortAxisEqualsItsSlicedSpelling) {
  Model stacked, sliced;
  const Value x = reshape(stacked.input({2, 6, 4, 5}), {2, 2, 3, 4, 5});
  const Value shares = reshape(stacked.input({2, 6, 1, 1}), {2, 2, 3, 1, 1});
  stacked.optimized({reshape(reduce(Op::add, x * shares, {1}), {2, 3, 4, 5})});
  const Value y = sliced.input({2, 6, 4, 5}), gates = sliced.input({2, 6, 1, 1});
  const auto branch = [&](int start) { return slice_axis(y, 1, start, 3) * slice_axis(gates, 1, start, 3); };
  const Value first = branch(0);
  sliced.optimized({first + branch(3)});
  for (const Kind kind : {Kind::reshape, Kind::reduce, Kind::slice, Kind::map, Kind::broadcast}) {
    EXPECT_EQ(stacked.count(kind), sliced.count(kind)) << name_of(kind);
  }
}

// Grows a graph by random operations on random earlier values.
class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : model(seed), random_(seed) {}

  Model model;

  std::vector<Value> grow(int steps) {
    values_ = {model.input({pick({1, 2}), pick({1, 4, 6}), pick({2, 3, 6}), 4})};
    while (values_.size() < steps) {
      const Value next = operate(below(4) == 0 ? earlier() : values_.back());
      if (element_count(next.shape()) < 2000 && next.rank() <= 6) values_.push_back(next);
    }
    return {values_.back(), earlier()};
  }

 private:
  int below(int64_t bound) { return static_cast<int>(random_() % bound); }
  int64_t pick(const Shape& choices) { return choices[below(std::ssize(choices))]; }
  Value earlier() { return values_[below(std::ssize(values_))]; }

  Value operate(Value x) {
    const int axis = below(x.rank());
    switch (below(16)) {
      case 0:
      case 1: return reshaped(x);
      case 2:
      case 3: return shuffled(x);
      case 4:
      case 5: return cut(x, axis);
      case 6: return concat({x, below(2) == 0 ? relu(x) : cut(x, axis)}, axis);
      case 7: return bordered(x, axis);
      case 8: return x * per_axis(x, axis);
      case 9: return x - per_axis(x, axis);
      case 10: return with_partner(x);
      case 11: return reduce(below(2) == 0 ? Op::add : Op::max, x, {axis});
      case 12: return repeated(x, axis);
      case 13:
        return take(x, model.builder.constant(Tensor::of_integers({2}, {below(3) - 1, below(3)})), axis);
      case 14: return x.rank() == 4 ? model.convolve(x, pick({2, 4}), pick({1, 3})) : call(Op::tanh, x);
      default: return model.linear(x, pick({2, 6}));
    }
  }

  Value reshaped(Value x) {
    Shape shape(1 + below(5), 1);
    for (int64_t left = element_count(x.shape()), prime = 2; left > 1; ++prime) {
      for (; left % prime == 0; left /= prime) shape[below(std::ssize(shape))] *= prime;
    }
    return reshape(x, shape);
  }

  Value shuffled(Value x) {
    Axes order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    for (int axis = 1; axis < x.rank(); ++axis) std::swap(order[axis], order[below(axis + 1)]);
    return permute(x, order);
  }

  Value cut(Value x, int axis) {
    Shape starts(x.rank(), 0), steps(x.rank(), 1), shape = x.shape();
    const int64_t start = starts[axis] = below(shape[axis]), step = steps[axis] = pick({1, 1, 1, 2, -1});
    shape[axis] = 1 + below(step < 0 ? start + 1 : ceil_div(shape[axis] - start, step));
    return slice(x, starts, steps, shape);
  }

  Value bordered(Value x, int axis) {
    Shape before(x.rank(), 0), after = before;
    before[axis] = below(3);
    after[axis] = below(3);
    return padded(x, before, after, below(2));
  }

  Value per_axis(Value x, int axis) {
    Shape shape(x.rank(), 1);
    shape[axis] = x.extent(axis);
    return model.weights(shape);
  }

  Value with_partner(Value x) {
    const Value other = earlier();
    return x +
           (element_count(other.shape()) == element_count(x.shape()) ? reshape(other, x.shape()) : relu(x));
  }

  static Value repeated(Value x, int axis) {
    Shape shape = x.shape();
    if (shape[axis] == 1) shape[axis] = 3;
    return broadcast(x, shape);
  }

  std::mt19937 random_;
  std::vector<Value> values_;
};

TEST(RandomPrograms, KeepTheirValuesAndSettleQuickly) {
  const std::vector<std::string> names = rewrite_names();
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomProgram program(seed);
    program.model.tolerance = 1e-3;  // a single element may be a near cancellation
    program.model.options.tensor_cores = seed % 2 == 0;
    program.model.options.cpu_kernels = seed % 2 == 1;
    if (seed % 3 == 0) program.model.options.disabled = {names[seed / 3 % names.size()]};
    program.model.optimized(program.grow(14));
    EXPECT_LT(program.model.notes.size(), 400) << to_text(program.model.result);
  }
}

}  // namespace
}  // namespace outpace
