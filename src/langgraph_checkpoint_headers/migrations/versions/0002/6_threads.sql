-- A pinned thread does not expire. A constant default rewrites no row.
ALTER TABLE threads ADD pinned boolean NOT NULL DEFAULT false;
