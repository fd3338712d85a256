# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# The orders into Citus tables on a coordinator and two workers, beside plain tables on the coordinator.

if [ ! -e "$("$(private_bin)/pg_config" --pkglibdir)/citus.so" ]; then
    say "this PostgreSQL has no Citus, so that part is left out"
    return
fi

node() { echo "'$run/$1', $(cat "$run/$1/port")"; }
on_node() { pg -h "$run/$1" -p "$(cat "$run/$1/port")" "${@:2}"; }
for name in coordinator worker1 worker2; do
    scripts/server postgres "$run/$name" "shared_preload_libraries = 'citus, pg_inflow'" "shared_buffers = 1GB" "max_wal_size = 8GB" \
        "checkpoint_timeout = 1h" "autovacuum = off" "wal_level = replica"
    on_node "$name" -c "CREATE EXTENSION citus"
done
usual_flags=("${pg_flags[@]}")
pg_flags+=(-h "$run/coordinator" -p "$(cat "$run/coordinator/port")")
quietly "SELECT citus_set_coordinator_host($(node coordinator))"
quietly "SELECT citus_add_node($(node worker1)), citus_add_node($(node worker2))"
quietly "SELECT citus_set_node_property($(node coordinator), 'shouldhaveshards', false)"
quietly "CREATE EXTENSION pg_inflow"
quietly "SELECT inflow.add_source('bench', 'mariadb://reader@127.0.0.1:$port/bench', password => 'bench')"

tables=(by_key plain by_scope plain_scope)
quietly "CREATE TABLE plain ($columns, PRIMARY KEY (id)); CREATE TABLE by_key (LIKE plain INCLUDING ALL);
    CREATE TABLE plain_scope (shop text, $columns, PRIMARY KEY (shop, id)); CREATE TABLE by_scope (LIKE plain_scope INCLUDING ALL);
    SELECT create_distributed_table('by_key', 'id'), create_distributed_table('by_scope', 'shop')"
expect_orders
for table in "${tables[@]}"; do
    say "first load into $table"
    scope=''
    [[ $table != *scope ]] || scope='"shop": "a"'
    quietly "SELECT inflow.add_stream('bench', 'orders', '$table', update_key => 'updated_at', name => '$table', options => '{\"scope\": {$scope}}')"
    timed "citus_load_$table" "CALL inflow.sync('$table')"
    quietly "VACUUM ANALYZE $table"
done
for round in $(seq "$rounds"); do
    say "100,000 updates and 100,000 inserts, round $round"
    my <bench/change.mariadb.sql
    for table in "${tables[@]}"; do
        for name in worker1 worker2; do on_node "$name" -c CHECKPOINT; done
        timed "citus_change_$table" "CALL inflow.sync('$table')"
        wrote 100000 100000 0
    done
done
expect_orders
check_orders "${tables[@]}"
pg_flags=("${usual_flags[@]}")
for name in coordinator worker1 worker2; do scripts/server stop "$run/$name" && rm -r "${run:?}/$name"; done
# Only the usual server is watched, so these say nothing.
rm "$run"/citus_*.wal

work "First load, Citus by key" citus_load_by_key
against "a plain table" citus_load_plain
work "First load, Citus by scope" citus_load_by_scope
against "a plain table" citus_load_plain_scope
work "200,000 changes, Citus by key" citus_change_by_key
against "a plain table" citus_change_plain 3
work "200,000 changes, Citus by scope" citus_change_by_scope
against "a plain table" citus_change_plain_scope 3
