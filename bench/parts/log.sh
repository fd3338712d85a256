# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# Mode log from MariaDB and from PostgreSQL, beside a subscription of PostgreSQL's own.

start_second
second -f bench/log.postgresql.sql -c "ALTER ROLE reader SUPERUSER; CREATE PUBLICATION core FOR TABLE orders, ticks"
my <bench/log.mariadb.sql
my -e "GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO reader"
quietly "CREATE TABLE orders ($columns, PRIMARY KEY (id)); CREATE TABLE ticks (id bigint PRIMARY KEY, at timestamptz, arrived timestamptz DEFAULT clock_timestamp());
    SELECT inflow.add_source('wal', 'postgresql://reader@127.0.0.1:$second_port/postgres', password => 'bench');
    SELECT inflow.add_source('binlog', 'mariadb://reader@127.0.0.1:$port/bench', password => 'bench');
    SELECT inflow.add_stream(source, name, mode => 'log') FROM unnest('{wal,binlog}'::text[]) source, unnest('{orders,ticks}'::text[]) name"
quietly "CREATE SUBSCRIPTION core CONNECTION 'host=127.0.0.1 port=$second_port user=reader password=bench dbname=postgres' PUBLICATION core"
quietly "$(await "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")"
quietly "ALTER SUBSCRIPTION core DISABLE"
quietly "CALL inflow.sync('source:wal, source:binlog')"
quietly "VACUUM ANALYZE orders, wal.orders, binlog.orders"

check_logs() {
    expect_orders
    check_orders binlog.orders
    expected=$(second -c "$(digest orders "$order_values")")
    check_orders "$@"
}
for round in $(seq "$rounds"); do
    for size in large small; do
        say "200,000 changes in $size transactions, round $round"
        if [ $size = large ]; then my_logged <bench/change.mariadb.sql; else my_logged -e "CALL bench.small_changes()"; fi
        second -c "SET synchronous_commit = off" -c "CALL ${size}_changes()" -c CHECKPOINT
        for source in binlog wal; do
            # The part before this one has deleted a few of the rows that are copied.
            new=100000
            [ $source$size != binloglarge ] || new=$(my -e "SELECT count(*) FROM bench.orders WHERE id <= 100000")
            timed "${source}_$size" "CALL inflow.sync('$source.orders')"
            wrote "$new" 100000 0
        done
        timed "core_$size" "BEGIN; ALTER SUBSCRIPTION core ENABLE; COMMIT; $(await "EXISTS (SELECT FROM orders WHERE id = $(second -c "SELECT max(id) FROM orders"))")"
        quietly "ALTER SUBSCRIPTION core DISABLE"
    done
    check_logs orders wal.orders
done

# lag NAME TABLE ARRIVAL COMMAND...: the 99th percentile, in milliseconds, of the ticks that the command writes.
lag() {
    local last
    last=$(pg -c "SELECT coalesce(max(id), 0) FROM $2")
    "${@:4}"
    quietly "$(await "(SELECT count(*) = 10000 FROM $2 WHERE id > $last)")"
    pg -c "SELECT round(1000 * extract(epoch FROM percentile_disc(0.99) WITHIN GROUP (ORDER BY $3 - at)), 1) FROM $2 WHERE id > $last" >>"$run/$1_lag.results"
}
follow() {
    quietly "SELECT inflow.alter_stream('$1.ticks', '{\"schedule\": $2}')"
    quietly "CALL inflow.sync('source:$1')"
}
for round in $(seq "$rounds"); do
    say "1,000 transactions a second, round $round"
    follow binlog '"continuous"'
    lag binlog binlog.ticks "pg_xact_commit_timestamp(xmin)" my_logged -e "CALL bench.tick(10000)"
    follow binlog null
    follow wal '"continuous"'
    lag wal wal.ticks "pg_xact_commit_timestamp(xmin)" second -c "CALL tick(10000)"
    follow wal null
    quietly "ALTER SUBSCRIPTION core ENABLE"
    quietly "$(await "(SELECT max(id) FROM ticks) IS NOT DISTINCT FROM (SELECT max(id) FROM wal.ticks)")"
    # A subscription's commits carry the source's times.
    lag core ticks arrived second -c "CALL tick(10000)"
    quietly "ALTER SUBSCRIPTION core DISABLE"
done
quietly "DROP SUBSCRIPTION core"

say "one transaction of 2,000,000 rows"
my_logged -e "UPDATE bench.orders SET quantity = quantity + 1"
second -c "UPDATE orders SET quantity = quantity + 1"
for source in binlog wal; do timed "${source}_huge" "CALL inflow.sync('$source.orders')"; done
check_logs wal.orders
quietly "SELECT inflow.drop_stream('source:wal, source:binlog', drop_target => true); DROP TABLE orders, ticks"
quietly "SELECT inflow.drop_source('wal')"
scripts/server stop "$run/second"

for source in binlog wal; do
    work "$source: changes in 2 transactions" ${source}_large
    against "a subscription" core_large 0.8
    work "$source: in 20,000" ${source}_small
    against "a subscription" core_small 0.8
    work "$source: lag at 1,000 a second" ${source}_lag ms
    against "a subscription" core_lag 20
    work "$source: 2 million rows in one" ${source}_huge
    memory_under 150
done
