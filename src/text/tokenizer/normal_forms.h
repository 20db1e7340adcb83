#pragma once

#include <string>

// Unicode's normalisation forms as of Unicode 9, as in the tokenizers library: newer characters stay as they
// are.
namespace moraine::tokenization {

void to_nfc(std::string& text);
void to_nfd(std::string& text);
void to_nfkd(std::string& text);

}  // namespace moraine::tokenization
