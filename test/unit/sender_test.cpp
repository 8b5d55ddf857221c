// The sender's threads against a server on loopback. `make sanitize` also runs this under ThreadSanitizer.
#include "transport/sender.hpp"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <set>
#include <thread>

namespace syncline {
namespace {

// Answers each request with 204, and closes. It never reads a request's body, so they have none.
class Server {
 public:
  Server() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    EXPECT_EQ(bind(socket_, generic, length) | listen(socket_, 128) | getsockname(socket_, generic, &length),
              0);
    url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)) + "/";
    thread_ = std::thread([this] {
      for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
        std::array<char, 4096> request{};
        constexpr std::string_view kAnswer = "HTTP/1.1 204 -\r\nConnection: close\r\n\r\n";
        if (read(client, request.data(), request.size()) > 0)
          send(client, kAnswer.data(), kAnswer.size(), MSG_NOSIGNAL);
      }
    });
  }
  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  std::string url;

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  std::thread thread_;
};

TEST(Sender, AnswersEachCallAndUploadOnceAndStopsWithSomeInFlight) {
  const Server server;
  std::string directory = testing::TempDir() + "syncline-XXXXXX";
  ASSERT_NE(mkdtemp(directory.data()), nullptr);
  const auto request = [&](uint64_t id) {
    if (id % 20 != 0) return Request{"GET", server.url};
    const File content = own_file(std::tmpfile(), "tmpfile");
    write_all(content, "bytes", "write");
    return Request{.url = "file://" + directory + "/", .file = FileUpload{std::to_string(id), content, 0600}};
  };
  std::set<uint64_t> answered;
  {
    Sender sender(16);
    for (uint64_t next = 0; answered.size() < 400;) {
      for (; next < answered.size() + 16; ++next) sender.submit({{next, request(next)}});
      sender.recall();  // which none of these is subject to
      pollfd ready{sender.descriptor(), POLLIN};
      ASSERT_EQ(poll(&ready, 1, 10'000), 1);
      for (const auto& [id, response] : sender.collect()) {
        EXPECT_EQ(response.status, id % 20 == 0 ? 200 : 204) << response.error;
        EXPECT_TRUE(answered.insert(id).second);
      }
    }
  }
  EXPECT_EQ(std::filesystem::file_size(directory + "/0"), 5U);
  std::filesystem::remove_all(directory);
}

}  // namespace
}  // namespace syncline
