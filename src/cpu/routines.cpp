#include "cpu/routines.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "cpu/threads.h"
#include "ir/custom_call.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kScanColumns = 256;

template <Op op, typename T>
T combined(T left, T right) {
  if constexpr (op == Op::min || op == Op::max) {
    return (op == Op::min ? left < right : left > right) || std::isnan(left) ? left : right;
  } else if constexpr (std::is_integral_v<T>) {
    using Wrapping = std::make_unsigned_t<T>;
    const auto a = static_cast<Wrapping>(left), b = static_cast<Wrapping>(right);
    return static_cast<T>(op == Op::add ? a + b : a * b);
  } else {
    return op == Op::add ? left + right : left * right;
  }
}

// Scans `columns` neighbouring columns, in `length` rows that are `stride` apart.
template <Op op, typename T>
void scan_columns(const T* x, T* result, int64_t length, int64_t stride, int64_t columns) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  if (stride == 1) {
    Wide total = result[0] = x[0];
    for (int64_t i = 1; i < length; ++i) result[i] = static_cast<T>(total = combined<op, Wide>(total, x[i]));
    return;
  }
  std::array<Wide, kScanColumns> totals;
  for (int64_t column = 0; column < columns; ++column) totals[column] = result[column] = x[column];
  for (int64_t row = stride; row < length * stride; row += stride) {
#pragma omp simd
    for (int64_t column = 0; column < columns; ++column) {
      totals[column] = combined<op, Wide>(totals[column], x[row + column]);
      result[row + column] = static_cast<T>(totals[column]);
    }
  }
}

template <Op op, typename T>
void combine_row(std::byte* target, const std::byte* update, int64_t bytes) {
  T* into = reinterpret_cast<T*>(target);
  const T* from = reinterpret_cast<const T*>(update);
#pragma omp simd
  for (int64_t i = 0; i < bytes / int64_t{sizeof(T)}; ++i) into[i] = combined<op>(into[i], from[i]);
}

void replace_row(std::byte* target, const std::byte* update, int64_t bytes) {
  std::memcpy(target, update, bytes);
}

template <typename Function>
Function for_op(Op op, Function add, Function mul, Function min, Function max) {
  if (op == Op::add || op == Op::mul) return op == Op::add ? add : mul;
  return op == Op::min ? min : max;
}

// Finds a view's first byte in a context's memory.
struct Address {
  BufferId buffer;
  int64_t offset;

  Address(const Lowering& lowering, const View& view)
      : buffer(view.buffer), offset(view.offset * size_of(lowering.dtype_of(view))) {}
  std::byte* in(const Memory& memory) const { return memory.buffers[buffer] + offset; }
};

Kernel scan_kernel(const Lowering& lowering, const Step& step) {
  const View& x = step.operands[0];
  const View& result = step.results[0];
  const Scan scan = std::get<Scan>(step.attributes);
  const int64_t length = x.shape[scan.axis], stride = row_major_strides(x.shape)[scan.axis];
  const int64_t strips = ceil_div(stride, kScanColumns);
  const int64_t tasks = element_count(x.shape) / (length * stride) * strips;
  const int threads = lowering.threads_for_step();
  return with_routine_type(lowering.dtype_of(x), [&]<typename T>(T) -> Kernel {
    const auto run = for_op(scan.op, scan_columns<Op::add, T>, scan_columns<Op::mul, T>,
                            scan_columns<Op::min, T>, scan_columns<Op::max, T>);
    return {"scan", [=](const Memory& memory) {
              share_out(threads, tasks, [&](int /*thread*/, int64_t begin, int64_t end) {
                for (int64_t task = begin; task < end; ++task) {
                  const int64_t column = task % strips * kScanColumns;
                  const int64_t start = task / strips * length * stride + column;
                  run(elements_of<T>(memory, x) + start, elements_of<T>(memory, result) + start, length,
                      stride, std::min(kScanColumns, stride - column));
                }
              });
            }};
  });
}

// Each thread owns a range of the result's rows, and applies the updates that land there in their order.
Kernel scatter_kernel(const Lowering& lowering, const Step& step, decltype(&replace_row) apply) {
  const Address data(lowering, step.operands[0]), updates(lowering, step.operands[2]);
  const Address result(lowering, step.results[0]);
  const View& rows = step.operands[1];
  const Shape& shape = step.results[0].shape;
  const int64_t row_bytes = shape[1] * size_of(lowering.dtype_of(step.results[0]));
  const int threads = lowering.threads_for_step();
  return {"scatter", [=](const Memory& memory) {
            share_out(threads, shape[0], [&](int /*thread*/, int64_t begin, int64_t end) {
              std::byte* target = result.in(memory);
              std::memcpy(target + begin * row_bytes, data.in(memory) + begin * row_bytes,
                          (end - begin) * row_bytes);
              const int64_t* row = elements_of<int64_t>(memory, rows);
              for (int64_t i = 0; i < rows.shape[0]; ++i) {
                if (row[i] >= begin && row[i] < end)
                  apply(target + row[i] * row_bytes, updates.in(memory) + i * row_bytes, row_bytes);
              }
            });
          }};
}

Kernel scatter_kernel(const Lowering& lowering, const Step& step) {
  const std::optional<Op> op = std::get<Scatter>(step.attributes).op;
  if (!op) return scatter_kernel(lowering, step, replace_row);
  return with_routine_type(lowering.dtype_of(step.results[0]), [&]<typename T>(T) {
    return scatter_kernel(lowering, step,
                          for_op(*op, combine_row<Op::add, T>, combine_row<Op::mul, T>,
                                 combine_row<Op::min, T>, combine_row<Op::max, T>));
  });
}

Kernel custom_kernel(const Lowering& lowering, const Step& step) {
  const std::shared_ptr<const CustomCall> call = std::get<Custom>(step.attributes).call;
  require_host_launch(*call);
  std::vector<Address> addresses;
  for (const auto* views : {&step.operands, &step.results}) {
    for (const View& view : *views) addresses.emplace_back(lowering, view);
  }
  const auto launch = [call, addresses, inputs = step.operands.size(),
                       pointers = std::vector<void*>(addresses.size())](const Memory& memory) mutable {
    for (size_t i = 0; i < addresses.size(); ++i) pointers[i] = addresses[i].in(memory);
    call->on_host({{pointers.data(), inputs}, std::span(pointers).subspan(inputs)});
  };
  return {"custom " + call->name, launch};
}

Kernel routine_kernel(const Lowering& lowering, const Step& step) {
  switch (step.kind) {
    case StepKind::scan: return scan_kernel(lowering, step);
    case StepKind::sort: return sort_kernel(step, lowering.dtype_of(step.operands[0]), lowering.threads());
    case StepKind::scatter: return scatter_kernel(lowering, step);
    case StepKind::suppress: return suppress_kernel(step, lowering.threads());
    case StepKind::fourier: return fourier_kernel(step, lowering.threads());
    default: return custom_kernel(lowering, step);
  }
}

}  // namespace

void lower_routine(Lowering& lowering, const Step& step) {
  if (step.kind == StepKind::recurrence) return lower_recurrence(lowering, step);
  lowering.add_kernel(routine_kernel(lowering, step), step.operands);
}

}  // namespace outpace::cpu
