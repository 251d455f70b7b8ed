#pragma once

#include <functional>
#include <string_view>

// TensorRT's compiler names a kernel after its operations and not its nodes, as in
// "__myl_TranReshSum_myl0_3".
namespace outpace {

using OpTypeTest = std::function<bool(std::string_view op_type)>;

// Asks `take` for a node for each operation of such a kernel, and it says whether it had one. A run of
// operations that spells a larger operator is first offered as that.
void take_generated_operations(std::string_view kernel, const std::function<bool(const OpTypeTest&)>& take);

// Whether it is such a kernel, and only moves or converts elements.
bool only_moves(std::string_view kernel);

}  // namespace outpace
