-- For mode log: the round of change in change.mariadb.sql as 20,000 transactions, and a steady 1,000 a second.
USE bench;
CREATE TABLE ticks (id serial PRIMARY KEY, at timestamp(6));
DELIMITER //
CREATE PROCEDURE small_changes() BEGIN
    DECLARE last bigint DEFAULT (SELECT max(id) FROM orders);
    FOR n IN 0..19999 DO
        START TRANSACTION;
        UPDATE orders SET amount = amount + 1, status = 'paid' WHERE id IN (n * 100 + 7, n * 100 + 27, n * 100 + 47, n * 100 + 67, n * 100 + 87);
        INSERT INTO orders SELECT last + n * 5 + seq, 1, 'new', 1, 9.99, 1.5, concat('customer', n, '@example.com'), md5(n), NULL, '2025-01-01', '2025-01-01', '2025-01-01' FROM seq_1_to_5;
        COMMIT;
    END FOR;
END //
CREATE PROCEDURE tick(count int) BEGIN
    DECLARE begun double DEFAULT unix_timestamp(sysdate(6));
    FOR n IN 1..count DO
        DO sleep(greatest(0, begun + n / 1000 - unix_timestamp(sysdate(6))));
        INSERT INTO ticks (at) VALUES (sysdate(6));
    END FOR;
END //
