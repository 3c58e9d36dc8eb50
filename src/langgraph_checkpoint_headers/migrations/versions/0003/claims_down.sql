ALTER TABLE threads DROP freed_claim;
