ALTER TABLE settings DROP installed_in;

UPDATE settings SET oldest_saver = '0001';
