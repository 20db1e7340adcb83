#pragma once

#include <cstdint>

// What devices take of the host's memory beside weights, activations and caches, so that plans can count it.
namespace moraine {

// Of each process: for the tokenizer, requests and the program itself.
inline constexpr int64_t kProcessBytes = int64_t{200} << 20;

// Copies of the host's experts reach an accelerator in pinned parcels of at most these sizes, or of one
// expert. Streaming has two, which should each have a matrix for every thread, and hide the launches that
// follow.
inline constexpr int64_t kStreamedParcelBytes = int64_t{256} << 20;

// Hot experts have one, which a step may wait for. PCIe 4 x16 is stated to carry it in 2 ms.
inline constexpr int64_t kHotParcelBytes = int64_t{64} << 20;

}  // namespace moraine
