#include "server/page.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <array>

#include "base/sha256.h"

namespace moraine {
namespace {

// cmake/page.cmake makes one raw string of the files in server/page.
constexpr char kDocument[] =
#include "server/page.inc"
    ;
constexpr std::string_view kPage(kDocument, sizeof kDocument - 1);

// How a Content-Security-Policy names the page's one element of a kind.
std::string policy_source(std::string_view tag) {
  const std::string opening = fmt::format("<{}>", tag);
  const size_t begin = kPage.find(opening) + opening.size();
  const std::string_view text = kPage.substr(begin, kPage.find(fmt::format("</{}>", tag)) - begin);
  const Digest digest = Sha256().add(text).finish();
  std::array<char, 2 * sizeof digest> base64{};
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(base64.data()), digest.data(), digest.size());
  return fmt::format("'sha256-{}'", base64.data());
}

}  // namespace

std::string_view page_html() { return kPage; }

const HttpHeaders& page_headers() {
  // With trusted types required and none allowed, the browser itself refuses to read a string as markup.
  static const HttpHeaders headers = {
      {"Content-Security-Policy",
       fmt::format("default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; "
                   "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                   "require-trusted-types-for 'script'; trusted-types 'none'",
                   policy_source("script"), policy_source("style"))},
      {"Referrer-Policy", "no-referrer"},
      {"Cache-Control", "no-cache"}};
  return headers;
}

}  // namespace moraine
