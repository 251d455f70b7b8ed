#include "cpu/product/requantizing.h"

#include <bit>
#include <cmath>

#include "plan/strides.h"

namespace outpace::cpu {
namespace {

// Follows the running value through the parts of a Requantizer, for as long as nothing else reads it.
class Matcher {
 public:
  Matcher(const Region& region, const Plan& plan) : region_(region), plan_(plan), users_(region.code.size()) {
    for (int i = 0; i < std::ssize(region.code); ++i) {
      if (code(i).code == Code::result) running_ = i;
      for (const int operand : code(i).operands) users_[operand].push_back(i);
    }
  }

  std::optional<Requantizing> match() {
    if (code(running_).dtype != DType::i32) return std::nullopt;
    for (size_t index = 0; index < found_.terms.size(); ++index) take_term(index);
    if (!next_is(Op::cast) || code(next()).dtype != DType::f32) return std::nullopt;
    running_ = next();
    Requantizer& numbers = found_.numbers;
    if (next_is(Op::mul) && read_product(other(), found_.scale, numbers.scale)) running_ = next();
    if (next_is(Op::add) && (found_.bias.by_column = vector_at(other(), 1))) running_ = next();
    take_rounding(numbers.rounding);
    if (is_byte(numbers.rounding.bytes) && next_is(Op::cast) && code(next()).dtype == DType::f32) {
      running_ = next();
      numbers.first_rounding = std::exchange(numbers.rounding, {});
      take_number(Op::add, numbers.rescaling.shift);
      take_number(Op::mul, numbers.rescaling.factor);
    }
    if (!is_byte(numbers.rounding.bytes)) {
      take_residual();
      take_number(Op::max, numbers.floor);
      take_number(Op::min, numbers.ceiling);
      take_rounding(numbers.rounding);
    }
    found_.last = running_;
    return found_;
  }

 private:
  const Instruction& code(int id) const { return region_.code[id]; }
  bool is(int id, Op op) const { return applies(code(id), op); }
  int next() const { return users_[running_][0]; }
  bool next_is(Op op) const { return users_[running_].size() == 1 && is(next(), op); }
  int other() const { return code(next()).operands[code(next()).operands[0] == running_ ? 1 : 0]; }

  std::optional<Image> image_at(int id) const {
    if (code(id).code != Code::load || plan_.buffers[code(id).buffer].dtype != code(id).dtype)
      return std::nullopt;
    return Image::of(as_view(code(id).buffer, code(id).offset, region_.extents).value(), code(id).dtype);
  }

  std::optional<Image> vector_at(int id, int64_t channel_stride) const {
    const std::optional<Image> image = image_at(id);
    return image && image->batch_stride == 0 && image->row_stride == 0 && image->column_stride == 0 &&
                   image->channel_stride == channel_stride
               ? image
               : std::nullopt;
  }

  bool read_number(int id, float& number) const {
    if (code(id).code != Code::constant || code(id).dtype != DType::f32 || std::isnan(code(id).scalar.real))
      return false;
    number = static_cast<float>(code(id).scalar.real);
    return true;
  }

  // At most two of a number, a vector by column and a number in memory. It changes nothing if it fails.
  bool read_product(int id, Requantizing::Operand& operand, float& number) const {
    Requantizing::Operand read;
    float factor = 1;
    for (const int part : is(id, Op::mul) ? code(id).operands : std::vector{id}) {
      if (!read.by_column && (read.by_column = vector_at(part, 1))) continue;
      if (!read.single && (read.single = vector_at(part, 0))) continue;
      if (factor != 1 || !read_number(part, factor)) return false;
    }
    operand = read;
    number = factor;
    return true;
  }

  void take_term(size_t index) {
    const bool subtracts = next_is(Op::sub) && code(next()).operands[0] == running_;
    Requantizing::Operand term;
    float unused = 1;
    if (!(subtracts || next_is(Op::add)) || !read_product(other(), term, unused) || !term.by_column) return;
    found_.terms[index] = term;
    found_.numbers.terms[index].factor = subtracts ? -1 : 1;
    running_ = next();
  }

  void take_number(Op op, float& number) {
    if (next_is(op) && read_number(other(), number)) running_ = next();
  }

  void take_rounding(Requantizer::Rounding& rounding) {
    if (!next_is(Op::round)) return;
    const int before = running_;
    running_ = next();
    if (next_is(Op::add)) running_ = next();
    const std::optional<Quantizing> parts =
        next_is(Op::cast) ? as_quantizing(region_, code(next())) : std::nullopt;
    running_ = parts ? next() : before;
    if (parts)
      rounding = {code(running_).dtype,
                  parts->zero_point ? static_cast<float>(code(*parts->zero_point).scalar.real) : 0};
  }

  void take_residual() {
    if (!next_is(Op::add)) return;
    Requantizer::Affine affine;
    int id = other();
    if (is(id, Op::mul) && read_number(code(id).operands[1], affine.factor)) id = code(id).operands[0];
    if (is(id, Op::add) && read_number(code(id).operands[1], affine.shift)) id = code(id).operands[0];
    if (is(id, Op::cast) && is_byte(code(code(id).operands[0]).dtype)) id = code(id).operands[0];
    const std::optional<Image> image = image_at(id);
    if (!image || image->channel_stride != 1) return;
    found_.residual = id;
    found_.numbers.residual_type = image->type;
    found_.numbers.of_residual = affine;
    running_ = next();
  }

  const Region& region_;
  const Plan& plan_;
  std::vector<std::vector<int>> users_;
  int running_ = 0;
  Requantizing found_;
};

}  // namespace

std::optional<Requantizing> Requantizing::of(const Region& epilogue, const Plan& plan) {
  return Matcher(epilogue, plan).match();
}

Requantizer Requantizing::in(const Memory& memory) const {
  const auto place = [&](const std::optional<Image>& image) {
    return image ? image->at(memory, 0, 0, 0) : nullptr;
  };
  Requantizer placed = numbers;
  for (size_t index = 0; index < terms.size(); ++index) {
    placed.terms[index].by_column = place(terms[index].by_column);
    if (const float* single = place(terms[index].single))
      placed.terms[index].factor *= std::bit_cast<int32_t>(*single);
  }
  placed.scales = place(scale.by_column);
  if (const float* single = place(scale.single)) placed.scale *= *single;
  placed.bias = place(bias.by_column);
  return placed;
}

}  // namespace outpace::cpu
