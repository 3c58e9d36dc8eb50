ALTER TABLE threads DROP pinned;
