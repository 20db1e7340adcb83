#pragma once

#include "comm/world.h"

namespace moraine {

// The life of any rank but 0: answers the executor's calls until it is dismissed. Its own flags play no part.
void run_workers(World& world);

}  // namespace moraine
