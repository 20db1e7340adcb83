#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "cli/parsing/command_line.h"

// Readers of the values of flags. Each throws a UsageError that says what it expected.
namespace moraine::cli {

// As vLLM does: "32k" is 32,000, "32K" is 32,768, "1.5m" is 1,500,000; likewise g and t.
int64_t parse_integer(std::string_view text, int64_t min, int64_t max = std::numeric_limits<int>::max());

// "1,4,8", "1 4 8" or "[1, 4, 8]"
std::vector<int> parse_integers(std::string list, int min);

double parse_number(std::string_view text, double min);

std::string one_of(const std::string& value, const std::vector<std::string_view>& choices);

// Makes whatever Error `read` throws the fault of the flag, too.
CommandLine::Setter json_reader(std::function<void(const Config&)> read);

// For a `read` that replaces what it read before: it gets the keys so far, each time that one is added.
CommandLine::Setter merging_json_reader(std::function<void(const Config&)> read);

}  // namespace moraine::cli
