-- Settings that every object of a kind shares, applied once all of them exist.

DO $$
DECLARE
  object record;
BEGIN
  -- Definer functions fix the search path for all that they call. Plain SQL bodies were resolved on creation.
  FOR object IN
    SELECT p.oid::regprocedure AS name FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
    WHERE p.pronamespace = 'syncline'::regnamespace AND (p.prosecdef OR l.lanname = 'plpgsql' AND p.proname !~ '^_')
  LOOP
    EXECUTE format('ALTER FUNCTION %s SET search_path = pg_catalog, pg_temp SET jit = off', object.name);
  END LOOP;

  -- Everything is dumped but secrets, credentials and the built-in connectors.
  FOR object IN
    SELECT oid, relname FROM pg_class
    WHERE relnamespace = 'syncline'::regnamespace AND relkind IN ('r', 'S') AND relname NOT IN ('secret', 'credential')
  LOOP
    PERFORM pg_extension_config_dump(object.oid, CASE object.relname WHEN 'connector' THEN 'WHERE NOT builtin' ELSE '' END);
  END LOOP;

  -- Default privileges that the installing role has set up must not reach secrets and records.
  FOR object IN
    SELECT DISTINCT 'TABLES' AS kind, a.grantee FROM pg_class c, aclexplode(c.relacl) a
    WHERE c.relnamespace = 'syncline'::regnamespace AND a.grantee <> c.relowner
    UNION SELECT 'FUNCTIONS', a.grantee FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
    WHERE p.pronamespace = 'syncline'::regnamespace AND a.grantee <> p.proowner
  LOOP
    EXECUTE format('REVOKE ALL ON ALL %s IN SCHEMA syncline FROM %s', object.kind,
                   CASE object.grantee WHEN 0 THEN 'PUBLIC' ELSE object.grantee::regrole::text END);
  END LOOP;
END $$;

-- Whoever adds a partition must be able to clone its trigger. On a table with no watch it does nothing.
GRANT EXECUTE ON FUNCTION syncline._capture, syncline._audit, syncline._publish_row TO PUBLIC;

GRANT USAGE ON SCHEMA syncline TO syncline_monitor;
GRANT SELECT ON syncline.status, syncline.sources, syncline.quota, syncline.responses, syncline.exports TO syncline_monitor;
GRANT EXECUTE ON FUNCTION syncline._status, syncline._quota, syncline.wait TO syncline_monitor;

GRANT SELECT ON syncline.records, syncline.problems, syncline.rules TO syncline_operator;
GRANT EXECUTE ON FUNCTION syncline._visible, syncline.start, syncline.pause, syncline.resync, syncline.resync_all,
  syncline.approve, syncline.payload, syncline.show_request, syncline.plan, syncline.trace, syncline.retry, syncline.rekey, syncline.forget,
  syncline.run_rule, syncline.check_destination, syncline.export, syncline.export_rows, syncline.export_history,
  syncline.redeliver TO syncline_operator;

GRANT EXECUTE ON FUNCTION syncline.set_secret, syncline.drop_secret, syncline.set_environment,
  syncline.create_connector, syncline.drop_connector,
  syncline.create_destination, syncline.alter_destination, syncline.drop_destination,
  syncline.create_sync, syncline.alter_sync, syncline.drop_sync, syncline.watch,
  syncline.create_rule, syncline.alter_rule, syncline.drop_rule, syncline.audit, syncline.drop_audit TO syncline_admin;
GRANT UPDATE ON syncline.rules TO syncline_admin;
-- flatten has only its caller's rights, so the caller needs its helpers too.
GRANT EXECUTE ON FUNCTION syncline.flatten, syncline._require, syncline._column_names, syncline._all_columns,
  syncline._index_columns, syncline._column_type, syncline._derived_name, syncline._dating_column, syncline._dating_key,
  syncline._latest_rows, syncline._child_rows TO syncline_admin;

GRANT SELECT ON syncline.queues, syncline.routings TO syncline_monitor;
GRANT EXECUTE ON FUNCTION syncline._queues TO syncline_monitor;
GRANT SELECT ON syncline.messages, syncline.deliveries TO syncline_operator;
GRANT EXECUTE ON FUNCTION syncline._status_name, syncline.pause_queue, syncline.resume_queue, syncline.resubmit, syncline.cancel,
  syncline.edit, syncline.ping TO syncline_operator;
GRANT EXECUTE ON FUNCTION syncline.create_queue, syncline.alter_queue, syncline.drop_queue,
  syncline.create_operation, syncline.alter_operation, syncline.drop_operation,
  syncline.create_routing, syncline.alter_routing, syncline.drop_routing, syncline.set_credential, syncline.drop_credential,
  syncline.publish_changes, syncline.unpublish_changes TO syncline_admin;
GRANT USAGE ON SCHEMA syncline TO syncline_publisher, syncline_gateway;
GRANT EXECUTE ON FUNCTION syncline.publish, syncline.request TO syncline_publisher;
GRANT EXECUTE ON FUNCTION syncline.receive TO syncline_gateway;
