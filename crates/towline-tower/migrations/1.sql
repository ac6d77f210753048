-- A row's `doc` is JSON. Other columns are what is searched or compared. Times are Unix milliseconds,
-- and 0 or '' stands for none. BYTEA is read as BLOB on SQLite.

CREATE TABLE users (
    name TEXT PRIMARY KEY,
    active_profile TEXT NOT NULL DEFAULT ''
);

CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX tokens_by_owner ON tokens (owner);

CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    machine TEXT NOT NULL,
    token_hash TEXT NOT NULL,
    secret_hash TEXT NOT NULL,
    secret_made BIGINT NOT NULL,
    draining BIGINT NOT NULL DEFAULT 0,
    replica TEXT NOT NULL DEFAULT '',
    link TEXT NOT NULL DEFAULT '',
    seen BIGINT NOT NULL DEFAULT 0,
    doc TEXT NOT NULL
);
CREATE UNIQUE INDEX nodes_by_name ON nodes (owner, name) WHERE token_hash <> '';
CREATE INDEX nodes_by_token ON nodes (token_hash);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    node TEXT NOT NULL,
    record_id TEXT NOT NULL,
    name TEXT NOT NULL,
    domain TEXT NOT NULL,
    link TEXT NOT NULL,
    agent_hash TEXT NOT NULL,
    created BIGINT NOT NULL,
    touched BIGINT NOT NULL,
    ended BIGINT NOT NULL DEFAULT 0,
    sequence BIGINT NOT NULL DEFAULT 0,
    asides BIGINT NOT NULL DEFAULT 0,
    settled BIGINT NOT NULL DEFAULT 0,
    -- Grows whenever a viewer has to be told of more than events.
    version BIGINT NOT NULL DEFAULT 0,
    doc TEXT NOT NULL
);
CREATE INDEX sessions_by_owner ON sessions (owner, created);
CREATE INDEX sessions_by_node ON sessions (node, ended);
CREATE INDEX sessions_by_agent ON sessions (agent_hash);

-- Apart from `sessions`, whose rows are written again with every batch.
CREATE TABLE standings (
    session TEXT PRIMARY KEY,
    asking BIGINT NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT '{}',
    ledger TEXT NOT NULL DEFAULT '{}',
    doc TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX standings_asking ON standings (session) WHERE asking > 0;

CREATE TABLE batches (
    session TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    asides BIGINT NOT NULL,
    after_sequence BIGINT NOT NULL,
    after_asides BIGINT NOT NULL,
    created BIGINT NOT NULL,
    size BIGINT NOT NULL,
    lines BYTEA NOT NULL,
    PRIMARY KEY (session, sequence, asides)
);
CREATE INDEX batches_by_age ON batches (created);

CREATE TABLE runs (
    session TEXT NOT NULL,
    id TEXT NOT NULL,
    owner TEXT NOT NULL,
    created BIGINT NOT NULL,
    -- The sequence number of a turn's start.
    place BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (session, id)
);
CREATE INDEX runs_by_session ON runs (session, created);
CREATE INDEX runs_by_place ON runs (session, place);
CREATE INDEX runs_by_owner ON runs (owner, created);

CREATE TABLE domains (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    context TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);

CREATE TABLE profiles (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);

CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    domain TEXT NOT NULL,
    status TEXT NOT NULL,
    priority BIGINT NOT NULL,
    lease BIGINT NOT NULL DEFAULT 0,
    created BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX tasks_by_domain ON tasks (owner, domain, status);
CREATE INDEX tasks_by_lease ON tasks (lease) WHERE lease > 0;

CREATE TABLE artifacts (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    domain TEXT NOT NULL,
    name TEXT NOT NULL,
    created BIGINT NOT NULL,
    doc TEXT NOT NULL,
    content BYTEA NOT NULL
);
CREATE INDEX artifacts_by_owner ON artifacts (owner, created);

CREATE TABLE petitions (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    session TEXT NOT NULL,
    -- 0 once it is decided.
    expires BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX petitions_by_owner ON petitions (owner, expires);

CREATE TABLE audit (
    owner TEXT NOT NULL,
    created BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX audit_by_owner ON audit (owner, created);

-- Requests for nodes that are linked to another replica, and their answers.
CREATE TABLE relays (
    id TEXT PRIMARY KEY,
    replica TEXT NOT NULL,
    node TEXT NOT NULL,
    method TEXT NOT NULL,
    taken BIGINT NOT NULL DEFAULT 0,
    created BIGINT NOT NULL,
    params TEXT NOT NULL,
    answer TEXT NOT NULL DEFAULT ''
);
