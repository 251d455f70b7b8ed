#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <outpace/outpace.hpp>

namespace outpace::python {

namespace nb = nanobind;

struct ElementType {
  outpace_type type;
  const char* name;  // as NumPy, ml_dtypes and PyTorch spell it
  nb::dlpack::dtype_code code;
  uint8_t bits;

  bool is_in_numpy() const { return type < OUTPACE_BFLOAT16; }
  bool fills_bytes() const { return bits >= 8; }
};

using Code = nb::dlpack::dtype_code;

inline constexpr ElementType kElementTypes[] = {
    {OUTPACE_FLOAT32, "float32", Code::Float, 32},
    {OUTPACE_INT64, "int64", Code::Int, 64},
    {OUTPACE_FLOAT16, "float16", Code::Float, 16},
    {OUTPACE_FLOAT64, "float64", Code::Float, 64},
    {OUTPACE_INT8, "int8", Code::Int, 8},
    {OUTPACE_INT16, "int16", Code::Int, 16},
    {OUTPACE_INT32, "int32", Code::Int, 32},
    {OUTPACE_UINT8, "uint8", Code::UInt, 8},
    {OUTPACE_UINT16, "uint16", Code::UInt, 16},
    {OUTPACE_UINT32, "uint32", Code::UInt, 32},
    {OUTPACE_UINT64, "uint64", Code::UInt, 64},
    {OUTPACE_BOOL, "bool", Code::Bool, 8},
    {OUTPACE_BFLOAT16, "bfloat16", Code::Bfloat, 16},
    {OUTPACE_FLOAT8_E4M3FN, "float8_e4m3fn", Code::Float8_E4M3FN, 8},
    {OUTPACE_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", Code::Float8_E4M3FNUZ, 8},
    {OUTPACE_FLOAT8_E5M2, "float8_e5m2", Code::Float8_E5M2, 8},
    {OUTPACE_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", Code::Float8_E5M2FNUZ, 8},
    {OUTPACE_FLOAT8_E8M0FNU, "float8_e8m0fnu", Code::Float8_E8M0FNU, 8},
    {OUTPACE_FLOAT4_E2M1FN, "float4_e2m1fn", Code::Float4_E2M1FN, 4},
    {OUTPACE_UINT4, "uint4", Code::UInt, 4},
    {OUTPACE_INT4, "int4", Code::Int, 4},
    {OUTPACE_UINT2, "uint2", Code::UInt, 2},
    {OUTPACE_INT2, "int2", Code::Int, 2},
};

inline const ElementType& describe(outpace_type type) {
  for (const ElementType& element : kElementTypes) {
    if (element.type == type) return element;
  }
  throw Error(OUTPACE_INTERNAL_ERROR, "internal error: the library gave an unknown element type");
}

// An input in the library's terms, with what keeps its memory alive.
struct Input {
  TensorView view;
  int gpu = -1;
  nb::object tensor;  // if it is PyTorch's
  nb::ndarray<nb::ro> array;
};

inline nb::tuple tuple_of(const std::vector<int64_t>& numbers) {
  nb::list items;
  for (const int64_t number : numbers) items.append(number);
  return nb::tuple(items);
}

}  // namespace outpace::python
