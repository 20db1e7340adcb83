#include "fake_hub.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <openssl/sha.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <sstream>
#include <utility>

#include "base/error.h"

namespace moraine::testing {
namespace {

template <size_t Bytes>
std::string hex_digest(unsigned char* (*hash)(const unsigned char*, size_t, unsigned char*),
                       const std::string& data) {
  std::array<unsigned char, Bytes> digest{};
  hash(reinterpret_cast<const unsigned char*>(data.data()), data.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

bool is_large(const std::string& name) { return name.ends_with(".safetensors"); }

std::string etag_of(const std::string& name, const std::string& contents) {
  if (is_large(name)) return hex_digest<32>(SHA256, contents);
  return hex_digest<20>(SHA1, "blob " + std::to_string(contents.size()) + '\0' + contents);
}

HubRequest receive(int connection) {
  std::string text;
  for (char c = 0; !text.ends_with("\r\n\r\n") && recv(connection, &c, 1, 0) == 1;) text += c;
  std::istringstream lines(text);
  HubRequest request;
  lines >> request.method >> request.path;
  for (std::string line; std::getline(lines, line, '\r');) {
    if (line.starts_with("\nAuthorization: ")) request.authorization = line.substr(line.find(' ') + 1);
    if (!line.starts_with("\nRange: ")) continue;
    request.range_start = std::stoul(line.substr(line.find('=') + 1));
    if (!line.ends_with('-')) {
      request.range_size = std::stoul(line.substr(line.find('-') + 1)) + 1 - request.range_start;
    }
  }
  return request;
}

void transmit(int connection, const HubRequest& request, const HubReply& reply) {
  if (reply.hangs_up) return;
  std::string text = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status,
                                 reply.body.size());
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  text += "\r\n";
  if (request.method == "GET") text += reply.body.substr(0, reply.sent_bytes);
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  if (reply.stalls) receive(connection);  // returns when the client gives up
}

}  // namespace

FakeHub::FakeHub() { setenv("no_proxy", "127.0.0.1", 1); }

FakeHub::~FakeHub() {
  for (const int listener : {hub_.socket, store_.socket}) shutdown(listener, SHUT_RDWR);
}

FakeHub::Listener FakeHub::listen_on_loopback() {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(listener, generic, size) != 0 || listen(listener, 8) != 0 ||
      getsockname(listener, generic, &size) != 0) {
    throw Error("cannot listen on loopback: {}", errno_text());
  }
  return {listener, fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port))};
}

void FakeHub::serve(int listener) {
  for (int connection = 0; (connection = accept(listener, nullptr, nullptr)) >= 0; close(connection)) {
    const HubRequest request = receive(connection);
    std::unique_lock lock(mutex_);
    requests_.push_back(request);
    HubReply reply = answer(request);
    if (fault_) fault_(request, reply);
    lock.unlock();
    transmit(connection, request, reply);
  }
  close(listener);
}

HubReply FakeHub::answer(const HubRequest& request) const {
  const std::string revisions = "/api/models/owner/name/revision/";
  if (request.path == revisions + "main" || request.path == revisions + commit_) {
    std::vector<std::string> siblings;
    siblings.reserve(files_.size());
    for (const auto& [name, contents] : files_) siblings.push_back(R"({"rfilename": ")" + name + "\"}");
    return {.body = fmt::format(R"({{"sha": "{}", "siblings": [{}]}})", commit_, fmt::join(siblings, ","))};
  }
  if (request.path.starts_with(revisions)) return {404, {{"X-Error-Code", "RevisionNotFound"}}};

  for (const auto& [name, contents] : files_) {
    const bool asks_hub = request.path == fmt::format("/owner/name/resolve/{}/{}", commit_, name);
    if (!asks_hub && request.path != "/store/" + name) continue;
    const std::string etag = '"' + etag_of(name, contents) + '"';
    if (asks_hub && is_large(name)) {
      return {302,
              {{"Location", store_.url + "/store/" + name},
               {"X-Linked-ETag", etag},
               {"X-Linked-Size", std::to_string(contents.size())}},
              "Found. Redirecting"};
    }
    return {request.range_start > 0 || request.range_size != std::string::npos ? 206 : 200,
            {{"ETag", asks_hub ? "W/" + etag : "\"the-stores-own\""}},
            contents.substr(request.range_start, request.range_size)};
  }
  return {401, {{"X-Error-Message", "Invalid username or password."}}, "an error page"};
}

void FakeHub::publish(std::map<std::string, std::string> files) {
  const std::scoped_lock lock(mutex_);
  files_ = std::move(files);
  commit_ = hex_digest<20>(SHA1, commit_);
}

std::string FakeHub::commit() {
  const std::scoped_lock lock(mutex_);
  return commit_;
}

std::string FakeHub::etag(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return etag_of(name, files_.at(name));
}

void FakeHub::set_fault(Fault fault) {
  const std::scoped_lock lock(mutex_);
  fault_ = std::move(fault);
}

std::vector<HubRequest> FakeHub::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

}  // namespace moraine::testing
