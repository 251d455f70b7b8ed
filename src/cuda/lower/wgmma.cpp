#include "cuda/lower/wgmma.h"

#include "base/error.h"
#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {
namespace {

// The sums are the first operands, then comes `add`, then `inputs`. `arguments` follow the sums in the
// instruction.
std::string wgmma_statement(DType dtype, bool is_float8, int64_t columns, bool in_blocks,
                            const std::string& arguments, std::string_view inputs) {
  const int64_t count = columns / 2;
  std::string registers, sums;
  for (int i = 0; i < count; ++i) {
    const char* comma = i == 0 ? "" : ", ";
    registers += fmt::format("{}%{}", comma, i);
    sums += fmt::format("{}\"+{}\"(d[{}])", comma, is_byte(dtype) && !is_float8 ? 'r' : 'f',
                        in_blocks ? fmt::format("{}][{}", i / 4, i % 4) : std::to_string(i));
  }
  std::string types = is_byte(dtype)
                          ? fmt::format("s32.{}8.s8", dtype == DType::u8 ? 'u' : 's')
                          : fmt::format("f32.{0}.{0}", dtype == DType::f32 ? "tf32" : storage_type(dtype));
  if (is_float8) types = "f32.e4m3.e4m3";
  return fmt::format(
      "    asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{0}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{1}k{2}.{3} {{{4}}}, {5}; }}\" : {6} : \"r\"(add), {7});\n",
      count, columns, kStepBytes / size_of(dtype), types, registers, arguments, sums, inputs);
}

}  // namespace

std::string wgmma_of_tiles(DType dtype, bool is_float8, int64_t columns) {
  const bool is_integer = is_byte(dtype) && !is_float8;
  const int64_t left = columns / 2 + 1;
  const std::string arguments = fmt::format("%{}, %{}, p{}{}", left, left + 1, is_integer ? "" : ", 1, 1",
                                            is_half(dtype) ? ", 0, 0" : "");
  return fmt::format(
      "  using Sum = {};\n  DEVICE static void mma(Sum (&d)[{}], u64 a, u64 b, int add) {{\n{}  }}\n",
      is_integer ? "i32" : "f32", columns / 2,
      wgmma_statement(dtype, is_float8, columns, false, arguments, R"("l"(a), "l"(b))"));
}

std::string wgmma_of_registers(std::string_view name, DType dtype, int64_t columns, bool transposed) {
  const int64_t left = columns / 2 + 1;
  const std::string arguments = fmt::format("{{%{}, %{}, %{}, %{}}}, %{}, p, 1, 1, {:d}", left, left + 1,
                                            left + 2, left + 3, left + 4, transposed);
  return fmt::format(
      "  DEVICE static void {}(f32 (&d)[{}][4], const u32 (&a)[4], u64 b, int add) {{\n{}  }}\n", name,
      columns / 8,
      wgmma_statement(dtype, false, columns, true, arguments,
                      R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))"));
}

}  // namespace outpace::cuda
