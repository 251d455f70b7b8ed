#include "build/quantize/qdq_writer.h"

#include <algorithm>
#include <map>

#include "build/quantize/graph_writer.h"
#include "simplify/node_traits.h"

namespace outpace {
namespace {

// Beside a convolution, these read the quantized tensor too, so that it is the only one that is stored.
bool shares_bytes(const onnx::SourceNode& node) {
  return only_picks(node) || onnx::simplify::is_op(&node, {"Add", "Sum", "Mul", "AveragePool",
                                                           "GlobalAveragePool", "ReduceMean"});
}

class QdqWriter {
 public:
  QdqWriter(const onnx::Source& source, const std::vector<const QuantizedGroup*>& groups, Quantization type,
            bool has_switches)
      : source_(source), writer_(source), type_(type) {
    for (const QuantizedGroup* each : groups) {
      for (size_t index = 0; index < each->weights.size(); ++index)
        layers_[each->group->layers[index].node] = {each, index};
      for (const std::string& name : each->group->tensors) {
        if (type == Quantization::int8 && !each->group->of_products) shared_[name] = each;
      }
      if (!has_switches) continue;
      const std::string& name = switches_[each] = writer_.new_name("quantizes");
      writer_.source().graph.inputs.push_back({name, onnx::ElementType::boolean, std::vector<onnx::Dim>()});
    }
  }

  onnx::Source write() && {
    for (const int index : onnx::execution_order(source_.graph)) {
      onnx::SourceNode node = source_.graph.nodes[index];
      if (const auto layer = layers_.find(index); layer != layers_.end()) {
        write_layer(std::move(node), *layer->second.first, layer->second.second);
        continue;
      }
      for (std::string& input : node.inputs) {
        const auto group = shared_.find(input);
        if (group != shared_.end() && shares_bytes(node))
          input = switched(*group->second, dequantized(input, *group->second), input);
      }
      writer_.keep(std::move(node));
    }
    return std::move(writer_).finish();
  }

 private:
  std::string switched(const QuantizedGroup& group, const std::string& quantized, const std::string& wide) {
    return switches_.empty() ? quantized : writer_.add("Where", {switches_.at(&group), quantized, wide});
  }

  // Scales are float32, which any opset allows.
  std::string as_in(const QuantizedGroup& group, const std::string& floats) {
    const DType dtype = group.group->dtype;
    return dtype == DType::f32 ? floats : writer_.cast(floats, dtype);
  }

  std::string zero_points(const std::string& stem, const Shape& shape, DType bytes, int number) {
    const Tensor numbers = Tensor::of(bytes, shape, std::vector<double>(element_count(shape), number));
    if (type_ == Quantization::int8) return writer_.constant(stem + "_zero_point", numbers);
    return writer_.constant({stem + "_zero_point", onnx::ElementType::f8e4m3fn, shape,
                             Tensor::zeros(DType::u8, {numbers.size()})});
  }

  const std::string& dequantized(const std::string& name, const QuantizedGroup& group) {
    std::string& result = dequantized_[{name, &group}];
    if (!result.empty()) return result;
    const auto& [step, zero_point, smoothing] = group.range;
    std::string x = group.group->dtype == DType::f32 ? name : writer_.cast(name, DType::f32);
    if (!smoothing.empty()) {
      const Tensor factors(DType::f32, {std::ssize(smoothing)});
      std::ranges::transform(smoothing, factors.data<float>(), [](float each) { return 1 / each; });
      x = writer_.add("Mul", {x, writer_.constant(name + "_smoothing", factors)});
    }
    const std::string scale = writer_.constant(name + "_scale", Tensor::of(DType::f32, {}, {step})),
                      point = zero_points(name, {}, DType::u8, zero_point);
    return result =
               as_in(group, writer_.add("DequantizeLinear",
                                        {writer_.add("QuantizeLinear", {x, scale, point}), scale, point}));
  }

  void write_layer(onnx::SourceNode node, const QuantizedGroup& group, size_t index) {
    onnx::SourceNode wide = node;
    auto [codes, scales] = group.weights[index];
    const std::string& stem = wide.inputs[1];
    codes.name = stem + "_quantized";
    node.inputs[0] = dequantized(node.inputs[0], group);
    node.inputs[1] = as_in(
        group, writer_.add("DequantizeLinear",
                           {writer_.constant(std::move(codes)), writer_.constant(stem + "_scale", scales),
                            zero_points(stem, scales.shape(), DType::i8, 0)},
                           {{"axis", int64_t{group.group->layers[index].filter_axis}}}));
    if (switches_.empty()) return writer_.keep(std::move(node));
    const std::string result = node.outputs[0];
    node.outputs[0] = writer_.new_name(result);
    wide.outputs[0] = writer_.new_name(result);
    onnx::SourceNode choice{"Where", {switches_.at(&group), node.outputs[0], wide.outputs[0]}, {result}};
    for (onnx::SourceNode* each : {&node, &wide, &choice}) writer_.keep(std::move(*each));
  }

  const onnx::Source& source_;
  GraphWriter writer_;
  Quantization type_;
  std::map<int, std::pair<const QuantizedGroup*, size_t>> layers_;  // by node
  std::map<std::string, const QuantizedGroup*> shared_;
  std::map<const QuantizedGroup*, std::string> switches_;
  std::map<std::pair<std::string, const QuantizedGroup*>, std::string> dequantized_;
};

}  // namespace

onnx::Source with_quantizers(const onnx::Source& source, const std::vector<const QuantizedGroup*>& groups,
                             Quantization type) {
  return QdqWriter(source, groups, type, /*has_switches=*/false).write();
}

onnx::Source with_switches(const onnx::Source& source, const std::vector<const QuantizedGroup*>& groups,
                           Quantization type) {
  return QdqWriter(source, groups, type, /*has_switches=*/true).write();
}

}  // namespace outpace
