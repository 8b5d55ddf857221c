-- The registrar's database. What its handler returns goes back as the reply.
CREATE TABLE grade (emplid text, course text, grade text);
INSERT INTO grade VALUES ('0000011', 'BIOL 1001', 'A'), ('0000011', 'MUS 1013', 'B+');

CREATE FUNCTION make_transcript(request jsonb) RETURNS jsonb LANGUAGE sql
RETURN (SELECT coalesce(jsonb_object_agg(course, grade), '{}') FROM grade WHERE emplid = request ->> 'emplid');

SELECT syncline.set_secret('to_campus', :'our_token');
SELECT syncline.create_destination('campus', connector => 'webhook', url => :'their_url', secret_name => 'to_campus');
SELECT syncline.set_credential('campus', :'their_token');

SELECT syncline.create_operation('transcript', 'async_reply');
SELECT syncline.create_routing('transcript_answer', 'transcript', sender => 'campus', handler => 'make_transcript');
SELECT syncline.create_routing('transcript_reply', 'transcript', destination => 'campus');
