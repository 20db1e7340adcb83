#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace moraine::testing {

struct HubRequest {
  std::string method;
  std::string path;
  std::string authorization;
  size_t range_start = 0;
  size_t range_size = std::string::npos;
};

struct HubReply {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  size_t sent_bytes = std::string::npos;  // of the body, before the connection is dropped
  bool stalls = false;                    // then keeps the connection open instead
  bool hangs_up = false;                  // without any reply
};

// Serves the model owner/name on loopback as the hub does: weights are redirected to a store on another port.
class FakeHub {
 public:
  using Fault = std::function<void(const HubRequest&, HubReply&)>;

  FakeHub();
  ~FakeHub();
  FakeHub(const FakeHub&) = delete;
  FakeHub& operator=(const FakeHub&) = delete;

  const std::string& endpoint() const { return hub_.url; }

  // Makes these the files of a new commit on main.
  void publish(std::map<std::string, std::string> files);
  std::string commit();
  std::string etag(const std::string& name);

  // Alters every reply from now on.
  void set_fault(Fault fault);

  // Those since the last call.
  std::vector<HubRequest> take_requests();

 private:
  struct Listener {
    int socket;
    std::string url;
  };

  static Listener listen_on_loopback();
  void serve(int listener);
  HubReply answer(const HubRequest& request) const;

  Listener hub_ = listen_on_loopback();
  Listener store_ = listen_on_loopback();
  std::mutex mutex_;
  std::map<std::string, std::string> files_;
  std::string commit_;
  Fault fault_;
  std::vector<HubRequest> requests_;
  std::jthread hub_thread_{[this] { serve(hub_.socket); }};
  std::jthread store_thread_{[this] { serve(store_.socket); }};
};

}  // namespace moraine::testing
