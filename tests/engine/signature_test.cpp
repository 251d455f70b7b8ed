#include "engine/signature.h"

#include "engine/examples.h"

namespace outpace::examples {
namespace {

Signature taking(DType dtype, std::vector<onnx::Dim> dims) {
  onnx::SourceBuilder model;
  model.input("x", dtype, std::move(dims));
  return Signature(model.finish());
}

::testing::AssertionResult refuses_inputs(const Signature& signature, const std::vector<NamedTensor>& inputs,
                                          const std::vector<std::string>& phrases) {
  return refuses([&] { signature.bind(inputs); }, ErrorKind::bad_input, phrases);
}

TEST(Signature, UnnamedTensorsFillTheInputsThatAreLeft) {
  const Tensor ids = Tensor::zeros(DType::i64, {1, 64}), mask = wave({1, 64});
  const std::vector<Tensor> bound = Signature(embedding_model()).bind({{"", mask}, {"ids", ids}});
  EXPECT_EQ(bound[0].bytes(), ids.bytes());
  EXPECT_EQ(bound[1].bytes(), mask.bytes());
}

TEST(Signature, ANarrowInputTakesOnlyItsOwnCodes) {
  onnx::Source source;
  source.graph.inputs.push_back({"x", onnx::ElementType::i4});
  const Signature signature(source);
  const Tensor codes = Tensor::zeros(DType::u8, {2});
  EXPECT_EQ(signature.bind({{"", codes}})[0].bytes(), codes.bytes());
  EXPECT_EQ(signature.bind({{"", codes, onnx::ElementType::i4}})[0].bytes(), codes.bytes());
  EXPECT_TRUE(refuses_inputs(signature, {{"", codes, onnx::ElementType::u4}}, {"is uint4", "takes int4"}));
  EXPECT_TRUE(refuses_inputs(signature, {{"", codes.converted(DType::i8)}}, {"is int8", "as a uint8"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::u8, {2}), {{"", codes, onnx::ElementType::i4}}, {"takes uint8"}));
}

TEST(Signature, NamesTheInputThatIsWrong) {
  const Signature signature(embedding_model());
  const Tensor ids = Tensor::zeros(DType::i64, {1, 64});
  EXPECT_TRUE(refuses_inputs(signature, {{"attn_mask", ids}}, {"no input 'attn_mask'", "attention_mask"}));
  EXPECT_TRUE(refuses_inputs(signature, {{"id", ids}}, {"Did you mean 'ids'?"}));
  EXPECT_TRUE(refuses_inputs(signature, {{"ids", ids}}, {"'attention_mask' is missing"}));
  EXPECT_TRUE(refuses_inputs(signature, {{"ids", ids}, {"ids", ids}}, {"twice"}));
  EXPECT_TRUE(refuses_inputs(signature, {{"", ids}, {"", ids}, {"", ids}}, {"too many"}));
  EXPECT_TRUE(refuses([&] { signature.checked({{"", {1, 64}}}); }, ErrorKind::bad_input, {"NAME:1x64"}));
}

TEST(Signature, HintsAtLayoutAndBatch) {
  const Signature nchw = taking(DType::f32, {"batch", 3, 8, 8});
  EXPECT_TRUE(
      refuses_inputs(nchw, {{"", wave({2, 8, 8, 3})}}, {"2x8x8x3", "[batch, 3, 8, 8]", "(0, 3, 1, 2)"}));
  EXPECT_TRUE(refuses_inputs(nchw, {{"", wave({3, 8, 8})}}, {"batch axis is missing"}));
  EXPECT_TRUE(refuses_inputs(nchw, {{"", wave({8, 8, 3})}}, {"batch axis is missing", "NHWC"}));
  EXPECT_TRUE(refuses_inputs(nchw, {{"", wave({1, 3, 9, 9})}}, {"dynamic"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::f32, {1, 8, 8, 3}), {{"", wave({1, 3, 8, 8})}}, {"(0, 2, 3, 1)"}));
}

TEST(Signature, ConvertsWhatIsInRange) {
  const Tensor floats =
      taking(DType::f32, {2}).bind({{"", Tensor::of(DType::f64, {2}, {0.1, -INFINITY})}})[0];
  EXPECT_EQ(bits_of(floats), bits_of(Tensor::of(DType::f32, {2}, {0.1, -INFINITY})));
  const Tensor wide = taking(DType::i64, {2}).bind({{"", Tensor::of(DType::i32, {2}, {-5, 7})}})[0];
  EXPECT_EQ(bits_of(wide), bits_of(Tensor::of_integers({2}, {-5, 7})));
  const Tensor narrow = taking(DType::i32, {2}).bind({{"", wide}})[0];
  EXPECT_EQ(bits_of(narrow), bits_of(Tensor::of(DType::i32, {2}, {-5, 7})));
}

TEST(Signature, RefusesConversionsThatChangeValues) {
  const auto one = [](DType dtype, double value) { return NamedTensor{"", Tensor::of(dtype, {1}, {value})}; };
  EXPECT_TRUE(refuses_inputs(taking(DType::i32, {1}), {one(DType::i64, 3e9)}, {"3000000000", "int32"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::u64, {1}), {one(DType::i64, -1)}, {"does not fit"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::i64, {1}), {one(DType::u64, 1e19)}, {"does not fit"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::boolean, {1}), {one(DType::i64, 2)}, {"does not fit"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::f32, {1}), {one(DType::f64, 1e300)}, {"does not fit"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::i64, {1}), {one(DType::f32, 1)}, {"is float32", "takes int64"}));
  EXPECT_TRUE(refuses_inputs(taking(DType::f32, {1}), {one(DType::u8, 1)}, {"is uint8", "takes float32"}));
}

}  // namespace
}  // namespace outpace::examples
