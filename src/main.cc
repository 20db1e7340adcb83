#include "base/machine.h"
#include "cli/commands.h"

int main(int argc, char** argv) {
  moraine::spare_address_space();
  return moraine::cli::run({argv + 1, argv + argc});
}
