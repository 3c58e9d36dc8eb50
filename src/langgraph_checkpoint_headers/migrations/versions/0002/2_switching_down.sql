DROP TABLE shared_threads;
