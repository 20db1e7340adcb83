#pragma once

#include <string_view>

#include "checkpoint/schemes/layer.h"

// With "act-order", a tensor gives each input's group, and the inputs of a group are not neighbours.
namespace moraine::schemes {

// The order that makes them so. It is the usual one if the layer has no such tensor.
InputOrder take_input_order(Layer& layer, std::string_view tensor, const MatrixFormat& format);

// Puts rows of values, a byte each, in that order.
void reorder_inputs(const InputOrder& order, std::vector<std::byte>& values);

}  // namespace moraine::schemes
