#include "onnx/ops/table.h"

namespace outpace::onnx {

const OpTable& op_table() {
  static const OpTable kTable = [] {
    OpTable table;
    for (const auto family :
         {activation_ops,   arithmetic_ops, attention_ops,     control_flow_ops, convolution_ops,
          gather_ops,       generator_ops,  normalization_ops, pooling_ops,      product_ops,
          quantization_ops, recurrent_ops,  reduction_ops,     resize_ops,       sampling_ops,
          scatter_ops,      sequence_ops,   shape_ops,         signal_ops,       slicing_ops}) {
      OpTable members = family();
      table.merge(members);
      ensure(members.empty(), "an operator belongs to one family");
    }
    return table;
  }();
  return kTable;
}

}  // namespace outpace::onnx
