#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "models/model.h"

// What --dtype and --kv-cache-dtype come to on a device. These throw an Error for a type that it cannot run.
namespace moraine {

// Of the float weights. Nothing if they run as they are stored.
std::optional<Element> model_element(const Checkpoint& checkpoint, const EngineOptions& options);

// Sets the types of the activations and the caches, in a model that was built with that `element`.
void apply_elements(Model& model, const EngineOptions& options, std::optional<Element> element);

// Of the paged caches, but those that the checkpoint quantises itself.
Element cache_element(const Model& model, const EngineOptions& options);

}  // namespace moraine
