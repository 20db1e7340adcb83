#pragma once

#include <span>
#include <string>

namespace moraine {

// One text in Prometheus' format from several, whose series differ. The format wants all series of a name
// together, under one HELP and one TYPE.
std::string merge_metrics(std::span<const std::string> texts);

}  // namespace moraine
