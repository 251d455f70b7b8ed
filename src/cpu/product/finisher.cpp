#include "cpu/product/finisher.h"

#include <array>

namespace outpace::cpu {
namespace {

constexpr int64_t kRegisterFloats = Finisher::kMostColumns;

float first_in(const float* word, DType type) {
  if (type == DType::u8) return *reinterpret_cast<const uint8_t*>(word);
  return type == DType::i8 ? *reinterpret_cast<const int8_t*>(word) : *word;
}

}  // namespace

Finisher::Finisher(BlockEpilogue epilogue, const ProductLoops& loops, WorkspaceLayout& layout,
                   int64_t columns, int64_t most_rows, int64_t most_columns)
    : epilogue_(std::move(epilogue)),
      loops_(loops),
      places_(layout.reserve<float*>(most_rows * std::ssize(epilogue_.tensors))),
      sums_(layout.reserve<float>(kMaxLanes + most_rows * round_up(most_columns, loops.lanes))),
      registers_(layout.reserve<float>(epilogue_.instructions * kRegisterFloats)),
      discarded_(layout.reserve<float>(columns)) {}

Finisher::Block::Block(const Finisher& finisher, const Memory& memory, std::byte* workspace, int64_t rows)
    : finisher_(finisher), memory_(memory), workspace_(workspace), rows_(static_cast<int>(rows)) {}

void Finisher::Block::locate(const Run& run, int64_t step) const {
  float** rows = places(0) + run.first;
  for (const Image& tensor : finisher_.epilogue_.tensors) {
    list_rows(tensor.at(memory_, run.batch, run.row, run.column), step * tensor.column_stride, run.count,
              rows);
    rows += rows_;
  }
}

void Finisher::Block::discard(int first, int count) const {
  for (int tensor = 0; tensor < std::ssize(finisher_.epilogue_.tensors); ++tensor)
    std::fill_n(places(tensor) + first, count, finisher_.discarded_.in(workspace_));
}

Sink Finisher::Block::sink_for(int64_t column, int64_t columns) const {
  const BlockEpilogue& epilogue = finisher_.epilogue_;
  Sink sink{.block = finisher_.sums_.in(workspace_) + kMaxLanes,
            .stride = round_up(columns, finisher_.loops_.lanes),
            .column = column,
            .columns = static_cast<int>(columns)};
  if (!can_have_head(sink) || epilogue.requantizing) return sink;
  sink.head = epilogue.head;
  if (epilogue.bias) sink.head.bias = epilogue.bias->at(memory_, 0, 0, 0);
  if (epilogue.floors) sink.head.floors = epilogue.floors->at(memory_, 0, 0, 0);
  if (epilogue.residual) sink.residuals = rows_of(*epilogue.residual);
  if (epilogue.destination) sink.results = rows_of(*epilogue.destination);
  return sink;
}

void Finisher::Block::run(const Sink& sink) const {
  const BlockEpilogue& epilogue = finisher_.epilogue_;
  if (epilogue.requantizing && can_have_head(sink)) {
    Requantizer requantizer = epilogue.requantizing->in(memory_);
    if (epilogue.residual) requantizer.residuals = places(*epilogue.residual);
    if (epilogue.destination) requantizer.results = places(*epilogue.destination);
    finisher_.loops_.requantize(requantizer, sink, rows_);
    if (epilogue.destination) return;
  }
  const BlockProgram& program = can_have_head(sink) ? epilogue.rest : epilogue.whole;
  const auto most = static_cast<int>(kRegisterFloats / sink.stride);
  for (int first = 0; first < rows_; first += most)
    run_rows(program, sink, first, std::min(most, rows_ - first));
}

void Finisher::Block::run_rows(const BlockProgram& program, const Sink& sink, int first, int count) const {
  const ProductLoops& loops = finisher_.loops_;
  const auto width = static_cast<int>(sink.stride);
  const auto home_of = [&](int number) {
    return number == program.input ? sink.block + first * sink.stride
                                   : finisher_.registers_.in(workspace_) + number * kRegisterFloats;
  };
  for (const BlockAction& action : program.actions) {
    if (action.code != Code::store) continue;
    const int per_word = finisher_.epilogue_.tensors[action.tensor].per_word();
    fetch_rows(places(action.tensor) + first, count, sink.column / per_word, sink.columns / per_word);
  }
  for (const BlockAction& action : program.actions) {
    float* const home = home_of(action.number);
    float* const* rows = places(action.tensor) + first;
    const Image& tensor = finisher_.epilogue_.tensors[action.tensor];
    const WordLoops& words = loops.words(tensor.type);
    if (action.code == Code::apply) {
      std::array<const float*, 3> operands{};
      std::ranges::transform(action.operands, operands.begin(), home_of);
      if (action.is_quantizing) operands[1] = &action.constant;
      action.map(home, operands.data(), count * width);
    } else if (action.code == Code::store) {
      words.scatter(home_of(action.operands[0]), rows, count, sink.column, sink.columns);
    } else if (action.code == Code::constant) {
      if (first == 0) loops.fill(home, action.constant, count * width);
    } else if (tensor.channel_stride == 1) {
      words.gather(home, rows, count, sink.column, sink.columns);
    } else {
      for (int row = 0; row < count; ++row)
        loops.fill(home + row * sink.stride, first_in(rows[row], tensor.type), width);
    }
  }
}

}  // namespace outpace::cpu
