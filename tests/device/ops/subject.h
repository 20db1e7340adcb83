#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"

namespace moraine::testing {

// A device in one of its modes, with what it promises beyond being close to the definitions.
struct Subject {
  std::string name;
  std::function<std::unique_ptr<Device>(const DeviceSettings&)> open;
  Lowering lowering;
  bool is_exact = false;

  bool may_narrow = false;       // the terms of a product, to 16 bits
  bool keeps_its_bits = false;   // whatever the chunks, the threads and the ranks
  bool runs_everything = false;  // any other may refuse int16, and a test of an op that it refuses is skipped

  std::optional<Element> activations;  // if every value that it holds has 16 bits

  // What a matrix stands for, if that is not what its format says.
  Matrix (*as_multiplied)(const Matrix& matrix) = [](const Matrix& matrix) { return matrix; };

  DeviceSettings settings(ThreadPool& pool) const {
    return {.pool = pool, .is_exact = is_exact, .activations = activations.value_or(Element::bf16)};
  }
};

// An accelerator: with --dtype float32, and without.
inline std::vector<Subject> subjects_of(const DeviceType& type) {
  const std::string name(type.name);
  return {{name + "_fp32", type.open, type.lowering(true), /*is_exact=*/true},
          {name + "_narrowed", type.open, type.lowering(false), /*is_exact=*/false, /*may_narrow=*/true}};
}

inline std::string subject_name(const ::testing::TestParamInfo<Subject>& info) { return info.param.name; }

}  // namespace moraine::testing
