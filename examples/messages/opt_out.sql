-- The SMS vendor tells us of an opt-out. We keep it, and pass it on to the CRM.
-- It has a table of its own because the tables copied from PeopleSoft are reloaded.
CREATE TABLE sms_opt_out (emplid text PRIMARY KEY, opted_out_at timestamptz NOT NULL);

CREATE FUNCTION store_opt_out(body jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO sms_opt_out VALUES (body ->> 'crm_id', (body ->> 'at')::timestamptz) ON CONFLICT DO NOTHING $$;

CREATE FUNCTION is_opt_out(body jsonb) RETURNS boolean LANGUAGE sql RETURN body ?& '{crm_id, at}';

CREATE FUNCTION opt_out_for_crm(body jsonb) RETURNS jsonb LANGUAGE sql
RETURN jsonb_build_object('student', body -> 'crm_id', 'sms_consent', false);

SELECT syncline.create_destination('sms_vendor', connector => 'inbound');
SELECT syncline.set_credential('sms_vendor', :'vendor_token');
SELECT syncline.create_destination('crm', connector => 'webhook', url => :'crm_url');

SELECT syncline.create_operation('opt_out', 'async', format => 'json', validator => 'is_opt_out');
SELECT syncline.create_routing('opt_out_in', 'opt_out', sender => 'sms_vendor', alias => 'contact.opted_out');
SELECT syncline.create_routing('opt_out_store', 'opt_out', handler => 'store_opt_out');
SELECT syncline.create_routing('opt_out_to_crm', 'opt_out', destination => 'crm', transform => 'opt_out_for_crm');
