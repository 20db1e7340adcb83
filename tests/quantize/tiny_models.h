#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"
#include "quantize/windows.h"

namespace moraine::testing {

// A folder under fixtures/models.
Checkpoint tiny_checkpoint(const std::string& name);

// A Llama of 14 layers, with biases, whose sizes suit 4 bits. A few channels of every activation are
// `outlier` times the rest, and the weights that read them as much smaller, so it does not change the logits.
void write_llama(const std::filesystem::path& folder, float outlier = 1);

Windows random_text(int vocab_size, int num_windows, int length, int seed);

// Each of a graph's results, as [tokens * width], by the reference device.
std::vector<std::vector<float>> run_reference(Graph graph, const std::vector<Token>& tokens);

}  // namespace moraine::testing
