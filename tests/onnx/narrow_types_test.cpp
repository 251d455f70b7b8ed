// Types that have no DType, and bit patterns.
#include <cstring>

#include "onnx/format/narrow_type.h"
#include "onnx/harness.h"
#include "onnx/import/trace.h"

namespace outpace::onnx {
namespace {

Tensor bytes_of(const Numbers& values) { return Tensor::of(DType::u8, {std::ssize(values)}, values); }

// One operator with a `to` attribute, between ports of the given types.
Tensor converted_by(const std::string& op_type, const Tensor& x, ElementType from, ElementType to,
                    AttributeMap attributes = {}) {
  attributes["to"] = static_cast<int64_t>(to);
  Source source = OneNode{op_type, {x}, attributes, 26}.source();
  source.graph.inputs[0].type = from;
  source.graph.outputs[0].type = to;
  return evaluate(import_for_inputs(source, {x}, evaluate), {x})[0];
}

TEST(OnnxNarrowTypes, EveryCodeSurvivesFloat32) {
  for (int index = 0; index <= static_cast<int>(ElementType::i2); ++index) {
    const auto type = static_cast<ElementType>(index);
    if (!is_narrow(type)) continue;
    const Numbers numbers = numbers_by_code(type);
    const Tensor codes = counting({std::ssize(numbers)}).converted(DType::u8);
    const Tensor decoded = converted_by("Cast", codes, type, ElementType::f32);
    const Tensor encoded = converted_by("Cast", decoded, ElementType::f32, type, {{"saturate", int64_t{0}}});
    for (int code = 0; code < numbers.size(); ++code) {
      const auto found = static_cast<int>(encoded.real_at(code));
      EXPECT_TRUE(found == code || (std::isnan(numbers[code]) && std::isnan(numbers[found])))
          << name_of(type) << " " << code << " became " << found;
    }
  }
}

TEST(OnnxNarrowTypes, CodesStandForTheNumbersOfTheirFormat) {
  const auto decoded = [](ElementType type, const Numbers& codes) {
    return converted_by("Cast", bytes_of(codes), type, ElementType::f32);
  };
  EXPECT_TRUE(holds(decoded(ElementType::f8e4m3fn, {0x01, 0x38, 0xFE, 0x7F}), {4}, {0x1p-9, 1, -448, NAN}));
  EXPECT_TRUE(holds(decoded(ElementType::f8e5m2fnuz, {0x40, 0x80, 0xFF}), {3}, {1, NAN, -57344}));
  EXPECT_TRUE(holds(decoded(ElementType::i4, {7, 8, 15, 0xFF}), {4}, {7, -8, -1, -1}));
}

TEST(OnnxNarrowTypes, ScalesRoundAsTold) {
  const auto rounded = [](const std::string& mode) {
    return converted_by("Cast", reals({4}, {0, 1.25, 1.5, 4}), ElementType::f32, ElementType::f8e8m0,
                        {{"round_mode", mode}});
  };
  EXPECT_TRUE(holds(rounded("up"), {4}, {0, 128, 128, 129}));
  EXPECT_TRUE(holds(rounded("down"), {4}, {0, 127, 127, 129}));
  EXPECT_TRUE(holds(rounded("nearest"), {4}, {0, 127, 128, 129}));
}

TEST(OnnxNarrowTypes, AStoredFloatThatDoesNotFitIsRefused) {
  const auto narrowed = [](double last) {
    const AttributeMap attributes = {{"to", static_cast<int64_t>(ElementType::i4)}};
    Source source = OneNode{"Cast", {reals({2}, {-8.5, last})}, attributes, 26, 1, 0}.source();
    source.graph.outputs[0].type = ElementType::i4;
    return evaluate(import_for_inputs(source, {}, evaluate), {})[0];
  };
  EXPECT_TRUE(holds(narrowed(7.5), {2}, {8, 7}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, {"Cast", "does not fit int4"}, [&] { narrowed(8); }));
}

TEST(OnnxNarrowTypes, AnOutputMustDeclareItsNarrowType) {
  const OneNode node{"Cast", {counting({2})}, {{"to", static_cast<int64_t>(ElementType::f8e5m2)}}};
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"e5m2", "declared as float32"}, [&] { node.result(); }));
}

bool same_bits(const Tensor& left, const Tensor& right, int64_t index) {
  const int size = size_of(left.dtype());
  return std::memcmp(left.bytes() + index * size, right.bytes() + index * size, size) == 0;
}

TEST(OnnxNarrowTypes, BitCastKeepsEveryPatternButThoseOfNan) {
  std::mt19937_64 random;
  for (const auto& [real, word] : {std::pair{DType::f16, DType::i16},
                                   {DType::bf16, DType::u16},
                                   {DType::f32, DType::i32},
                                   {DType::f64, DType::u64}}) {
    const Tensor edges = Tensor::of(real, {6}, {0, -0.0, INFINITY, -INFINITY, 1, 0x1p-14});
    const Tensor floats(real, {2000});
    for (int64_t index = 0; index < floats.byte_size(); ++index) floats.data<uint8_t>()[index] = random();
    std::memcpy(floats.bytes(), edges.bytes(), edges.byte_size());
    const Tensor words = converted_by("BitCast", floats, element_type_of(real), element_type_of(word));
    const Tensor back = converted_by("BitCast", words, element_type_of(word), element_type_of(real));
    for (int64_t index = 0; index < floats.size(); ++index) {
      ASSERT_TRUE(std::isnan(floats.real_at(index))
                      ? std::isnan(back.real_at(index))
                      : same_bits(floats, words, index) && same_bits(floats, back, index))
          << outpace::name_of(real) << " " << floats.real_at(index);
    }
  }
}

}  // namespace
}  // namespace outpace::onnx
