// Address rules are tested on the classifier alone: nothing here makes a connection.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "transport/curl.hpp"
#include "transport/http.hpp"
#include "transport/url.hpp"

namespace syncline {
namespace {

TEST(Url, ClassifiesAddresses) {
  for (const char* host :
       {"169.254.169.254", "169.254.0.1", "[fe80::1]", "[::ffff:169.254.1.1]", "[fd00:ec2::254]"})
    EXPECT_EQ(classify_host(host), AddressKind::link_local) << host;
  for (const char* host : {"127.0.0.1", "127.9.9.9", "[::1]", "LOCALHOST"})
    EXPECT_EQ(classify_host(host), AddressKind::loopback) << host;
  for (const char* host :
       {"10.0.0.1", "169.253.0.1", "127.0.0.1.example.com", "localhost.example.com", "[2001:db8::1]"})
    EXPECT_EQ(classify_host(host), AddressKind::ordinary) << host;
}

TEST(Url, ANameThatResolvesToALinkLocalAddressGetsNoSocket) {
  Curl curl;
  const auto socket_for = [&](const char* resolved) {
    const sockaddr_in target{.sin_family = AF_INET, .sin_addr = {inet_addr(resolved)}};
    curl_sockaddr address{AF_INET, SOCK_STREAM, 0, sizeof target};
    std::memcpy(&address.addr, &target, sizeof target);
    return Curl::on_socket(&curl, CURLSOCKTYPE_IPCXN, &address);
  };
  EXPECT_EQ(close(socket_for("127.0.0.1")), 0);
  EXPECT_EQ(socket_for("169.254.0.1"), CURL_SOCKET_BAD);
  EXPECT_EQ(curl.describe(CURLE_COULDNT_CONNECT), "connect: the host has a link-local address");
}

TEST(Url, RefusesWhatADestinationMayNotHave) {
  for (const char* url : {"", "example.com", "ftp://example.com/", "http://example.com/",
                          "https://u:p@example.com/", "https://a b/", "https://169.254.169.254/",
                          "https://2852039166/", "https://0xA9FEA9FE/", "https://example.com/\r\nX: y"})
    EXPECT_THROW(check_url(url, false), Error) << url;
  for (const char* url :
       {"https://example.com", "HTTPS://Example.com:8443/v1/", "http://127.0.0.1:1/", "http://[::1]/"})
    EXPECT_NO_THROW(check_url(url, false)) << url;
  EXPECT_NO_THROW(check_url("http://example.com/", true));
  EXPECT_THROW(check_url("http://169.254.169.254/", true), Error);
}

TEST(Url, BuildsPaths) {
  EXPECT_EQ(append_path("https://x/v1", "a/"), "https://x/v1/a/");
  EXPECT_EQ(append_path("https://x/?t=1", "a/?b=2"), "https://x/a/?b=2&t=1");
  EXPECT_EQ(append_path("https://x/hook?t=1", ""), "https://x/hook?t=1");
  EXPECT_EQ(encode_for_url("a/b?c#é"), "a%2Fb%3Fc%23%C3%A9");
  EXPECT_EQ(encode_for_url(".."), "%2E%2E");
}

TEST(Url, FollowsLinksOnlyOnTheSameHost) {
  EXPECT_EQ(follow_link("https://x/a/", "?page=2"), "https://x/a/?page=2");
  EXPECT_EQ(follow_link("https://x/a/", "http://X/a/?page=2"), "https://X/a/?page=2");
  for (const char* link : {"https://y/a/", "//y/", "https://x:444/", "https://x@y/"})
    EXPECT_EQ(follow_link("https://x/a/", link), "") << link;
}

TEST(Http, FindsTheLastHeaderOfAName) {
  Response response;
  for (const auto& [name, value] : {std::pair{"Rate", "1"}, {"RATE", "2:3"}, {"Rate-Reset", "4"}, {"", "5"}})
    response.add_header(name, value);
  EXPECT_EQ(response.header("rate"), "2:3");
  EXPECT_EQ(response.header("rate-reset"), "4");
  for (const char* absent : {"reset", "rat", ""}) EXPECT_EQ(response.header(absent), "");
}

TEST(Http, ReadsRetryAfter) {
  const auto wait = [](const char* header) {
    return retry_after({.headers = "\nretry-after:" + std::string(header), .ended = Time(784111770s)});
  };
  EXPECT_EQ(wait("120"), 120s);
  EXPECT_EQ(wait("1.5"), 1500ms);
  EXPECT_EQ(wait("Sun, 06 Nov 1994 08:49:37 GMT"), 7s);
  EXPECT_EQ(wait("-5"), 0s);
  EXPECT_EQ(wait("99999999999999999999"), 24h);
  EXPECT_EQ(wait("soon"), std::nullopt);
}

}  // namespace
}  // namespace syncline
