ALTER TABLE settings DROP installed_in, DROP revision;

UPDATE settings SET oldest_saver = '0001';
