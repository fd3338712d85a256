-- 3,000 rows of 1 MB each, to show that memory does not grow with the size of rows.
USE bench;
DROP TABLE IF EXISTS wide;
CREATE TABLE wide (id int NOT NULL PRIMARY KEY, body longtext NOT NULL);
INSERT INTO wide SELECT seq, repeat(md5(seq), 32768) FROM seq_1_to_3000;
