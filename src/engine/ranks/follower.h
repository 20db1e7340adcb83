#pragma once

#include "comm/world.h"

namespace moraine {

// The life of any rank but the front: carries out orders until it is dismissed. Its own flags play no part.
void follow_orders(World& world);

}  // namespace moraine
