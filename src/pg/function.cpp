#include "pg/function.hpp"

#include "pg/datum.hpp"
#include "pg/transaction.hpp"

namespace syncline::pg::detail {
namespace {

static_assert(sizeof(Datum) == sizeof(uintptr_t) && sizeof(CallConvention) == sizeof(Pg_finfo_record));

constexpr size_t kLargestArgument = size_t{64} << 20U;
constexpr std::array<Oid, 6> kTextTypes{TEXTOID, VARCHAROID, BYTEAOID, JSONOID, JSONBOID, XMLOID};

Row arguments_of(FunctionCallInfo fcinfo, Oid& result_type) {
  Oid* types = nullptr;
  int count = 0;
  result_type = pg::call([&] { return get_func_signature(fcinfo->flinfo->fn_oid, &types, &count); });
  Row arguments;
  arguments.reserve(count);
  for (int i = 0; i < count; ++i) {
    const Oid type = IsPolymorphicType(types[i]) ? get_fn_expr_argtype(fcinfo->flinfo, i) : types[i];
    const bool is_text = contains(kTextTypes, type);
    // Before it is copied. The exact limits come later, and are on its size as UTF-8 text.
    if (is_text && !PG_ARGISNULL(i) &&
        pg::call([&] { return toast_raw_datum_size(PG_GETARG_DATUM(i)); }) > kLargestArgument)
      throw Error(sqlstate::kLimitExceeded, "a value is over 16 MB");
    arguments.push_back(to_value(PG_GETARG_DATUM(i), PG_ARGISNULL(i), type));
  }
  return arguments;
}

}  // namespace

uintptr_t invoke(FunctionCallInfo fcinfo, Value (*body)(const Row&)) {
  return pg::entry([&] {
    Oid type = InvalidOid;
    const Value result = body(arguments_of(fcinfo, type));
    fcinfo->isnull = result.is_null() && type != VOIDOID;
    return to_datum(result, type);
  });
}

uintptr_t invoke(FunctionCallInfo fcinfo, void (*body)(const Row&, const Emit&)) {
  pg::entry([&] {
    pg::call([&] { InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC); });
    const auto* set = reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo);
    const int width = set->setDesc->natts;
    std::vector<Datum> datums(width);
    const auto nulls = std::make_unique<bool[]>(width);
    Oid type = InvalidOid;
    body(arguments_of(fcinfo, type), [&](const Row& row) {
      with_scratch_memory([&] {
        for (int i = 0; i < width; ++i) {
          nulls[i] = row.at(i).is_null();
          datums[i] = to_datum(row[i], TupleDescAttr(set->setDesc, i)->atttypid);
        }
        pg::call([&] { tuplestore_putvalues(set->setResult, set->setDesc, datums.data(), nulls.get()); });
      });
    });
  });
  return 0;
}

}  // namespace syncline::pg::detail
