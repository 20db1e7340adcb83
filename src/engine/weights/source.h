#pragma once

#include "checkpoint/checkpoint.h"
#include "device/weight_files.h"
#include "engine/options.h"

namespace moraine {

// Its files are the very ones that `weights` reads, whatever their names lead to by now.
WeightSource weight_source(const Checkpoint& checkpoint, const Weights& weights, const EngineOptions& options,
                           int rank);

// A checksum of the file holds for as long as this does. Empty on a tmpfs, where a write through a mapping
// can leave it as it was.
std::string stamp_text(const File& file);

// Also empty while a second write, within a tick of the file system's clock, would leave it as it is.
std::string settled_stamp(const File& file);

// Of all its files but the last, which is the program and cannot be written to.
void require_unchanged(const WeightSource& source, std::span<const FileStamp> before);

// A digest of these, to name files by.
std::string key_from(std::initializer_list<std::string_view> parts);

}  // namespace moraine
