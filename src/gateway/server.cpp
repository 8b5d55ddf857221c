#include "gateway/server.hpp"

#include <microhttpd.h>
#include <netdb.h>

#include <cstdio>

#include "connector/letter.hpp"

namespace syncline::gateway {
namespace {

constexpr size_t kMostHeldBytes = size_t{256} << 20U;
constexpr unsigned kMostConnections = 512;
constexpr unsigned kIdleSeconds = 30;
constexpr Duration kLongestUpload = 5min;

std::map<std::string, std::string> values_of(MHD_Connection* connection, MHD_ValueKind kind) {
  std::map<std::string, std::string> values;
  MHD_get_connection_values(
      connection, kind,
      [](void* to, MHD_ValueKind, const char* name, const char* value) noexcept {
        try {
          static_cast<decltype(values)*>(to)->emplace(lower(name), value == nullptr ? "" : value);
          return MHD_YES;
        } catch (...) {
          return MHD_NO;
        }
      },
      &values);
  return values;
}

MHD_Result send(MHD_Connection* connection, Answer answer) {
  const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
      MHD_create_response_from_buffer(answer.body.size(), answer.body.data(), MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!response) return MHD_NO;
  MHD_add_response_header(response.get(), "Content-Type", answer.content_type.c_str());
  if (answer.status == 401) MHD_add_response_header(response.get(), "WWW-Authenticate", "Bearer");
  if (answer.status == 405) MHD_add_response_header(response.get(), "Allow", "POST");
  if (answer.status == 503) MHD_add_response_header(response.get(), "Retry-After", "1");
  return MHD_queue_response(connection, answer.status, response.get());
}

}  // namespace

// One request, from its headers to its answer.
class Server::Exchange {
 public:
  Exchange(Server& server, MHD_Connection* connection, const char* path)
      : server_(server),
        request_{path, values_of(connection, MHD_HEADER_KIND), values_of(connection, MHD_GET_ARGUMENT_KIND)} {
  }
  ~Exchange() { server_.held_bytes_ -= request_.body.size(); }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  // What can be said before the body is read.
  std::optional<Answer> at_once(const std::string& method) {
    if (request_.path == "/health" && (method == "GET" || method == "HEAD")) return std::nullopt;
    is_message_ = true;
    if (method != "POST") return intake_.refuse(405, "messages are sent with POST");
    if (lower(request_.headers["content-encoding"]) != "identity" &&
        !request_.headers["content-encoding"].empty())
      return intake_.refuse(415, "the body must not be compressed");
    if (strtoull(request_.headers["content-length"].c_str(), nullptr, 10) > kMaxBodyBytes) return too_large();
    return std::nullopt;
  }

  // False if the connection is to be cut. No answer can be sent in mid-body, so a refused one is read on for
  // a while.
  bool take(std::string_view bytes) {
    if ((received_ += bytes.size()) > kMaxBodyBytes)
      refusal_ = too_large();
    else if (server_.held_bytes_ > kMostHeldBytes)
      refusal_ = intake_.refuse(503, "the gateway is busy");
    if (!refusal_) {
      request_.body += bytes;
      server_.held_bytes_ += bytes.size();
    }
    return received_ < 4 * kMaxBodyBytes && now() < started_ + kLongestUpload;
  }

  Answer finish() {
    if (refusal_) return *refusal_;
    try {
      Database::Lease lease(server_.database_);  // before the parsing, whose memory it bounds too
      if (is_message_) return intake_.accept(lease.receive(intake_.read(), request_.body));
      lease.check();
      return {200, "application/json", R"({"status":"ok"})"};
    } catch (const Error& error) {
      Answer answer = intake_.refuse(error);
      if (answer.status >= 500)
        std::fprintf(stderr, "syncline-gateway: %u: %s\n", answer.status,
                     dump(Json(error.summary())).c_str());
      return answer;
    }
  }

 private:
  Answer too_large() const { return intake_.refuse(413, "the body is over 16 MB"); }

  Server& server_;
  Incoming request_;
  Intake intake_{request_};
  const Time started_ = now();
  bool is_message_ = false;
  size_t received_ = 0;
  std::optional<Answer> refusal_;
};

Server::Server(Listener listener, Database& database) : listener_(std::move(listener)), database_(database) {
  const addrinfo wanted{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int failure = getaddrinfo(listener_.host.c_str(), listener_.port.c_str(), &wanted, &found);
      failure != 0)
    throw std::runtime_error("cannot listen on " + listener_.host + " port " + listener_.port + ": " +
                             gai_strerror(failure));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(found, freeaddrinfo);

  const MHD_AccessHandlerCallback serve = [](void* self, MHD_Connection* connection, const char* path,
                                             const char* method, const char*, const char* bytes,
                                             size_t* length, void** state) noexcept {
    try {
      auto* exchange = static_cast<Exchange*>(*state);
      if (exchange == nullptr) {
        *state = exchange = new Exchange(*static_cast<Server*>(self), connection, path);
        std::optional<Answer> answer = exchange->at_once(method);
        return answer ? send(connection, std::move(*answer)) : MHD_YES;
      }
      if (*length == 0) return send(connection, exchange->finish());
      return exchange->take({bytes, std::exchange(*length, 0)}) ? MHD_YES : MHD_NO;
    } catch (...) {
      return MHD_NO;
    }
  };
  const MHD_RequestCompletedCallback forget = [](void*, MHD_Connection*, void** state,
                                                 MHD_RequestTerminationCode) {
    delete static_cast<Exchange*>(std::exchange(*state, nullptr));
  };
  const bool tls = !listener_.certificate.empty();
  const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                         MHD_USE_ERROR_LOG | (address->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0) |
                         (tls ? MHD_USE_TLS : 0);
  daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, serve, this, MHD_OPTION_SOCK_ADDR, address->ai_addr,
                             MHD_OPTION_NOTIFY_COMPLETED, forget, nullptr, MHD_OPTION_CONNECTION_LIMIT,
                             kMostConnections, MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
                             tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, listener_.certificate.c_str(),
                             MHD_OPTION_HTTPS_MEM_KEY, listener_.key.c_str(), MHD_OPTION_HTTPS_PRIORITIES,
                             "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1", MHD_OPTION_END);
  if (daemon_ == nullptr)
    throw std::runtime_error("cannot listen on " + listener_.host + " port " + listener_.port);
}

Server::~Server() { MHD_stop_daemon(daemon_); }

int Server::port() const { return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port; }

}  // namespace syncline::gateway
