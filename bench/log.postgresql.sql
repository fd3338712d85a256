-- For mode log: the same work as on MariaDB.
CREATE TABLE ticks (id bigserial PRIMARY KEY, at timestamptz);
CREATE PROCEDURE large_changes() LANGUAGE plpgsql AS $$
DECLARE
    last bigint := (SELECT max(id) FROM orders);
BEGIN
    UPDATE orders SET amount = amount + 1, status = 'paid' WHERE id <= 2000000 AND id % 20 = 7;
    COMMIT;
    INSERT INTO orders SELECT last + id, customer_id, status, quantity, amount, weight, email, reference, note, order_date, created_at, updated_at
    FROM orders WHERE id <= 100000;
END $$;
CREATE PROCEDURE small_changes() LANGUAGE plpgsql AS $$
DECLARE
    last bigint := (SELECT max(id) FROM orders);
BEGIN
    FOR n IN 0..19999 LOOP
        UPDATE orders SET amount = amount + 1, status = 'paid' WHERE id IN (n * 100 + 7, n * 100 + 27, n * 100 + 47, n * 100 + 67, n * 100 + 87);
        INSERT INTO orders SELECT last + n * 5 + seq, 1, 'new', 1, 9.99, 1.5, concat('customer', n, '@example.com'), md5(n::text), NULL, '2025-01-01', '2025-01-01', '2025-01-01'
        FROM generate_series(1, 5) seq;
        COMMIT;
    END LOOP;
END $$;
CREATE PROCEDURE tick(count int) LANGUAGE plpgsql AS $$
DECLARE
    begun timestamptz := clock_timestamp();
BEGIN
    FOR n IN 1..count LOOP
        PERFORM pg_sleep_until(begun + n * interval '1 ms');
        INSERT INTO ticks (at) VALUES (clock_timestamp());
        COMMIT;
    END LOOP;
END $$;
