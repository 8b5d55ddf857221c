// Row-at-a-time access to the extension's own tables. They grow from empty to millions of rows between two
// runs of ANALYZE, so no plan made for them stays good; naming the index needs no plan, and is faster too.
#pragma once

#include <functional>
#include <memory>

#include "pg/value.hpp"

struct HeapTupleData;

namespace syncline::pg {

// A row as stored, valid until its transaction ends. Default-constructed, it is one not yet inserted.
struct Stored {
  HeapTupleData* tuple = nullptr;
  Row row;
};

// A struct that lists its columns with columns(), filled from a row.
template <class T>
T from_row(const Row& row) {
  T result;
  result.columns([&](auto&... columns) { unpack(row, columns...); });
  return result;
}

class Table {
 public:
  // The worker remembers where it has seen rows under the `hinted` indexes, whose keys must be unique.
  explicit Table(const char* name, std::initializer_list<const char*> hinted = {});
  // Closes the table, unless an exception is on its way to the rollback that will.
  ~Table() noexcept(false);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  // How the last of the values is compared. With `before`, rows come in reverse order.
  enum class Last { equal, from, after, before };

  // The rows whose leading index columns equal `values`, in index order, as committed by now.
  std::vector<Stored> find(const char* index, const Row& values, size_t limit, Last last = Last::equal);
  // The row that has this key.
  std::optional<Stored> get(const char* index, const Row& key);
  // The rows that equal all of `values` but the last and come after that, until `visit` returns false.
  using Columns = std::function<Value(int)>;
  void scan_after(const char* index, const Row& values, const std::function<bool(const Columns&)>& visit);
  void insert(Row row) {
    Stored stored;
    save(stored, std::move(row));
  }
  // Inserts or updates. The caller holds whatever lock keeps other writers off the row.
  void save(Stored& stored, Row row);
  void remove(Stored& stored);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace syncline::pg
