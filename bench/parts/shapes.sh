# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# First loads of tables that are not like the orders.

say "making tables of other shapes"
kinds=(int 'varchar(20)' 'decimal(12,2)' datetime)
made=("crc32(seq + N) % 1000000" "if((seq + N) % 7 = 0, NULL, left(md5(seq + N), 4 + N % 12))" "crc32(seq + N) % 10000000 / 100" "timestamp('2023-01-01') + INTERVAL seq + N SECOND")
declared='' selected='' named=''
for n in $(seq 199); do declared+=", c$n ${kinds[n % 4]}" selected+=", ${made[n % 4]//seq + N/seq + $n}" selected=${selected/N % 12/$n % 12} named+=", c$n"; done
my bench -e "CREATE TABLE many_columns (id int PRIMARY KEY $declared); INSERT INTO many_columns SELECT seq $selected FROM seq_1_to_150000;
    CREATE TABLE long_values (id int PRIMARY KEY, body mediumtext);
    INSERT INTO long_values SELECT rows_.seq, group_concat(md5(rows_.seq * 10000 + parts.seq) SEPARATOR '') FROM seq_1_to_3000 rows_, seq_1_to_3200 parts GROUP BY 1;
    CREATE TABLE random_key LIKE orders; ALTER TABLE random_key MODIFY id char(32), DROP INDEX orders_updated_at; ALTER TABLE random_key MODIFY id uuid;
    INSERT INTO random_key SELECT insert(insert(reference, 13, 1, '4'), 17, 1, '8'), customer_id, status, quantity, amount, weight, email, reference,
                                  note, order_date, created_at, updated_at FROM orders ORDER BY 1;
    CREATE TABLE huge_values (id int PRIMARY KEY, body longtext); INSERT INTO huge_values SELECT seq, repeat(md5(seq), 32768) FROM seq_1_to_3000"

# shape TABLE TITLE VALUES [VALUES-HERE]. The floor's file is written from a first copy, in the order in which that was read.
shape() {
    expected=$(source_digest "bench.$1" "$3")
    quietly "SELECT inflow.add_stream('bench', '$1')"
    quietly "CALL inflow.sync('bench.$1')"
    quietly "SET synchronize_seqscans = off; COPY bench.$1 TO '$run/postgres/shape.copy' (FORMAT binary); CREATE TABLE model (LIKE bench.$1)"
    for round in $(seq "$rounds"); do
        say "$2, round $round"
        floor "$1_floor" "LIKE model" shape.copy
        first_load "$1" "bench.$1"
        for table in floor "bench.$1"; do check "$table" "${4:-$3}"; done
    done
    quietly "SELECT inflow.drop_stream('bench.$1', drop_target => true); DROP TABLE floor, model"
    my -e "DROP TABLE bench.$1"
    work "First load, $2" "$1"
    against "its floor" "$1_floor" 1.5
    memory_under $((150 + 64))
}
shape many_columns "200 columns" "concat_ws('|', id $(cut -d, -f-95 <<<"$named")), concat_ws('|', $(cut -d, -f96-190 <<<"$named")), $(cut -d, -f191- <<<"$named")"
shape long_values "values of 100 kB" "id, body"
shape random_key "a random UUID key" "$plain, coalesce(concat(weight), '~'), updated_at" "$order_values"

say "3,000 rows of 1 MB"
expected=$(source_digest bench.huge_values "id, body")
quietly "SELECT inflow.add_stream('bench', 'huge_values')"
first_load huge_values bench.huge_values
check bench.huge_values "id, body"
quietly "SELECT inflow.drop_stream('bench.huge_values', drop_target => true)"
my -e "DROP TABLE bench.huge_values"
work "First load, values of 1 MB" huge_values
memory_under 150
expect_orders
