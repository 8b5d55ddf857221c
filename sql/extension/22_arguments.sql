-- Checking and completing what callers give.

CREATE FUNCTION syncline._require(value anyelement, argument text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF value IS NULL OR btrim(value::text) = '' THEN
    RAISE '% must not be null or empty', argument USING ERRCODE = 'null_value_not_allowed',
      HINT = format('Give %s => ...', argument);
  END IF;
END $$;

CREATE FUNCTION syncline._require_one_of(value text, argument text, choices text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF value <> ALL (choices) THEN
    RAISE '% cannot be "%"', argument, value USING ERRCODE = 'invalid_parameter_value',
      HINT = format('It must be one of %s.', array_to_string(choices, ', '));
  END IF;
END $$;

CREATE FUNCTION syncline._require_positive(value interval, argument text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF value <= '0' THEN
    RAISE '% cannot be %', argument, value USING ERRCODE = 'invalid_parameter_value', HINT = 'It must be a positive interval.';
  END IF;
END $$;

-- Column names as the source spells them. One typed in another letter case is taken if only one column fits.
CREATE FUNCTION syncline._column_names(source regclass, names text[]) RETURNS text[] LANGUAGE sql STABLE STRICT
RETURN ARRAY(
  SELECT spelt FROM unnest(names) WITH ORDINALITY n(name, position), LATERAL (
    SELECT CASE WHEN count(*) = 1 AND NOT bool_or(attname = n.name) THEN min(attname::text) ELSE coalesce(n.name, '') END
    FROM pg_attribute WHERE attrelid = source AND attnum > 0 AND lower(attname::text) = lower(btrim(n.name))) a(spelt)
  GROUP BY spelt ORDER BY min(position));

CREATE FUNCTION syncline._all_columns(source regclass) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = source AND attnum > 0 AND NOT attisdropped ORDER BY attnum);

CREATE FUNCTION syncline._index_columns(index pg_index) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT attname::text FROM generate_series(0, (index).indnkeyatts - 1) n
  JOIN pg_attribute ON attrelid = (index).indrelid AND attnum = (index).indkey[n] ORDER BY n);

CREATE FUNCTION syncline._primary_key(source regclass) RETURNS text[] LANGUAGE sql STABLE
RETURN (SELECT syncline._index_columns(i) FROM pg_index i WHERE indrelid = source AND indisprimary);
