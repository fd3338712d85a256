# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# The orders as CSV and as Parquet, with no key and no type given.

folder=$run/files
as_server_user mkdir "$folder"
quietly "CREATE TABLE exported ($columns); COPY exported FROM '$run/postgres/orders.copy' (FORMAT binary);
    COPY exported TO '$folder/orders.csv' (FORMAT csv, HEADER); DROP TABLE exported"
"$duckdb" -init /dev/null -c "COPY (FROM read_csv('$folder/orders.csv', types = {'amount': 'decimal(12,2)'})) TO '$folder/orders.parquet'"
quietly "SELECT inflow.add_source('files', 'file://$folder');
    SELECT inflow.add_stream('files', 'orders.csv', 'files.csv'); SELECT inflow.add_stream('files', 'orders.parquet', 'files.parquet')"

for round in $(seq "$rounds"); do
    say "files, round $round"
    quietly "DROP TABLE IF EXISTS floor; CREATE TABLE floor ($columns)"
    timed csv_floor "COPY floor FROM '$folder/orders.csv' (FORMAT csv, HEADER)"
    for format in csv parquet; do
        first_load $format files.$format
        check_orders files.$format
    done
done

quietly "DROP TABLE floor, files.csv, files.parquet"
{ cat "$folder/orders.csv" && for _ in $(seq 9); do tail -n +2 "$folder/orders.csv"; done; } >"$folder/tenfold.csv"
quietly "SELECT inflow.add_stream('files', 'tenfold.csv')"
first_load tenfold files.tenfold
wrote 20000000 0 0
quietly "SELECT inflow.drop_stream('source:files', drop_target => true)"
rm -r "$folder"

work "CSV, inferred and loaded" csv
against "COPY of CSV" csv_floor 1.5
within "memory for ten times the rows" "$(greatest tenfold.memory)" "$(greatest csv.memory)" 1.1
work Parquet parquet
against "COPY of CSV" csv_floor 1.5
against "our CSV" csv 1
