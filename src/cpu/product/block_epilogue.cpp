#include "cpu/product/block_epilogue.h"

#include <bit>
#include <cmath>

#include "plan/strides.h"

namespace outpace::cpu {
namespace {

// A register holds a byte as a float, and an int32 as its bits.
bool is_held(DType type) { return type == DType::f32 || type == DType::i32 || is_byte(type); }

float held(const Instruction& constant) {
  if (constant.dtype == DType::i32)
    return std::bit_cast<float>(static_cast<int32_t>(constant.scalar.integer));
  return is_byte(constant.dtype) ? static_cast<float>(constant.scalar.integer)
                                 : static_cast<float>(constant.scalar.real);
}

class EpilogueCompiler {
 public:
  EpilogueCompiler(const Region& region, const Plan& plan, const ProductLoops& loops)
      : region_(region),
        plan_(plan),
        has_pairs_(plan.precision == Precision::bf16 && loops.pairs),
        users_(region.code.size()),
        tensor_of_(region.code.size(), -1) {
    for (int i = 0; i < std::ssize(region.code); ++i) {
      if (region.code[i].code == Code::result) result_ = i;
      for (const int operand : region.code[i].operands) users_[operand].push_back(i);
    }
  }

  std::optional<BlockEpilogue> compile(bool needs_whole) {
    epilogue_.instructions = static_cast<int>(region_.code.size());
    if (result_ < 0 || epilogue_.instructions > BlockEpilogue::kMostInstructions ||
        !std::ranges::all_of(region_.code, [&](const Instruction& each) { return is_possible(each); })) {
      return std::nullopt;
    }
    for (const Instruction& instruction : region_.code) {
      if (is_access(instruction)) epilogue_.accessed.push_back(*view_of(instruction));
    }
    epilogue_.rest = program_from(match_head());
    const std::vector<BlockAction>& rest = epilogue_.rest.actions;
    if (rest.size() == 1 && rest[0].code == Code::store &&
        (!epilogue_.requantizing || !epilogue_.tensors[rest[0].tensor].in_pairs()))
      epilogue_.destination = rest[0].tensor;
    if (needs_whole) epilogue_.whole = program_from(result_);
    return std::move(epilogue_);
  }

 private:
  std::optional<View> view_of(const Instruction& access) const {
    return as_view(access.buffer, access.offset, region_.extents);
  }

  std::optional<Image> image_of(const View& view) const {
    const DType stored = plan_.buffers[view.buffer].dtype;
    return is_held(stored) || (stored == DType::bf16 && has_pairs_) ? Image::of(view, stored) : std::nullopt;
  }

  bool is_possible(const Instruction& instruction) const {
    if (!instruction.guard.empty()) return false;
    if (is_access(instruction)) {
      const std::optional<View> view = view_of(instruction);
      if (!view || !is_held(instruction.dtype) || !image_of(*view)) return false;
      const int64_t stride = Image::of(*view).channel_stride;
      return stride == 1 || (stride == 0 && instruction.code == Code::load);
    }
    if (instruction.code == Code::apply) return loop_for(instruction) != nullptr;
    return (instruction.code == Code::constant || instruction.code == Code::result) &&
           is_held(instruction.dtype);
  }

  SimdLoops::Map loop_for(const Instruction& instruction) const {
    const DType operand = region_.code[instruction.operands.back()].dtype;
    if (instruction.op == Op::cast) return simd_loops().cast(operand, instruction.dtype);
    if (operand == DType::i32) return simd_loops().int32_map(instruction.op);
    return operand == DType::f32 || operand == DType::boolean ? simd_loops().map(instruction.op) : nullptr;
  }

  // A function of the running value and one other.
  struct Link {
    int number, other;
  };

  std::optional<Link> link_at(int user, int running, Op op) const {
    const Instruction& instruction = region_.code[user];
    if (instruction.code != Code::apply || instruction.op != op) return std::nullopt;
    return Link{user, instruction.operands[instruction.operands[0] == running ? 1 : 0]};
  }

  std::optional<Link> only_use(int running, Op op) const {
    return users_[running].size() == 1 ? link_at(users_[running][0], running, op) : std::nullopt;
  }

  // If the link is with a number, takes that and moves on.
  bool take_number(const std::optional<Link>& link, int& running, float& number) const {
    if (!link) return false;
    const Instruction& other = region_.code[link->other];
    if (other.code != Code::constant || std::isnan(other.scalar.real)) return false;
    number = static_cast<float>(other.scalar.real);
    running = link->number;
    return true;
  }

  std::optional<View> loaded_by(const std::optional<Link>& link) const {
    if (!link || region_.code[link->other].code != Code::load) return std::nullopt;
    std::optional<View> view = view_of(region_.code[link->other]);
    return Image::of(*view).channel_stride == 1 ? view : std::nullopt;
  }

  bool is_by_channel(const std::optional<View>& view) const {
    if (!view) return false;
    const Image image = *image_of(*view);
    return !image.in_pairs() && image.batch_stride == 0 && image.row_stride == 0 && image.column_stride == 0;
  }

  bool is_free_of_nan(const View& view) const {
    const Buffer& buffer = plan_.buffers[view.buffer];
    if (buffer.space != Space::constant) return false;
    for (int64_t i = 0; i < view.shape[1]; ++i) {
      if (std::isnan(buffer.data.real_at(view.offset + i))) return false;
    }
    return true;
  }

  void match_bounds(int& running, Head& head) const {
    const bool has_floor = take_number(only_use(running, Op::max), running, head.floor);
    head.is_bounded = take_number(only_use(running, Op::min), running, head.ceiling) || has_floor;
  }

  // x * min(max(x * slope + shift, floor), ceiling), which is hard-swish.
  bool match_gate(int& running) {
    if (users_[running].size() != 2) return false;
    Head head{.is_gated = true};
    int gate = running;
    if (!take_number(link_at(users_[running][0], running, Op::mul), gate, head.slope)) return false;
    take_number(only_use(gate, Op::add), gate, head.shift);
    match_bounds(gate, head);
    const std::optional<Link> product = only_use(gate, Op::mul);
    if (!product || product->other != running) return false;
    epilogue_.head = head;
    running = product->number;
    return true;
  }

  // Returns the last instruction of the head.
  int match_head() {
    int running = result_;
    if (region_.code[running].dtype != DType::f32) {
      const std::optional<Requantizing>& found = epilogue_.requantizing = Requantizing::of(region_, plan_);
      if (found && found->residual) epilogue_.residual = tensor_of(*found->residual);
      return found ? found->last : running;
    }
    if (const auto link = only_use(running, Op::add); is_by_channel(loaded_by(link))) {
      epilogue_.bias = Image::of(*loaded_by(link));
      running = link->number;
    }
    if (const auto link = only_use(running, Op::add); loaded_by(link)) {
      epilogue_.residual = tensor_of(link->other);
      running = link->number;
    }
    if (const auto link = only_use(running, Op::max);
        is_by_channel(loaded_by(link)) && is_free_of_nan(*loaded_by(link))) {
      epilogue_.floors = Image::of(*loaded_by(link));
      running = link->number;
    }
    if (!match_gate(running)) match_bounds(running, epilogue_.head);
    return running;
  }

  int tensor_of(int access) {
    if (tensor_of_[access] < 0) {
      tensor_of_[access] = static_cast<int>(epilogue_.tensors.size());
      epilogue_.tensors.push_back(*image_of(*view_of(region_.code[access])));
    }
    return tensor_of_[access];
  }

  BlockProgram program_from(int input) {
    BlockProgram program{input};
    std::vector<bool> is_needed(region_.code.size());
    for (int i = epilogue_.instructions - 1; i >= 0; --i) {
      const Instruction& instruction = region_.code[i];
      if (i == input || (!is_needed[i] && instruction.code != Code::store)) continue;
      BlockAction action{instruction.code, i, instruction.operands};
      if (instruction.code == Code::apply) action.map = loop_for(instruction);
      if (instruction.code == Code::constant) action.constant = held(instruction);
      if (const std::optional<Quantizing> parts = as_quantizing(region_, instruction)) {
        action = {Code::apply,
                  i,
                  {parts->steps},
                  simd_loops().quantize(instruction.dtype),
                  parts->zero_point ? held(region_.code[*parts->zero_point]) : 0,
                  /*is_quantizing=*/true};
      }
      for (const int operand : action.operands) is_needed[operand] = true;
      if (is_access(instruction)) action.tensor = tensor_of(i);
      program.actions.push_back(action);
    }
    std::ranges::reverse(program.actions);
    return program;
  }

  const Region& region_;
  const Plan& plan_;
  bool has_pairs_;
  std::vector<std::vector<int>> users_;
  std::vector<int> tensor_of_;
  int result_ = -1;
  BlockEpilogue epilogue_;
};

}  // namespace

std::optional<BlockEpilogue> BlockEpilogue::of(const Region& epilogue, const Plan& plan,
                                               const ProductLoops& loops, int64_t columns) {
  return EpilogueCompiler(epilogue, plan, loops)
      .compile(/*needs_whole=*/!loops.has_masks && columns % loops.lanes != 0);
}

}  // namespace outpace::cpu
