# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# Timing, watching and checking.

pg() { "$(private_bin)/psql" -XqAt -v ON_ERROR_STOP=1 -h "$run/postgres" -p "$(cat "$run/postgres/port")" -U postgres "$@"; }
second() { pg -h "$run/second" -p "$second_port" "$@"; }
my_logged() { mariadb --no-defaults --default-character-set=utf8mb4 -BN --socket="$run/mariadb/socket" -u root "$@"; }
my() { my_logged --init-command='SET sql_log_bin = 0' "$@"; }
quietly() { PGOPTIONS='-c client_min_messages=warning' pg -c "$1" >/dev/null; }

# timed NAME STATEMENT: appends the seconds that the statement takes to NAME's results, and its MB of WAL to NAME_wal's.
timed() {
    local start wal
    quietly CHECKPOINT
    wal=$(pg -c "SELECT pg_current_wal_insert_lsn()")
    start=$(date +%s.%N)
    quietly "$2"
    awk -v start="$start" -v end="$(date +%s.%N)" 'BEGIN { printf "%.2f\n", end - start }' >>"$run/$1.results"
    pg -c "SELECT round((pg_current_wal_insert_lsn() - '$wal') / 2 ^ 20)" >>"$run/$1_wal.results"
}

# wrote INSERTED UPDATED DELETED: the last job wrote just so many rows.
wrote() {
    local counts
    counts=$(pg -F ' ' -c "SELECT rows_inserted, rows_updated, rows_deleted FROM inflow.jobs ORDER BY id DESC LIMIT 1")
    [ "$counts" = "$*" ] || fail "the job inserted, updated and deleted $counts rows, not $*"
}

# watched NAME COMMAND...: appends the job worker's greatest private memory, in MB, while the command runs.
watched() {
    local watcher postmaster
    postmaster=$(head -n 1 "$run/postgres/data/postmaster.pid")
    : >"$run/samples"
    while sleep 0.1; do
        for pid in $(pgrep -P "$postmaster" -f 'pg_inflow job'); do
            grep -s RssAnon "/proc/$pid/status" >>"$run/samples" || true
        done
    done 9>&- &
    watcher=$!
    "${@:2}"
    kill $watcher
    awk '$2 > most { most = $2 } END { printf "%.0f\n", most / 1024 }' "$run/samples" >>"$run/$1.results"
}

median() { sort -n "$run/$1.results" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
greatest() { sort -n "$run/$1.results" | tail -n 1; }

# A count, and a sum over a digest of every value of every row, which both servers can compute.
source_digest() {
    my -e "SELECT concat(count(*), ' ', sum(cast(conv(left(md5(concat_ws('|', $2)), 15), 16, 10) AS unsigned))) FROM bench.$1"
}
digest() { echo "SELECT count(*) || ' ' || sum(('x' || left(md5(concat_ws('|', $2)), 15))::bit(60)::bigint) FROM $1"; }
check() {
    local found
    found=$(pg -c "$(digest "$@")")
    [ "$found" = "$expected" ] || fail "$1 differs from the source: $found, not $expected"
}
plain="id, customer_id, status, quantity, amount, email, reference, coalesce(note, '~'), order_date, created_at"
expect_orders() { expected=$(source_digest orders "$plain, coalesce(concat(weight), '~'), updated_at"); }
order_values="$plain, coalesce(weight::text, '~'), to_char(updated_at, 'YYYY-MM-DD HH24:MI:SS.US')"
check_orders() { check "$1" "$order_values"; }

# Starts a second PostgreSQL with the orders as they were made.
start_second() {
    rm -rf "$run/second"
    scripts/server postgres "$run/second" "shared_buffers = 1GB" "max_wal_size = 8GB" "autovacuum = off"
    second_port=$(cat "$run/second/port")
    second -c "CREATE ROLE reader LOGIN PASSWORD 'bench' IN ROLE pg_read_all_data; CREATE TABLE orders ($columns);
        COPY orders FROM '$run/postgres/orders.copy' (FORMAT binary); ALTER TABLE orders ADD PRIMARY KEY (id); CREATE INDEX ON orders (updated_at)" \
        -c "VACUUM ANALYZE" -c CHECKPOINT
}

# row WORK OURS YARDSTICK'S-NAME YARDSTICK UNIT [GREATEST-RATIO]: adds a line to the report.
row() {
    awk -v work="$1" -v ours="$2" -v name="$3" -v other="$4" -v unit="$5" -v most="${6:-}" 'BEGIN {
        verdict = most == "" ? "" : sprintf("%s (at most %s)", ours <= most * other ? "met" : "MISSED", most)
        printf "%-30s %7s %-2s  %-22s %7s %-2s  %5.2f  %s\n", work, ours, unit, name, other, unit, ours / other, verdict
    }' >>"$run/report"
}
