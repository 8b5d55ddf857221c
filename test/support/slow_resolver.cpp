// Preloaded into a test server: a lookup of any name under .invalid hangs, and asks no DNS server.
#include <dlfcn.h>
#include <netdb.h>
#include <unistd.h>

#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** found) {
  if (name == nullptr || !std::string_view(name).ends_with(".invalid"))
    return reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"))(name, service, hints,
                                                                                     found);
  usleep(60'000'000);
  return EAI_AGAIN;
}
