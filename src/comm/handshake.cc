#include "comm/handshake.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>

#include "base/sha256.h"
#include "comm/cluster_node.h"

namespace moraine {
namespace {

struct Challenge {
  std::array<char, 16> protocol{"moraine ranks 1"};
  Digest nonce{};
};

// The side is signed too, so that nobody can pass off one end's proof as the other's.
enum class Side : char { caller, listener };

struct Nonces {
  Digest own;
  Digest other;
};

Nonces exchange_challenges(TcpStream& stream) {
  Challenge own;
  if (RAND_bytes(own.nonce.data(), own.nonce.size()) != 1) {
    throw Refusal("there are no random numbers to be had");
  }
  stream.send(own);
  const auto other = stream.receive<Challenge>();
  if (other.protocol != own.protocol) throw Refusal("it is not a rank of moraine");
  return {own.nonce, other.nonce};
}

Digest proof_of(Side side, const Nonces& nonces, std::string_view key) {
  const struct {
    Side side;
    Nonces nonces;
  } text{side, nonces};
  Digest proof{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), reinterpret_cast<const uint8_t*>(&text),
       sizeof(text), proof.data(), nullptr);
  return proof;
}

bool receives_proof(TcpStream& stream, Side side, const Nonces& nonces, std::string_view key) {
  const Digest expected = proof_of(side, {nonces.other, nonces.own}, key);
  return CRYPTO_memcmp(stream.receive<Digest>().data(), expected.data(), expected.size()) == 0;
}

Refusal other_key() { return Refusal("it has another {}", kClusterKeyVariable); }

}  // namespace

void greet_as_caller(TcpStream& stream, std::string_view key) {
  const Nonces nonces = exchange_challenges(stream);
  stream.send(proof_of(Side::caller, nonces, key));
  if (!receives_proof(stream, Side::listener, nonces, key)) throw other_key();
}

// A stranger gets no proof, against which it could try keys at its leisure.
void greet_caller(TcpStream& stream, std::string_view key) {
  const Nonces nonces = exchange_challenges(stream);
  const bool knows_key = receives_proof(stream, Side::caller, nonces, key);
  stream.send(knows_key ? proof_of(Side::listener, nonces, key) : Digest{});
  if (!knows_key) throw other_key();
}

}  // namespace moraine
