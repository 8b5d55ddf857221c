-- This database asks the registrar's for a transcript, and stores the answer when it comes.
CREATE TABLE transcript (request_id bigint PRIMARY KEY, content jsonb NOT NULL);

CREATE FUNCTION store_transcript(reply syncline.envelope) RETURNS void LANGUAGE sql AS $$
  INSERT INTO transcript VALUES (reply.in_reply_to, reply.body::jsonb) $$;

SELECT syncline.set_secret('to_registrar', :'our_token');
SELECT syncline.create_destination('registrar', connector => 'webhook', url => :'their_url', secret_name => 'to_registrar');
SELECT syncline.set_credential('registrar', :'their_token');

SELECT syncline.create_operation('transcript', 'async_reply');
SELECT syncline.create_routing('transcript_ask', 'transcript', destination => 'registrar');
SELECT syncline.create_routing('transcript_store', 'transcript', handler => 'store_transcript');
