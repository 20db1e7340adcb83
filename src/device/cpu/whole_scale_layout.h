#pragma once

#include <cstddef>
#include <cstdint>

#include "base/numbers.h"
#include "device/cpu/panel.h"

namespace moraine::cpu {

// A panel of nibbles with whole scales: see checkpoint/whole_scales.h. Its first line has the units. Then
// each four groups have a line of scales, a word for each output, and their lines of nibbles.
//
// An instruction set that sums in halves of words gives each half a group of its own. So the inputs of two
// groups, a bundle, take turns in pairs, and one product of 16 bits scales both sums.
struct WholeScaleLayout {
  static constexpr int kGroupSize = 32;
  static constexpr int kGroupBytes = kGroupSize * kPanelWidth / 2;
  static constexpr int kGroupsPerLine = 4;  // of scales

  int groups_per_bundle;
  int num_bundles;

  int num_groups() const { return num_bundles * groups_per_bundle; }
  int64_t panel_bytes() const { return values_of(num_groups() - 1) + kGroupBytes; }

  static int64_t values_of(int64_t group) {
    return (2 + group / kGroupsPerLine) * kLineBytes + group * kGroupBytes;
  }

  // A bundle's scales are in the same byte of each half.
  int64_t scale_of(int group, int column) const {
    const int in_line = group % kGroupsPerLine;
    const int byte =
        in_line % groups_per_bundle * (kGroupsPerLine / groups_per_bundle) + in_line / groups_per_bundle;
    return values_of(group - in_line) - kLineBytes + 4 * column + byte;
  }

  // Where an input comes among those of its row.
  int place_of(int input) const {
    const int in_bundle = input % (groups_per_bundle * kGroupSize);
    const int pair = in_bundle % kGroupSize / 2 * groups_per_bundle + in_bundle / kGroupSize;
    return input - in_bundle + 2 * pair + input % 2;
  }
};

}  // namespace moraine::cpu
