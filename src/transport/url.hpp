#pragma once

#include <string>
#include <string_view>

struct sockaddr;

namespace syncline {

enum class AddressKind { ordinary, loopback, link_local };

// Link-local addresses, and the cloud metadata services that answer on or beside them, are never called.
AddressKind classify_address(const sockaddr* address);
AddressKind classify_host(const std::string& host);

// Throws unless a destination may have this URL.
void check_url(const std::string& url, bool allow_http);
// The same for a directory, here or over SFTP.
void check_directory_url(const std::string& url);
// Decoded.
std::string url_path(const std::string& url);
std::string url_user(const std::string& url);
// The URL's host and port as a known_hosts file spells them.
std::string host_pattern(const std::string& url);
std::string encode_for_url(std::string_view text);
std::string decode_from_url(const std::string& text);
// `path` under `base`; an empty path means the URL as given.
std::string append_path(const std::string& base, const std::string& path);
// Resolves a link that a vendor sent. Empty if it leads to another host or port, where the secret must not
// go.
std::string follow_link(const std::string& base, const std::string& link);

}  // namespace syncline
