#pragma once

#include <map>
#include <string>
#include <vector>

#include "quantize/calibration.h"
#include "quantize/source_model.h"

namespace moraine {

// New values for tensors of the source, by name.
using ChangedVectors = std::map<std::string, std::vector<float>>;

// Shrinks the large channels of each observed input where they are made (in a norm, or in the rows of a value
// or up projection) and grows the weights that read them to match. An input stays as it is unless all its
// readers are layers, and its source can take the factors. The layers and the statistics change, and the
// graph does not. Returns the tensors of the norms.
ChangedVectors smooth(SourceModel& source, Statistics& statistics);

// Afterwards, as checkpoint/smoothing_factors.h describes.
void write_smoothing_factors(const SourceModel& source, const std::filesystem::path& folder);

}  // namespace moraine
