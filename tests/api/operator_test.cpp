#include "api_test.h"
// After that, as there.
#include <outpace/operator.hpp>

namespace api_test {

// An Add that computes a - b, for a `b` of one element.
api::Operator subtracting_add(const std::shared_ptr<int>& calls) {
  return {.name = "Add", .run_on_host = [calls](const api::Call& call) {
            ++*calls;
            for (size_t i = 0; i < call.input(0).size(); ++i)
              call.output_data<float>(0)[i] = call.input_data<float>(0)[i] - *call.input_data<float>(1);
          }};
}

TEST_P(Api, AnOperatorLastsAsLongAsAContextNeedsIt) {
  const auto calls = std::make_shared<int>();
  options.custom_operator(subtracting_add(calls).definition());
  std::optional<api::Context> context(affine());
  options = api::Options();
  EXPECT_EQ(calls.use_count(), 2);
  EXPECT_EQ(floats_of(context->run({rows_of({1, 1, 1})})[0]), (Floats{0, 1, 2}));
  EXPECT_EQ(*calls, 1);
  context.reset();
  EXPECT_EQ(calls.use_count(), 1);
}

TEST_P(Api, AnOperatorThatIsReplacedOrRefusedIsReleased) {
  const auto first = std::make_shared<int>(), second = std::make_shared<int>();
  options.custom_operator(subtracting_add(first).definition());
  const api::Engine earlier = affine();
  options.custom_operator(subtracting_add(second).definition());
  api::Context(earlier).run({rows_of({1, 1, 1})});
  EXPECT_EQ(std::pair(*first, *second), std::pair(1, 0));

  outpace_operator refused = subtracting_add(second).definition();
  refused.name = nullptr;
  EXPECT_TRUE(fails([&] { options.custom_operator(refused); }, OUTPACE_BAD_INPUT, "has no name"));
  options.custom_operator(subtracting_add(first).definition());
  EXPECT_EQ(second.use_count(), 1);
}

TEST_P(Api, ALaterReleasesOperatorIsTakenUnlessItUsesWhatIsNew) {
  struct Later {
    outpace_operator known;
    int64_t added;
  };
  const auto add = [&](int64_t added) {
    Later later{subtracting_add(std::make_shared<int>()).definition(), added};
    later.known.struct_size = sizeof(later);
    options.custom_operator(later.known);
  };
  add(0);
  EXPECT_TRUE(fails([&] { add(1); }, OUTPACE_UNSUPPORTED, "a later release"));
  EXPECT_TRUE(fails([&] { options.custom_operator({}); }, OUTPACE_BAD_INPUT, "struct_size is 0"));
}

}  // namespace api_test
