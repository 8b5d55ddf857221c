// Preloaded into a test server: no name under .invalid reaches a DNS server. absent.invalid does not exist,
// and a lookup of any other hangs.
#include <dlfcn.h>
#include <netdb.h>
#include <unistd.h>

#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** found) {
  if (name == nullptr || !std::string_view(name).ends_with(".invalid"))
    return reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"))(name, service, hints,
                                                                                     found);
  if (std::string_view(name) == "absent.invalid") return EAI_NONAME;
  usleep(60'000'000);
  return EAI_AGAIN;
}
