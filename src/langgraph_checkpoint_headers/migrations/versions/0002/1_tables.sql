-- The functions keep the schema's name in their search path. This is that name.
ALTER TABLE settings ADD installed_in text;

-- The revision whose functions are installed.
ALTER TABLE settings ADD revision text;

UPDATE settings SET oldest_saver = '0002';
