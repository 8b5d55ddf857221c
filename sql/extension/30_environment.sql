-- Which environment this database is, decided at each use, so that a copy needs no script to be safe.

CREATE VIEW syncline._here AS
SELECT home, coalesce(e.explicit, false) AS explicit, e.production_name, e.production_identity,
       CASE WHEN e.environment IS NULL THEN 'unset'
            WHEN (e.name, e.identity) = (current_database(), home) THEN e.environment
            WHEN e.production_name = current_database() OR e.production_identity = home THEN 'unconfirmed'
            ELSE 'test' END AS environment
FROM syncline._identity() home LEFT JOIN syncline.environment e ON true;

-- Where each destination's calls go here. With a reason, no record is sent; with a null url, not even a check.
CREATE VIEW syncline._endpoint AS
SELECT d.id AS destination_id, h.environment, why.reason,
       CASE WHEN why.reason IS NOT NULL AND (h.environment, d.test_url IS NULL) <> ('unset', true) THEN NULL
            WHEN h.environment = 'test' THEN d.test_url ELSE d.url END AS url,
       CASE WHEN h.environment = 'test' THEN d.test_secret_name ELSE d.secret_name END AS secret_name,
       -- A test pair that leads to production's own account is a mistake, whatever its URL and secret look like.
       (SELECT t.tenant FROM syncline.destination_state t WHERE (t.destination_id, t.environment, h.environment) = (d.id, 'production', 'test')
          AND lower(substring(d.url FROM '//[^/?#]*')) = lower(substring(d.test_url FROM '//[^/?#]*'))) AS forbidden_tenant
FROM syncline.destination d, syncline._here h, LATERAL (SELECT CASE
  WHEN h.environment = 'unconfirmed' THEN format(
    'this may be a copy of production: it has production''s %s but not its %s. '
    'Say which it is with syncline.set_environment(''production'') or (''test'').',
    VARIADIC CASE WHEN h.production_name = current_database() THEN '{name, identity}' ELSE '{identity, name}' END::text[])
  WHEN d.test_url IS NOT NULL AND NOT h.explicit THEN
    'the destination has a test URL, and nobody has said what this database is. '
    'Call syncline.set_environment(''production'') or (''test'').'
  WHEN h.environment = 'unset' THEN
    'nobody has said what this database is. Start a sync, or call syncline.set_environment().'
  WHEN h.environment = 'test' AND d.test_url IS NULL THEN
    'this is a test database, and the destination has no test URL. Give it one with alter_destination, '
    'or call syncline.set_environment(''production'') if production has moved here.'
  END) why(reason);

CREATE FUNCTION syncline._declare(environment text, explicit boolean) RETURNS void LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO syncline.environment AS e
  SELECT true, _declare.environment, _declare.explicit, current_database(), syncline._identity(),
         CASE WHEN _declare.environment = 'production' THEN current_database() END,
         CASE WHEN _declare.environment = 'production' THEN syncline._identity() END
  ON CONFLICT (only_row) DO UPDATE
  SET environment = excluded.environment, explicit = excluded.explicit OR e.explicit, name = excluded.name,
      identity = excluded.identity, production_name = coalesce(excluded.production_name, e.production_name),
      production_identity = coalesce(excluded.production_identity, e.production_identity);
END;

-- Called by whatever is about to send for the first time, or again.
CREATE FUNCTION syncline._begin_sending(the_destination int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  blocked text;
BEGIN
  IF (SELECT environment FROM syncline._here) = 'unset' AND (SELECT test_url IS NULL FROM syncline.destination WHERE id = the_destination) THEN
    PERFORM syncline._declare('production', explicit => false);
  END IF;
  SELECT reason INTO blocked FROM syncline._endpoint WHERE destination_id = the_destination;
  IF blocked IS NOT NULL THEN
    RAISE NOTICE 'nothing is sent yet: %', blocked;
  END IF;
END $$;

-- A sync or queue goes on only with the vendor account that it was started for.
CREATE FUNCTION syncline._goes_on(home text, was syncline._here, wanted text, has_run boolean) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN wanted IS NOT DISTINCT FROM CASE
  WHEN home <> (was).home THEN CASE WHEN home = (was).production_identity THEN 'production' END
  WHEN (was).environment = 'unset' OR NOT (was).explicit AND NOT has_run THEN wanted
  WHEN (was).environment = 'unconfirmed' THEN 'production'
  ELSE (was).environment END;

CREATE FUNCTION syncline.set_environment(environment text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  wanted text := lower(btrim(environment));
  was syncline._here;
  stopped text;
BEGIN
  PERFORM syncline._caller(), syncline._require_one_of(coalesce(wanted, ''), 'environment', '{production, test}');
  PERFORM syncline._lock(id) FROM (SELECT id FROM syncline.sync ORDER BY id) s;
  SELECT * INTO was FROM syncline._here;

  PERFORM syncline._lock(id, 'queue') FROM (SELECT id FROM syncline.queue ORDER BY id) q;
  WITH syncs AS (
    UPDATE syncline.sync s SET running = false WHERE running AND NOT syncline._goes_on(s.home, was, wanted,
      EXISTS (SELECT FROM syncline.sync_state t WHERE t.sync_id = s.id AND t.environment IS NOT NULL)) RETURNING name
  ), queues AS (
    UPDATE syncline.queue q SET paused = true WHERE NOT q.paused AND NOT syncline._goes_on(q.home, was, wanted,
      EXISTS (SELECT FROM syncline.message WHERE queue_id = q.id)) RETURNING name)
  SELECT string_agg(name, ', ' ORDER BY name) INTO stopped FROM (TABLE syncs UNION ALL TABLE queues) x;
  UPDATE syncline.queue SET home = was.home;
  UPDATE syncline.sync SET home = was.home, revision = revision + 1;
  PERFORM syncline._declare(wanted, true);
  IF stopped IS NOT NULL THEN
    RAISE NOTICE 'paused, having been started elsewhere: %', stopped USING HINT = 'Start or resume those that should run here.';
  END IF;
END $$;
COMMENT ON FUNCTION syncline.set_environment IS 'Says whether this database is ''production'' or ''test'', after a copy, restore or move.';
