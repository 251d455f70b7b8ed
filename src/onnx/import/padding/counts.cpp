#include "onnx/import/padding/counts.h"

#include "reference/work.h"

namespace outpace::onnx {
namespace {

// The time that a node takes, as a number of elements written. Simple nodes within an operator are fused.
double elements_worth(Value value, bool is_result) {
  constexpr double kProductsForAnElement = 128, kElementsForASorted = 64, kElementsForABox = 2048;
  const double work = work_of_node(value.builder->graph(), value.node());
  switch (value.kind()) {
    case Kind::conv:
    case Kind::matmul:
    case Kind::fourier:
    case Kind::attention: return work / kProductsForAnElement;
    case Kind::sort: return static_cast<double>(element_count(value.input(0).shape())) * kElementsForASorted;
    case Kind::suppress: return work * kElementsForABox;
    case Kind::scatter:
    case Kind::reduce: return work;
    case Kind::reshape:
    case Kind::permute:
    case Kind::broadcast:
    case Kind::slice: return 0;
    default: return is_result ? work : 0;
  }
}

}  // namespace

Sizes extents_on_device(const Bindings& tensors) {
  Sizes sizes;
  for (const Binding& tensor : tensors) {
    if (const auto* padded = std::get_if<Padded>(&tensor))
      std::ranges::copy_if(padded->extents, std::back_inserter(sizes), &Size::is_on_device);
  }
  return sizes;
}

Size DeviceCounts::add(Value count, Value picked, std::string_view what) {
  for (const Count& earlier : counts_) {
    if (earlier.request.value == count) return earlier.size;
  }
  const Size size = algebra_.count(static_cast<int>(counts_.size()), picked.extent(0));
  counts_.push_back({{count, context_.current_origin(), std::string(what)}, size, picked});
  return size;
}

std::vector<Value> DeviceCounts::unread() const {
  std::vector<Value> values;
  for (const int number : algebra_.counts_in(unread_sizes())) values.push_back(value_of(number));
  return values;
}

Sizes DeviceCounts::unread_sizes() const {
  Sizes sizes;
  for (const Count& count : counts_) {
    if (count.size.is_on_device()) sizes.push_back(count.size);
  }
  return sizes;
}

std::vector<Value> DeviceCounts::picked_for(const Sizes& sizes) const {
  std::vector<Value> picked;
  for (const int number : algebra_.counts_in(sizes)) picked.push_back(counts_[number].picked);
  return picked;
}

void DeviceCounts::charge(Bindings inputs, const Bindings& results) {
  constexpr double kMostShareOfAnOperator = 0.25;
  Sizes sizes = extents_on_device(inputs);
  const bool reads_counted = !sizes.empty();
  std::ranges::copy(extents_on_device(results), std::back_inserter(sizes));
  if (sizes.empty()) return;
  // The work that leads to a count is the same whether the host waits for it or not.
  if (!reads_counted) std::ranges::copy(picked_for(sizes), std::back_inserter(inputs));
  Sequence outputs;
  for (const Binding& result : results) append_values(result, outputs);
  double work = 0;
  for (const Value value : context_.computed_between(inputs, results))
    work += elements_worth(value, std::ranges::count(outputs, value) > 0);
  const auto budget = static_cast<double>(padding_.most_blind_work);
  if (work > budget * kMostShareOfAnOperator || blind_work_ + work > budget) throw CountsNeeded{sizes};
  blind_work_ += work;
}

void DeviceCounts::read(const Sizes& sizes, const std::vector<Value>& kept) {
  std::vector<SizeRequest> requests;
  Sizes wanted;
  for (const int number : algebra_.counts_in(sizes)) {
    requests.push_back(counts_[number].request);
    wanted.push_back(counts_[number].size);
    if (!wanted.back().is_on_device()) throw NotPaddable{"a size that depends on data has no formula"};
  }
  const std::vector<std::pair<int, Bucket>> symbols = context_.read_sizes(requests, kept);
  for (size_t index = 0; index < wanted.size(); ++index) {
    const auto& [symbol, bucket] = symbols[index];
    const int64_t most = wanted[index].capacity();
    algebra_.replace(wanted[index], algebra_.symbol(symbol, {std::min(bucket.lowest, most),
                                                             std::min(bucket.highest, most)}));
  }
  blind_work_ = 0;
}

}  // namespace outpace::onnx
