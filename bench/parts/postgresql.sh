# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# The orders from a second PostgreSQL, directly and through a foreign table.

start_second
second -c "CREATE TABLE wide (id int PRIMARY KEY, body text); INSERT INTO wide SELECT n, repeat(md5(n::text), 32768) FROM generate_series(1, 1000) n"
quietly "CREATE EXTENSION postgres_fdw; CREATE SCHEMA far;
    CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '$second_port', dbname 'postgres', fetch_size '10000');
    CREATE USER MAPPING FOR postgres SERVER far OPTIONS (user 'reader', password 'bench');
    IMPORT FOREIGN SCHEMA public FROM SERVER far INTO far; ALTER FOREIGN TABLE far.wide OPTIONS (fetch_size '10');
    SELECT inflow.add_source('second', 'postgresql://reader@127.0.0.1:$second_port/postgres', password => 'bench');
    SELECT inflow.add_source('here', 'self://');
    SELECT inflow.add_stream('second', 'orders', update_key => 'updated_at');
    SELECT inflow.add_stream('here', 'far.orders', primary_key => 'id', update_key => 'updated_at')"
for round in $(seq "$rounds"); do
    say "first load from PostgreSQL, round $round"
    quietly "DROP TABLE IF EXISTS floor; CREATE TABLE floor ($columns)"
    timed pg_floor "COPY floor FROM '$run/postgres/orders.copy' (FORMAT binary); ALTER TABLE floor ADD PRIMARY KEY (id)"
    quietly "DROP TABLE IF EXISTS second.orders"
    timed pg_load "CALL inflow.sync('second.orders')"
    quietly "DROP TABLE IF EXISTS far_peer; CREATE TABLE far_peer ($columns)"
    timed pg_peer "INSERT INTO far_peer SELECT * FROM far.orders; ALTER TABLE far_peer ADD PRIMARY KEY (id)"
    quietly "DROP TABLE IF EXISTS here.orders"
    timed self_load "CALL inflow.sync('here.orders')"
    for table in second.orders far_peer here.orders; do check_orders $table; done
done
quietly "DROP TABLE second.orders, far_peer, here.orders"
quietly "SELECT inflow.add_stream('second', 'wide'); SELECT inflow.add_stream('here', 'far.wide')"
for source in second here; do
    watched "${source}_memory" quietly "CALL inflow.sync('$source.orders')"
    watched "${source}_memory" quietly "CALL inflow.sync('$source.wide')"
    check_orders $source.orders
    [ "$(pg -c "SELECT count(*) FROM $source.wide WHERE body = repeat(md5(id::text), 32768)")" = 1000 ] || fail "$source.wide differs from the source"
    quietly "SELECT inflow.drop_stream('source:$source', drop_target => true)"
done
scripts/server stop "$run/second"

row "first load from PostgreSQL" "$(median pg_load)" "binary COPY and key" "$(median pg_floor)" s 1.25
row "first load from PostgreSQL" "$(median pg_load)" postgres_fdw "$(median pg_peer)" s
row "first load, foreign table" "$(median self_load)" postgres_fdw "$(median pg_peer)" s
row "memory, PostgreSQL" "$(greatest second_memory)" limit 150 MB 1
row "memory, foreign table" "$(greatest here_memory)" limit 150 MB 1
