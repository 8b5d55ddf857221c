// The baseline for delivery: POSTs as fast as libcurl can with 64 handles. Usage: bare_loop URL CALLS
// [HEADER]
#include <curl/curl.h>

#include <string>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const long calls = std::stol(argv[2]);
  const char* body =
      R"({"data":{"id":123456,"name":"Name123456","n":1},"timestamp":"2027-01-02T03:04:05.678901Z","type":"s.updated"})";
  curl_global_init(CURL_GLOBAL_DEFAULT);
  CURLM* multi = curl_multi_init();
  curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/json");
  if (argc > 3) curl_slist_append(headers, argv[3]);
  long started = 0;
  for (; started < 64; ++started) {
    CURL* handle = curl_easy_init();
    curl_easy_setopt(handle, CURLOPT_URL, argv[1]);
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl_multi_add_handle(multi, handle);
  }
  for (long finished = 0; finished < calls;) {
    int left = 0;
    curl_multi_poll(multi, nullptr, 0, 100, nullptr);
    curl_multi_perform(multi, &left);
    while (const CURLMsg* message = curl_multi_info_read(multi, &left)) {
      if (message->data.result != CURLE_OK) return 1;
      CURL* handle = message->easy_handle;
      curl_multi_remove_handle(multi, handle);
      ++finished;
      if (started++ < calls) curl_multi_add_handle(multi, handle);
    }
  }
}
