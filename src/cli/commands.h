#pragma once

#include <string>
#include <vector>

#include "cli/parsing/command_line.h"

namespace moraine::cli {

// A command declares its flags, parses them and does its work. It fails by throwing.
void serve(CommandLine& line);
void run_batch(CommandLine& line);
void chat(CommandLine& line);
void inspect(CommandLine& line);
void quantize(CommandLine& line);
void perplexity(CommandLine& line);
void plan(CommandLine& line);
void bench(CommandLine& line);

// The process of one among several models.
void serve_for_router();

// Such as "0.1.0".
const char* release();

// The whole program, from the arguments after its name to its exit status.
int run(const std::vector<std::string>& arguments);

}  // namespace moraine::cli
