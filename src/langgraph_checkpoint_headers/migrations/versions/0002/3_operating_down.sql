ALTER TABLE settings DROP maintained_at, DROP expired_at;
