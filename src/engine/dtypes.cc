#include "engine/dtypes.h"

#include "base/error.h"
#include "device/table/devices.h"

namespace moraine {
namespace {

std::optional<Element> float_element(std::string_view flag, const std::string& name) {
  if (name == "auto") return std::nullopt;
  if (name == "bfloat16") return Element::bf16;
  if (name == "float16") return Element::f16;
  if (name == "float32") return Element::f32;
  throw Error("{} {} is not supported; choose from auto, bfloat16, float16, float32", flag, name);
}

std::optional<Element> asked_cache_element(const EngineOptions& options) {
  const std::string& name = options.cache.kv_cache_dtype;
  if (name != "int8" && name != "int16") return float_element("--kv-cache-dtype", name);
  if (!find_device(options.device.name).has_integer_attention) {
    throw Error("--kv-cache-dtype takes only float types of 16 or 32 bits on --device {}; leave it out",
                options.device.name);
  }
  return name == "int8" ? Element::int8 : Element::int16;
}

// The one 16-bit type of such a device: by default the checkpoint's, if the hardware has it.
Element narrow_element(const Checkpoint& checkpoint, const EngineOptions& options) {
  const bool lacks_bf16 = parse_platform(options.parallel.platform) == Platform::ascend_310p;
  const auto stated_in = [](const Config& config, const std::string& otherwise) {
    return config.get("dtype", config.get("torch_dtype", otherwise));
  };
  const bool is_f16 =
      lacks_bf16 || stated_in(text_config(checkpoint.config), stated_in(checkpoint.config, "")) == "float16";
  const Element element =
      float_element("--dtype", options.model.dtype).value_or(is_f16 ? Element::f16 : Element::bf16);
  if (element == Element::f32 || (lacks_bf16 && element == Element::bf16)) {
    throw Error("--dtype {} does not run on {}, which computes in {}float16; leave it out",
                options.model.dtype, options.parallel.platform, lacks_bf16 ? "" : "bfloat16 or ");
  }
  if (asked_cache_element(options).value_or(element) != element) {
    throw Error(
        "--kv-cache-dtype {} does not run on {}, whose cache has the activations' type, here {}; leave it "
        "out",
        options.cache.kv_cache_dtype, options.parallel.platform,
        element == Element::f16 ? "float16" : "bfloat16");
  }
  return element;
}

}  // namespace

std::optional<Element> model_element(const Checkpoint& checkpoint, const EngineOptions& options) {
  if (find_device(options.device.name).has_narrow_activations) return narrow_element(checkpoint, options);
  return float_element("--dtype", options.model.dtype);
}

void apply_elements(Model& model, const EngineOptions& options, std::optional<Element> element) {
  if (asked_cache_element(options).value_or(Element::int8) != Element::int8) {
    for (CacheSpec& cache : model.graph.caches) cache.int8.reset();
  }
  if (!find_device(options.device.name).has_narrow_activations) return;
  model.activations = element;
  // Keys and values have the activations' range already, so they need no scales to fit the cache.
  model.for_each_graph([](Graph& graph) {
    for (CacheSpec& cache : graph.caches) cache.narrow.reset();
  });
}

// int16 and fp16 have more bits than bf16, and layers/cache_scales.h makes up for their range.
Element cache_element(const Model& model, const EngineOptions& options) {
  if (model.activations) return *model.activations;
  if (const auto element = asked_cache_element(options)) return *element;
  if (const auto element = float_element("--dtype", options.model.dtype)) return *element;
  if (model.is_fp32()) return Element::f32;
  return find_device(options.device.name).has_integer_attention ? Element::int16 : Element::f16;
}

}  // namespace moraine
