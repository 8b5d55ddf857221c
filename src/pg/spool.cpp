#include "pg/spool.hpp"

#include "base/lines.hpp"
#include "pg/datum.hpp"

namespace syncline::pg {
namespace {

void close_file(BufFile* file) noexcept {
  try {
    call([&] { BufFileClose(file); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): only the last flush can fail, and nobody will read it
  }
}

}  // namespace

Spool::Spool() {
  MemoryContext context = MemoryContextSwitchTo(TopMemoryContext);
  BufFile* file = call([] { return BufFileCreateTemp(true); });
  MemoryContextSwitchTo(context);
  file_.reset(file, close_file);
}

void Spool::put(const void* bytes, size_t length) {
  call([&] { BufFileWrite(file_.get(), const_cast<void*>(bytes), length); });
}

bool Spool::get(void* bytes, size_t length) {
  return call([&] { return BufFileRead(file_.get(), bytes, length); }) == length;
}

void Spool::write(const Texts& row) {
  std::string bytes;
  pack(row, bytes);
  const size_t length = bytes.size();
  put(&length, sizeof length);
  put(bytes.data(), length);
}

void Spool::rewind() {
  if (call([&] { return BufFileSeek(file_.get(), 0, 0, SEEK_SET); }) != 0)
    throw Error(sqlstate::kInternal, "could not rewind a temporary file");
}

std::optional<Texts> Spool::read() {
  size_t length = 0;
  if (!get(&length, sizeof length)) return std::nullopt;
  std::string bytes(length, '\0');
  if (!get(bytes.data(), length)) throw Error(sqlstate::kInternal, "a temporary file ended early");
  std::string_view rest = bytes;
  return unpack_line(rest);
}

}  // namespace syncline::pg
