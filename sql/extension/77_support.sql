-- Looking into one record or destination, and putting it right.

CREATE FUNCTION syncline.plan(name text) RETURNS TABLE (key text, action text, changes jsonb)
LANGUAGE sql SECURITY DEFINER
BEGIN ATOMIC
  SELECT nullif(p.key, ''), p.action, p.changes FROM syncline._plan((syncline._sync(name, 'see')).id) p ORDER BY p.key COLLATE "C", p.action;
END;
COMMENT ON FUNCTION syncline.plan IS 'What the sync would create, update, remove and reject now, as this transaction sees the source. Sends nothing.';

CREATE FUNCTION syncline._shell_word(word text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN '''' || replace(word, '''', '''\''''') || '''';

CREATE FUNCTION syncline._curl(c syncline.call) RETURNS text LANGUAGE sql
RETURN concat_ws(' ', 'curl -X', (c).method, syncline._shell_word((c).url),
  (SELECT string_agg('-H ' || syncline._shell_word(header), ' ') FROM unnest(syncline._masked_headers((c).destination_id)) header),
  '--data-raw ' || syncline._shell_word((c).request));

CREATE FUNCTION syncline.show_request(name text, key text) RETURNS TABLE (method text, url text, headers text[], body text)
LANGUAGE sql SECURITY DEFINER
BEGIN ATOMIC
  SELECT r.* FROM syncline._sync(name, 'see') s, syncline._show_request(s.id, syncline._parse_key(s.id, key)) r;
END;
COMMENT ON FUNCTION syncline.show_request IS 'The request that would write this key now, with the secret masked. Sends nothing.';

CREATE FUNCTION syncline._describe_changes(changes jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT string_agg(format('%s: %s -> %s', key, value -> 'old', value -> 'new'), E'\n' ORDER BY key) FROM jsonb_each(changes));

CREATE FUNCTION syncline._next_for(s syncline.sync, r syncline.record, key text, differs boolean, rejected boolean) RETURNS text LANGUAGE sql
RETURN (
  SELECT CASE
    WHEN NOT (s).options -> 'only_keys' ? key THEN 'nothing: it is not in the sync''s only_keys'
    WHEN (r).stage = 4 THEN 'a call for it is in flight'
    WHEN (r).stage = 3 THEN format('the brake holds it (%s), until its row comes back or someone calls approve()', array_to_string((r).risks, ', '))
    WHEN ((r).stage IS NOT NULL OR differs) AND t.state IN ('paused', 'stalled') THEN concat_ws(': ', 'nothing while the sync is ' || t.state, t.reason)
    WHEN (r).stage = 1 AND syncline._writes_files((s).destination_id) OR (r).run = syncline._open_run((s).id) THEN 'it goes into the next export'
    WHEN (r).stage = 1 AND (r).attempts > 0 THEN format('attempt %s at %s, after: %s', (r).attempts + 1, date_trunc('second', (r).due_at), (r).last_error)
    WHEN (r).stage = 1 AND (r).marked_at IS NULL THEN format('%s at %s',
      CASE WHEN (r).resend THEN 'it is sent once more, in case a timed-out call landed late,' ELSE 'the vendor is asked again about its problem' END,
      date_trunc('second', (r).due_at))
    WHEN (r).stage = 1 THEN format('it is sent as %s work when the quota allows', CASE WHEN (r).bulk THEN 'bulk' ELSE 'live' END)
    WHEN (r).stage IS NOT NULL THEN 'it is about to be read'
    WHEN differs THEN 'nothing has marked it yet; a rescan or rule will, or resync() does at once'
    WHEN (r).problem_kinds IS NOT NULL OR rejected THEN 'nothing until its row changes, its cause goes away, or someone calls retry()'
    WHEN (r).key IS NULL THEN 'nothing: the source has no such key, and the sync has no record of it'
    WHEN NOT (r).present THEN 'nothing: it has left the source'
    ELSE 'nothing: the vendor has accepted what the source says' END
  FROM syncline._state(s) t);

CREATE FUNCTION syncline.trace(name text, key text, curl boolean DEFAULT false)
RETURNS TABLE (at timestamptz, event text, detail text) LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  s syncline.sync := syncline._sync(name, 'see');
  wanted text := syncline._parse_key(s.id, key);
  r syncline.record := (SELECT x FROM syncline.record x WHERE x.sync_id = s.id AND x.key = wanted
                          AND (x.checked_at IS NOT NULL OR (SELECT unread_too FROM syncline._visible(pg_get_userbyid(syncline._caller())) WHERE id = s.id)));
  differences text;
  problems text;
  unreadable text;
BEGIN
  -- What a copy inherited from production says nothing of this environment's vendor.
  IF EXISTS (SELECT FROM syncline.sync_state t, syncline._here h WHERE t.sync_id = s.id AND h.environment NOT IN (t.environment, 'unconfirmed')) THEN
    RETURN QUERY SELECT NULL::timestamptz, 'next', 'its record comes from another environment, and is forgotten when the sync is started here';
    RETURN;
  END IF;
  IF curl THEN
    RETURN QUERY SELECT c.at, 'curl', syncline._curl(c) FROM syncline.call c WHERE c.sync_id = s.id AND c.key = wanted ORDER BY c.at DESC LIMIT 1;
    RETURN;
  END IF;
  RETURN QUERY
    SELECT date_trunc('milliseconds', c.at), e.event, e.detail
    FROM (SELECT *, lag(cause) OVER w AS earlier_cause, lag(method = 'GET' OR error IS NOT NULL) OVER w AS follows_up
          FROM (SELECT * FROM syncline.call x WHERE x.sync_id = s.id AND x.key = wanted ORDER BY x.at DESC LIMIT 10) recent
          WINDOW w AS (ORDER BY recent.at)) c,
         LATERAL (VALUES (1, 'marked', CASE WHEN (c.follows_up AND c.cause = c.earlier_cause) IS NOT TRUE THEN 'by ' || c.cause END),
                         (2, 'differed', syncline._describe_changes(c.changes::jsonb)),
                         (3, 'request', concat_ws(E'\n', c.method || ' ' || c.url, c.request)),
                         (4, 'response', concat_ws(E'\n', coalesce('HTTP ' || c.status, c.error), c.response))) e(n, event, detail)
    WHERE e.detail IS NOT NULL ORDER BY c.at, e.n;

  BEGIN
    SELECT string_agg(concat_ws(E'\n', action, CASE WHEN action <> 'reject' THEN syncline._describe_changes(changes) END), E'\n') FILTER (WHERE action <> 'reject'),
           max((SELECT string_agg(p.key || ': ' || p.value, E'\n') FROM jsonb_each_text(changes) p)) FILTER (WHERE action = 'reject')
    INTO differences, problems FROM syncline._plan(s.id, wanted);
  EXCEPTION WHEN OTHERS THEN
    unreadable := SQLERRM;
  END;
  RETURN QUERY SELECT date_trunc('milliseconds', e.at), e.event, e.detail FROM (VALUES
    (r.marked_at, 'marked', CASE WHEN r.marked_at IS NOT NULL THEN 'by ' || r.cause END),
    (r.checked_at, 'checked', CASE WHEN r.marked_at IS NULL AND r.checked_at > coalesce(r.synced_at, '-infinity') THEN 'after ' || r.cause END),
    (r.checked_at, 'problem', coalesce((SELECT string_agg(kind || ': ' || words, E'\n') FROM unnest(r.problem_kinds, r.problem_details) p(kind, words)), problems)),
    (NULL, 'at vendor', r.notes::json ->> 'shown'),
    (clock_timestamp(), 'differs', differences),
    (clock_timestamp(), 'unreadable', unreadable),
    (NULL, 'next', syncline._next_for(s, r, wanted, differences IS NOT NULL, problems IS NOT NULL))) e(at, event, detail) WHERE e.detail IS NOT NULL;
END $$;
COMMENT ON FUNCTION syncline.trace IS 'One record''s story: what marked it, what differed, its recent calls, and what happens next. With curl, its last call as a command.';

CREATE FUNCTION syncline.retry(name text, key text DEFAULT NULL, kind text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  id int := (syncline._sync(name, CASE WHEN key IS NULL THEN 'use' ELSE 'see' END)).id;
  wanted text := CASE WHEN key IS NOT NULL THEN syncline._parse_key(id, key) END;
  keys text[] := ARRAY(SELECT r.key FROM syncline.record r WHERE r.sync_id = id AND r.problem_kinds IS NOT NULL
                       AND (wanted IS NULL OR r.key = wanted) AND (kind IS NULL OR lower(btrim(kind)) = ANY (r.problem_kinds)));
BEGIN
  PERFORM syncline._enqueue(id, keys, format('retry by %s', syncline._caller()::regrole), ask => 2, bulk => cardinality(keys) > 1);
  RETURN cardinality(keys);
END $$;
COMMENT ON FUNCTION syncline.retry IS 'Tries again one problem, those of one kind, or all. Returns how many.';

CREATE FUNCTION syncline.rekey(name text, old_key text, new_key text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  s syncline.sync := syncline._sync(name, 'see', lock => true);
  giver syncline.record;
  taker syncline.record;
BEGIN
  PERFORM syncline._require_read_committed();
  old_key := syncline._parse_key(s.id, old_key);
  new_key := syncline._parse_key(s.id, new_key);
  SELECT * INTO giver FROM syncline.record WHERE sync_id = s.id AND key = old_key;
  SELECT * INTO taker FROM syncline.record WHERE sync_id = s.id AND key = new_key;
  IF giver.remote_id IS NULL THEN
    RAISE 'key "%" has no record at the vendor', old_key USING ERRCODE = 'no_data_found', HINT = 'See syncline.trace().';
  ELSIF 4 IN (giver.stage, taker.stage) OR taker.uncertain THEN
    RAISE 'a call for one of these keys is under way' USING ERRCODE = 'object_in_use', HINT = 'Call syncline.wait(), then try again.';
  ELSIF taker.remote_id IS NOT NULL AND taker.problem_kinds[1] IS DISTINCT FROM 'deleted at the vendor' THEN
    RAISE 'key "%" already has a record at the vendor, %', new_key, taker.remote_id USING ERRCODE = 'duplicate_object',
      HINT = 'If the old key''s is the one to keep, delete the other there, and run the sync''s stale rule to notice it. Then try again.';
  ELSIF syncline._in_source(s.id, old_key) OR NOT syncline._in_source(s.id, new_key) THEN
    RAISE 'the source must have "%" and not "%"', new_key, old_key USING ERRCODE = 'object_not_in_prerequisite_state',
      HINT = 'Merge them there first. Doing that and rekey in one transaction avoids any call in between.';
  END IF;

  -- Uncertain, because the vendor still has the old key: the next write replaces it.
  PERFORM syncline._tally(r, -1) FROM syncline.record r WHERE sync_id = s.id AND key IN (old_key, new_key);
  DELETE FROM syncline.record WHERE sync_id = s.id AND key IN (old_key, new_key);
  INSERT INTO syncline.record (sync_id, key, stage, bulk, due_at, marked_at, cause, checked_at, remote_id, accepted, uncertain, notes,
                               holds, synced_at, doubt_until)
  VALUES (s.id, new_key, 0, false, clock_timestamp(), clock_timestamp(), format('rekey from %s by %s', old_key, syncline._caller()::regrole),
          clock_timestamp(), giver.remote_id, giver.accepted, true,
          (SELECT json_strip_nulls(json_build_object('kept', n -> 'kept', 'shown', n -> 'shown', 'read_at', (extract(epoch FROM clock_timestamp()) * 1e6)::int8)) FROM CAST(giver.notes AS json) n),
          giver.holds, giver.synced_at, giver.doubt_until)
  RETURNING * INTO taker;
  PERFORM syncline._tally(taker, 1), syncline._wake();
END $$;
COMMENT ON FUNCTION syncline.rekey IS 'Hands the vendor''s record, with its opt-out and history, to another key after an id change or merge.';

CREATE FUNCTION syncline.forget(name text, key text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  s syncline.sync := syncline._sync(name, 'see', lock => true);
  wanted text := syncline._parse_key(s.id, key);
  exported syncline.export_run;
BEGIN
  PERFORM syncline._require_read_committed();
  IF EXISTS (SELECT FROM syncline.record r WHERE r.sync_id = s.id AND r.key = wanted AND (r.marked_at IS NOT NULL OR r.run = syncline._open_run(s.id))) THEN
    RAISE 'key "%" still has work pending, which would make new history', wanted USING ERRCODE = 'object_in_use',
      HINT = 'Call syncline.wait(), or for a file sync export(), then try again.';
  END IF;
  -- A file cannot lose a row and stay the same file, so those that have the key can no longer be delivered again.
  FOR exported IN SELECT x.* FROM syncline.export_run x WHERE x.sync_id = s.id
                  AND EXISTS (SELECT FROM syncline.export_row e WHERE (e.sync_id, e.run, e.key) = (s.id, x.run, wanted)) LOOP
    IF exported.due_at IS NOT NULL THEN
      RAISE 'key "%" is in run %, which is not delivered yet', wanted, exported.run USING ERRCODE = 'object_in_use',
        HINT = 'Call syncline.wait(), then try again.';
    END IF;
    DELETE FROM syncline.export_row e WHERE (e.sync_id, e.run, e.key) = (s.id, exported.run, wanted);
    DELETE FROM syncline.export_chunk WHERE (sync_id, run) = (s.id, exported.run);
    UPDATE syncline.export_run SET kept = false WHERE (sync_id, run) = (s.id, exported.run);
  END LOOP;
  DELETE FROM syncline.call c WHERE c.sync_id = s.id AND c.key = wanted;
  DELETE FROM syncline.rule_key k USING syncline.rule r WHERE r.id = k.rule_id AND r.sync_id = s.id AND k.key = wanted AND k.waiting_since IS NULL;
  -- Other records' problems may name it.
  PERFORM syncline._enqueue(s.id, ARRAY(SELECT o.key FROM syncline.record r JOIN syncline.record o ON (o.sync_id, o.wants) = (r.sync_id, r.holds)
                                        WHERE r.sync_id = s.id AND r.key = wanted AND NOT r.present), 'forget', ask => 1, bulk => false);
  PERFORM syncline._tally(r, -1) FROM syncline.record r WHERE r.sync_id = s.id AND r.key = wanted AND NOT r.present;
  DELETE FROM syncline.record r WHERE r.sync_id = s.id AND r.key = wanted AND NOT r.present;
  IF NOT FOUND AND EXISTS (SELECT FROM syncline.record r WHERE r.sync_id = s.id AND r.key = wanted) THEN
    RAISE NOTICE 'key "%" is still in the source, so what the vendor last accepted for it is kept', wanted;
  END IF;
END $$;
COMMENT ON FUNCTION syncline.forget IS 'Erases one key from the history and, if it has left the source, from the records. The vendor is not called.';

CREATE FUNCTION syncline.check_destination(name text, timeout interval DEFAULT '30 seconds')
RETURNS TABLE (environment text, url text, auth_valid boolean, tenant text, missing_fields text[], problem text)
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  d syncline.destination := syncline._destination(name);
  e syncline._endpoint := (SELECT x FROM syncline._endpoint x WHERE destination_id = d.id);
  t syncline.destination_state;
BEGIN
  PERFORM syncline._caller(), syncline._require_read_committed(), syncline._require(timeout, 'timeout');
  environment := e.environment;
  url := e.url;
  problem := coalesce(CASE WHEN e.url IS NULL THEN e.reason END, syncline._secret_problem(e.secret_name, syncline._writes_files(e.destination_id)));
  IF problem IS NULL AND NOT syncline._check_now(d.id, timeout) THEN
    problem := 'the worker made no check in time: it is not running, the quota is spent, or the vendor is slow. See syncline.status.';
  ELSIF problem IS NULL THEN
    SELECT * INTO t FROM syncline.destination_state x WHERE (x.destination_id, x.environment) = (d.id, e.environment);
    auth_valid := t.auth_valid;
    tenant := t.seen_tenant;
    IF t.auth_valid IS NOT FALSE AND t.catalog IS NOT NULL THEN
      missing_fields := ARRAY(SELECT unnest(custom_fields) FROM syncline.sync WHERE destination_id = d.id EXCEPT SELECT unnest(t.catalog) ORDER BY 1);
    END IF;
    problem := coalesce(syncline._tenant_problem(d.id), CASE WHEN t.auth_valid IS NOT TRUE THEN syncline._trouble(d.id) END,
                        CASE WHEN t.auth_valid IS NULL THEN (SELECT c.error FROM syncline.call c WHERE c.destination_id = d.id AND NOT c.kept ORDER BY c.at DESC LIMIT 1) END,
                        CASE WHEN missing_fields <> '{}' THEN 'define the missing fields at the vendor, or leave them out with alter_sync.' END);
  END IF;
  RETURN NEXT;
END $$;
COMMENT ON FUNCTION syncline.check_destination IS 'Asks the vendor now: whether the token works, whose it is, and which custom fields it lacks.';
