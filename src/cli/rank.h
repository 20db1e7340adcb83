#pragma once

#include "platform/layout.h"

namespace moraine::cli {

// Whether a launcher started this process as a rank other than the front. Every rank then has the same
// command line, but only the front acts on it: the others call follow_front().
bool is_follower(const Layout& layout);

void follow_front();

}  // namespace moraine::cli
