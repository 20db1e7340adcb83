#include "cli/flags/host_expert_flags.h"

#include <limits>

#include "cli/parsing/flag_values.h"
#include "device/table/devices.h"

namespace moraine::cli {

// The first two are llama.cpp's. On the CPU they ask for what is so anyway.
void add_host_expert_flags(CommandLine& line, DeviceOptions& device) {
  HostExpertOptions& options = device.host_experts;
  line.section("Experts on the host");
  line.toggle("-cmoe,--cpu-moe", "Beside a GPU, keep all routed experts on the CPU",
              [&options] { options.num_layers = HostExpertOptions::kAllLayers; });
  line.value("-ncmoe,--n-cpu-moe", "N", "Or those of the first N layers (none if the model fits the GPU)",
             [&options](const std::string& text) {
               const auto count = static_cast<int>(parse_integer(text, 0));
               if (options.num_layers != HostExpertOptions::kAllLayers) options.num_layers = count;
             });
  line.value("--gpu-expert-bytes", "BYTES", "GPU memory for copies of those experts (most of what is spare)",
             [&options](const std::string& text) {
               options.copy_bytes = parse_integer(text, 0, std::numeric_limits<int64_t>::max());
             });
  line.add("--expert-streaming-tokens",
           "Stream them to the GPU in steps this long; 0 for never (where faster)", options.streaming_tokens,
           0);
  line.check([&line, &device] {
    if (find_device(device.name).works_beside_host) return;
    for (const auto& [flag, value] : line.given({"--gpu-expert-bytes", "--expert-streaming-tokens"})) {
      line.ignore(flag);
    }
  });
}

}  // namespace moraine::cli
