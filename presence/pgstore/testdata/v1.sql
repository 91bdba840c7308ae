-- Format 1, with an expired session, two records and a deleted one.
CREATE TABLE hearth_presence_meta (one boolean PRIMARY KEY DEFAULT true CHECK (one), format integer NOT NULL, revision bigint NOT NULL);
CREATE TABLE hearth_presence_sessions (id text PRIMARY KEY, expires timestamptz NOT NULL, last_write bigint NOT NULL);
CREATE TABLE hearth_presence_entries (key bytea PRIMARY KEY, value bytea NOT NULL, created bigint NOT NULL, revision bigint NOT NULL);
CREATE INDEX hearth_presence_changes ON hearth_presence_entries (revision);
CREATE INDEX hearth_presence_deletions ON hearth_presence_entries (revision) WHERE value = '';
INSERT INTO hearth_presence_meta VALUES (true, 1, 4);
INSERT INTO hearth_presence_sessions VALUES ('694d9b3f2c1a7e05', '2020-01-02 03:04:11+00', 4);
INSERT INTO hearth_presence_entries VALUES
	('SAMPLEAAAAAAAAAA-1', '{"format":1,"node":"web-1","kind":"Dataplane","parent":"east","session":"694d9b3f2c1a7e05","seq":1,"subscription":{"id":"SAMPLEAAAAAAAAAA-1","instance":"cp-0","delta":true,"started":"2026-01-02T03:04:05Z","types":[{"type_url":"type.googleapis.com/envoy.config.cluster.v3.Cluster","sent":{"info":"2","time":"2026-01-02T03:04:07Z"},"acked":{"info":"1","time":"2026-01-02T03:04:06Z"},"nacked":{"info":"2","time":"2026-01-02T03:04:08Z"},"error":"cluster api: no endpoints"}]}}', 1, 1),
	('SAMPLEAAAAAAAAAA-2', '{"format":1,"node":"east","kind":"Zone","session":"694d9b3f2c1a7e05","seq":2,"offline_ns":10800000000000,"subscription":{"id":"SAMPLEAAAAAAAAAA-2","instance":"cp-0","started":"2026-01-02T03:04:05Z","ended":"2026-01-02T03:04:09Z","reason":"rejected","error":"token expired"}}', 2, 2),
	('SAMPLEAAAAAAAAAA-3', '', 3, 4);
