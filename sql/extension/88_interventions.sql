-- Putting deliveries right.

CREATE FUNCTION syncline._act_on(message_id bigint, routing_id int, action text, body text) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'syncline_act_on';

-- Returns how many of the deliveries that fit all that is given it could act on.
CREATE FUNCTION syncline._act(action text, the_id bigint, the_routing text, the_queue text, the_status text, the_key text, body text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
  statuses text[] := ARRAY(SELECT syncline._status_name(generate_series(0, 8)));
  routings int[];
  delivery record;
  acted bigint := 0;
  passed_over text;
BEGIN
  the_status := replace(lower(btrim(the_status)), 'canceled', 'cancelled');
  PERFORM syncline._caller(), syncline._require_one_of(the_status, 'status', statuses);
  IF num_nonnulls(the_id, the_routing, the_queue, the_status) = 0 THEN
    RAISE 'nothing says which deliveries to %', action USING ERRCODE = 'null_value_not_allowed', HINT = 'Give id, routing, queue or status.';
  ELSIF the_id IS NOT NULL AND NOT EXISTS (SELECT FROM syncline.message WHERE id = the_id) THEN
    RAISE 'message % does not exist', the_id USING ERRCODE = 'no_data_found', HINT = 'It may have passed its queue''s retention.';
  ELSIF the_routing IS NOT NULL AND NOT EXISTS (SELECT FROM syncline.routing WHERE name = the_routing) THEN
    PERFORM syncline._routing(the_routing);
  END IF;
  PERFORM syncline._queue(the_queue) WHERE the_queue IS NOT NULL;
  routings := ARRAY(SELECT r.id FROM syncline.routing r JOIN syncline.operation o ON o.id = r.operation_id JOIN syncline.queue q ON q.id = o.queue_id
                    WHERE (r.name = the_routing AND q.name = the_queue) IS NOT FALSE
                      AND (the_id IS NULL OR o.id = (SELECT operation_id FROM syncline.message WHERE id = the_id)));
  PERFORM syncline._require_owner('operation', o.name, o.owner) FROM syncline.operation o
  WHERE action = 'edit' AND o.id IN (SELECT operation_id FROM syncline.routing WHERE id = ANY (routings));
  PERFORM syncline._take_queue(queue_id) FROM (SELECT DISTINCT queue_id FROM syncline.operation
    WHERE id IN (SELECT operation_id FROM syncline.routing WHERE id = ANY (routings)) ORDER BY 1) q;

  FOR delivery IN
    SELECT message_id, routing_id, status FROM syncline.delivery
    WHERE routing_id = ANY (routings) AND (the_id IS NULL OR message_id = the_id) AND (the_key IS NULL OR partition_key = the_key)
      -- In bulk, what someone has cancelled comes back only if it is asked for by its status.
      AND CASE WHEN the_status IS NOT NULL THEN status = array_position(statuses, the_status) - 1 ELSE the_id IS NOT NULL OR status NOT IN (2, 7) END
    ORDER BY message_id, routing_id
  LOOP
    IF syncline._act_on(delivery.message_id, delivery.routing_id, action, body) THEN
      acted := acted + 1;
    ELSE
      passed_over := syncline._status_name(delivery.status);
    END IF;
  END LOOP;
  IF acted = 0 AND the_id IS NOT NULL AND passed_over IS NOT NULL THEN
    RAISE NOTICE 'cannot % message %: its status is %, or its operation is synchronous', action, the_id, passed_over;
  END IF;
  RETURN acted;
END $$;

CREATE FUNCTION syncline.resubmit(
  id bigint DEFAULT NULL, routing text DEFAULT NULL, queue text DEFAULT NULL, status text DEFAULT NULL, partition_key text DEFAULT NULL
) RETURNS bigint LANGUAGE sql SECURITY DEFINER RETURN syncline._act('resubmit', id, routing, queue, status, partition_key);
COMMENT ON FUNCTION syncline.resubmit IS 'Tries deliveries again that failed, were edited or were cancelled. Returns how many.';

CREATE FUNCTION syncline.cancel(
  id bigint DEFAULT NULL, routing text DEFAULT NULL, queue text DEFAULT NULL, status text DEFAULT NULL, partition_key text DEFAULT NULL
) RETURNS bigint LANGUAGE sql SECURITY DEFINER RETURN syncline._act('cancel', id, routing, queue, status, partition_key);
COMMENT ON FUNCTION syncline.cancel IS 'Gives up deliveries that are not done or under way, and frees their lanes. Returns how many.';

CREATE FUNCTION syncline.edit(id bigint, body anycompatible, routing text DEFAULT NULL) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
  IF pg_typeof(body) <> ALL ('{text, varchar, json, jsonb, xml}'::regtype[]) THEN
    RAISE 'body must be text, json, jsonb or xml' USING ERRCODE = 'datatype_mismatch';
  END IF;
  PERFORM syncline._require(id, 'id'), syncline._require(body, 'body');
  RETURN syncline._act('edit', id, routing, NULL, NULL, NULL, body::text);
END $$;
COMMENT ON FUNCTION syncline.edit IS 'Gives a message''s unfinished deliveries another body, which waits for resubmit. The original is kept.';
