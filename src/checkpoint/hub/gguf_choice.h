#pragma once

#include <string_view>

#include "checkpoint/file_names.h"

// A repository of GGUF files has one model in many types, each in one file or in parts, perhaps in a folder.
namespace moraine::hub {

bool has_gguf_model(const FileNames& names);

// The parts of the model that `tag` names, in order, whether or not all are among `names`. Without a tag it
// is Q4_K_M, Q8_0 or the only one. Unless just one fits, throws an Error that lists what `place` has.
FileNames choose_gguf_model(const FileNames& names, std::string_view tag, std::string_view place);

// The mmproj file that goes with a model's file, if there is one.
std::optional<std::string> choose_gguf_projector(const FileNames& names, const std::string& model);

}  // namespace moraine::hub
