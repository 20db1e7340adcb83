#include "layers/convolution.h"

#include "layers/cached_rows.h"

namespace moraine {

// A convolution is stored as [channel][tap].
Vector taps_of(const Matrix& convolution, const std::vector<Range>& channels) {
  const Matrix own = select_outputs(convolution, channels);
  const auto read = [own] {
    const std::vector<float> stored = dequantize(own.read({0, own.outputs}), own.format, own.inputs);
    std::vector<float> taps(stored.size());
    for (size_t i = 0; i < stored.size(); ++i) {
      taps[i % own.inputs * own.outputs + i / own.inputs] = stored[i];
    }
    return taps;
  };
  return {own.name, own.outputs * own.inputs, read};
}

Value dilated_convolution(const Scope& scope, Value x, int num_taps, int dilation) {
  GraphBuilder& graph = scope.graph;
  std::vector<int> lags;
  for (int tap = num_taps - 1; tap >= 0; --tap) lags.push_back(tap * dilation);
  const Vector taps = taps_of(read_convolution(scope, graph.width(x), num_taps), {{0, graph.width(x)}});
  return graph.apply(op::MixStreams{num_taps},
                     graph.apply(op::ScaleColumns{taps}, recent_rows(graph, x, std::move(lags))));
}

}  // namespace moraine
