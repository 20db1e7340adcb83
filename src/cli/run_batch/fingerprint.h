#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/thread_pool.h"
#include "checkpoint/checkpoint.h"

// Checksums of what is in files, whatever their places and times. They find changes, not forgeries. Resume
// notes store them, so another way to compute them needs another version of those.
namespace moraine::cli {

std::string fingerprint(const std::filesystem::path& file, ThreadPool& pool);

// Of each file that a model with these parts is loaded from, by its name in the folder.
std::map<std::string, std::string> fingerprints(const Checkpoint& checkpoint, CheckpointParts parts,
                                                ThreadPool& pool);

}  // namespace moraine::cli
