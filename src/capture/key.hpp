// Keys as text. Equal values must have equal text, so only types for which that can be arranged are keys.
#pragma once

#include "pg/value.hpp"

namespace syncline {

inline constexpr size_t kMaxKeyBytes = 1000;

// The key of the one record that stands for every source row whose key is null, empty or too long.
inline const std::string kNoKey;

enum class KeyType { text, padded, integer, numeric, uuid, date };

std::optional<KeyType> key_type_of(pg::ObjectId type);
// Whether equality between the two types is equality of their texts.
bool comparable(KeyType a, KeyType b);
const char* sql_type(KeyType type);
// SQL for the canonical text of an expression of this type.
std::string sql_key_text(KeyType type, const std::string& expression);

// The record key for one value of each key column. Empty if no row can have it, as when a numeric column
// that is joined to an integer key holds 1.5.
std::optional<std::string> make_key(const std::vector<KeyType>& types, const Text* parts);
// The same for a key as a user types it.
std::string parse_key(const std::vector<KeyType>& types, const std::string& typed);
Names split_key(const std::string& key, size_t width);

// SQL that turns `width` text[] parameters into rows: unnest($1, $2) with columns c1, c2.
std::string sql_unnest(size_t width, const char* alias, bool with_ordinality = false);
// The parameters for it, from values laid end to end.
std::vector<pg::Value> by_column(const Texts& values, size_t width);

}  // namespace syncline
