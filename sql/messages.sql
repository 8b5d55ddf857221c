\set SHOW_CONTEXT never
SELECT syncline.create_destination('node', 'webhook', 'http://127.0.0.1:9/'), syncline.create_destination('partner', 'inbound');
CREATE FUNCTION accepts(jsonb) RETURNS boolean LANGUAGE sql RETURN $1 ? 'id';
CREATE FUNCTION two(text, text) RETURNS text LANGUAGE sql RETURN $1;

SELECT syncline.create_operation('op', 'later');
SELECT syncline.create_operation('op', queue => 'missing');
SELECT syncline.create_operation('op', format => 'yaml');
SELECT syncline.create_operation('op', validator => 'two');
\set VERBOSITY sqlstate
SELECT syncline.create_operation('op', xml_schema => '<schema/>');
\set VERBOSITY default
SELECT syncline.create_queue('q', paused => true);
SELECT syncline.create_operation('op', 'Async', 'q', format => 'JSON', validator => 'accepts') FROM generate_series(1, 2);
SELECT syncline.create_operation('op', 'sync', 'q');
SELECT syncline.create_operation('ask', 'sync', 'q');

SELECT syncline.create_routing('r', 'op');
SELECT syncline.create_routing('r', 'op', 'node', handler => 'accepts');
SELECT syncline.create_routing('r', 'op', 'partner');
SELECT syncline.create_routing('r', 'op', handler => 'missing');
SELECT syncline.create_routing('r', 'ask', sender => 'partner');
SELECT syncline.create_routing('r', 'op', 'node', alias => E'a\r\nHost: elsewhere');
SELECT syncline.create_routing('r', 'op', 'node', reply_transform => 'accepts');
\set VERBOSITY sqlstate
SELECT syncline.create_routing('r', 'op', 'node', xslt => '<a');
\set VERBOSITY default
SELECT syncline.create_routing('r', 'op', 'node', filter => 'accepts') FROM generate_series(1, 2);
SELECT syncline.alter_routing('r', filter => '', log_level => 'None', max_attempts => 3);
SELECT routing, operation, destination, alias, filter, log_level, max_attempts FROM syncline.routings;

SELECT syncline.publish('missing', '{}');
SELECT syncline.publish('op', NULL);
SELECT syncline.publish('op', 7);
SELECT syncline.publish('op', '{"id": ');
SELECT syncline.publish('op', '{}');
SELECT syncline.publish('op', repeat('[', 100));
SELECT syncline.publish('op', repeat(' ', 17000000));
SELECT syncline.publish('op', '{"id": 1}', repeat('k', 1001));
SELECT syncline.publish('ask', '{}');
SELECT syncline.request('op', '{"id": 1}');
SELECT syncline.request('ask', '{}');
SELECT syncline.publish('op', '{"id": 1}') > 0 AS published;

SELECT syncline.cancel();
SELECT syncline.cancel(0);
SELECT syncline.cancel(status => 'failed');
SELECT syncline.edit(max(id), '{}') FROM syncline.messages;
SELECT syncline.set_credential('partner', 'short');
SELECT syncline.set_credential('partner', 'long enough'), syncline.set_credential('node', 'long enough');
SELECT syncline.drop_destination('node');
SELECT syncline.drop_queue('q');
SELECT syncline.drop_operation('op');
SELECT syncline.cancel(queue => 'q');
SELECT syncline.drop_routing('r'), syncline.drop_operation('op'), syncline.drop_operation('ask'), syncline.drop_queue('q');
SELECT syncline.drop_destination('node'), syncline.drop_destination('partner');
SELECT count(*) FROM syncline.message;
DROP FUNCTION accepts, two;
